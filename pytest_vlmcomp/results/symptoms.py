"""Signs that a score says more about the set-up than about the model."""

from collections.abc import Iterator

from pytest_vlmcomp.results.run import ModeRun

_FEWEST_ROWS = 10
_ONE_LETTER = 0.7
"""The lead of one caption order over the other when 85% of the answers are one letter."""


def symptoms_of(run: ModeRun) -> Iterator[str]:
    scored = [row for section in run.sections for row in section.outcomes if row.is_scored]
    if scored and all(row.margin("captions") == 0 for row in scored):
        yield (
            "Every row is a tie: the model gives different captions the same score. Check that "
            "its tokenizer and its text config (the end-of-text token above all) belong together."
            if not any(row.details.keys() & {"true_first", "unreadable"} for row in scored)
            else "Every row is a tie: no answer depends on which caption is which."
        )
    ordered = [row.details for row in scored if "true_first" in row.details]
    if len(ordered) >= _FEWEST_ROWS:
        lead = sum(row["true_first"] - row["true_second"] for row in ordered) / len(ordered)
        if abs(lead) >= _ONE_LETTER:
            yield (
                f"The model nearly always answers {'A' if lead > 0 else 'B'}, whichever caption "
                "that is, so this score may understate it. Try --vlm-scorer yes."
            )
