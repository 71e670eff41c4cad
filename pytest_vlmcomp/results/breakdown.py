"""A subset's accuracy by relation, attribute pair or tag."""

from collections import Counter
from collections.abc import Mapping

from pytest_vlmcomp.results.run import Section


def breakdown(section: Section) -> Mapping[str, tuple[float, int]]:
    """Accuracy and rows by group or, where no row has one, by tag. The largest comes first."""
    outcomes = [outcome for outcome in section.outcomes if outcome.example.counted]
    by_group = any(outcome.example.group is not None for outcome in outcomes)
    rows: Counter[str] = Counter()
    right: Counter[str] = Counter()
    for outcome in outcomes:
        example = outcome.example
        for name in (example.group or "",) if by_group else set(example.tags):
            rows[name] += 1
            right[name] += outcome.correct
    largest_first = sorted(rows, key=lambda name: (-rows[name], name))
    return {name: (100 * right[name] / rows[name], rows[name]) for name in largest_first}
