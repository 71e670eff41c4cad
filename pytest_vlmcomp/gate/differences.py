"""Why a run cannot be judged by a baseline, and how the two models differ."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.record import (
    NOT_COUNTED,
    Record,
    RecordedSubset,
    data_digest,
    is_complete,
    is_cut_short,
    recorded_subset,
    short_content,
)
from pytest_vlmcomp.results.measurements import Measurement
from pytest_vlmcomp.results.names import id_order
from pytest_vlmcomp.results.run import ModeRun, Section
from pytest_vlmcomp.wording import counted, some


@dataclass(frozen=True, slots=True)
class Difference:
    what: str
    """`data`, `scorer`, `prompts` and so on."""
    detail: str


def from_record(section: Section, recorded: RecordedSubset) -> tuple[Difference, ...]:
    return (*_method_differences(section, recorded), *_data_differences(section, recorded))


def from_baseline(measured: Measurement, baseline: Baseline) -> Iterator[Difference]:
    """Against the protocol, scorer and row counts that the thresholds hold for."""
    methods = [section.method for section in measured.sections]
    for what, wanted, used in (
        ("protocol", baseline.protocol, {str(method.protocol) for method in methods}),
        # A total may mix the scorer for one image with that for several.
        ("scorer", baseline.scorer_of(measured.name), {method.scorer for method in methods}),
    ):
        if measured.name in baseline.thresholds and wanted is not None and wanted not in used:
            found = " and ".join(sorted(used))
            yield Difference(what, f"The threshold holds for the {what} {wanted}, not {found}.")
    rows, in_use = baseline.rows.get(measured.name), rows_in_use(measured)
    if rows is not None and rows != in_use and not rows_beyond_limit(measured, baseline):
        yield Difference("data", f"The baseline holds for {counted(rows, 'row')}, not {in_use:,}.")


def rows_in_use(measured: Measurement) -> int:
    return sum(len(section.outcomes) + len(section.pending) for section in measured.sections)


def rows_beyond_limit(measured: Measurement, baseline: Baseline) -> int:
    """How many of the rows that the baseline counts the run's limit may have cut off."""
    rows = baseline.rows.get(measured.name, 0)
    if any(section.limit is not None and section.limit < rows for section in measured.sections):
        return max(0, rows - rows_in_use(measured))
    return 0


def model_notes(run: ModeRun, record: Record) -> list[str]:
    """These differences are what is being judged, so they are shown and fail nothing."""
    notes = []
    now = {"model": run.model, **run.model_facts}
    for section in run.sections:
        # A run that scored nothing never looked at its model.
        if run.model_facts and (recorded := recorded_subset(record, section)):
            then = {"model": recorded.model, **recorded.model_facts}
            changes = [
                f"{key} {_brief(then.get(key))} -> {_brief(now.get(key))}"
                for key in then | now
                if then.get(key) != now.get(key)
            ]
            if changes:
                notes.append(f"Changed since the record: {'; '.join(changes)}.")
    return list(dict.fromkeys(notes))


def _brief(fact: str | None) -> str:
    """Digests and commits are cut as git cuts them."""
    return "none" if fact is None else re.sub(r"\b([0-9a-f]{12})[0-9a-f]{28,}\b", r"\1", fact)


def _method_differences(section: Section, recorded: RecordedSubset) -> Iterator[Difference]:
    then, now = recorded.method, section.method
    named = (("protocol", then.protocol, now.protocol), ("scorer", then.scorer, now.scorer))
    for what, old, new in named:
        if old != new:
            yield Difference(what, f"The {what} is {old} in the record and {new} in this run.")
    # Another scorer or protocol has other prompts and rules, which goes without saying.
    if all(old == new for _, old, new in named):
        if (then.prompts, then.guessing) != (now.prompts, now.guessing):
            yield Difference("prompts", "The prompts, or the scorer's version, are different.")
        if recorded.rules != section.rules:
            yield Difference("rules", "The rules that turn scores into metrics are different.")
    if then.demonstrations != now.demonstrations:
        detail = "The demonstrations are different: their images, captions, order or letters."
        yield Difference("demonstrations", detail + _seeds(section, recorded))


def _data_differences(section: Section, recorded: RecordedSubset) -> Iterator[Difference]:
    position = {example_id: row for row, example_id in enumerate(recorded.ids)}
    counts = {example.id: example.counted for example in section.examples}
    added = counts.keys() - position.keys()
    gone = set() if is_cut_short(section, recorded) else position.keys() - counts.keys()
    changed = {
        outcome.example.id
        for outcome in section.outcomes
        if (row := position.get(outcome.example.id)) is not None
        and (outcome.is_scored or outcome.content)
        and short_content(outcome) != recorded.contents[row]
    }
    recounted = {
        example_id
        for example_id, mark in zip(recorded.ids, recorded.outcomes, strict=True)
        if counts.get(example_id) == (mark == NOT_COUNTED)
    }
    subset = f"{section.benchmark}/{section.subset}"
    findings = [
        f"{counted(len(ids), 'row')} {state} ({some(sorted(ids, key=id_order))})"
        for ids, state in (
            (added, "not in the record"),
            (gone, "in the record and not in the data"),
            (changed, "with other captions or images"),
            (recounted, "counted in only one of the two"),
        )
        if ids
    ]
    if findings:
        hints = _limits(section, recorded) if added or gone else ""
        yield Difference("data", f"The data of {subset} differs: {'; '.join(findings)}.{hints}")
    elif (
        len(counts) == len(position)
        and is_complete(section)
        and data_digest(section) != recorded.digest
    ):
        yield Difference("data", f"The data of {subset} differs in a caption or an image.")


def _limits(section: Section, recorded: RecordedSubset) -> str:
    then, now = recorded.limit or "none", section.limit or "none"
    limits = f" The limit is {then} in the record and {now} in this run." if then != now else ""
    return limits + (_seeds(section, recorded) if section.limit and recorded.limit else "")


def _seeds(section: Section, recorded: RecordedSubset) -> str:
    if section.seed == recorded.seed:
        return ""
    return f" The seed is {recorded.seed} in the record and {section.seed} in this run."
