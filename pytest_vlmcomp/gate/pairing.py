"""Pairing a metric's rows with the base's. Every change that is shown is computed here."""

from dataclasses import replace

import numpy as np

from pytest_vlmcomp.gate.record import RIGHT_MARKS, Record, record_of, recorded_subset
from pytest_vlmcomp.gate.verdict import Change
from pytest_vlmcomp.models.spec import weight_facts
from pytest_vlmcomp.results.bounds import Pairs, bound_of
from pytest_vlmcomp.results.measurements import (
    Flags,
    Floats,
    Measurement,
    labels_of,
    measurements_of,
)
from pytest_vlmcomp.results.names import id_order
from pytest_vlmcomp.results.run import ModeRun, Section
from pytest_vlmcomp.results.sequential import mean_at_most
from pytest_vlmcomp.results.significance import p_values


def pair(base: Record, candidate: ModeRun, measured: Measurement) -> tuple[Pairs, Change]:
    """The base must have every row of the candidate's metric."""
    was_right, old_margins = _in_base(base, measured)
    subsets = [base[measured.benchmark].subsets[section.subset] for section in measured.sections]
    copies = labels_of(row.content or id(row) for row in measured.outcomes)
    pairs = Pairs(
        was_right,
        measured.right,
        measured.weights,
        measured.clusters,
        heaviest_row=float(np.bincount(copies, measured.weights).max()),
    )
    if measured.decided_early:
        # Such a verdict assumes nothing about margins, and allows for having been looked at often.
        worst = max(bound_of(pairs).loss, mean_at_most(measured, pairs.flips))
        best = max(bound_of(pairs.swapped()).loss, mean_at_most(measured, -pairs.flips))
    else:
        may_be_one_model = all(
            weight_facts(recorded.model_facts) == weight_facts(candidate.model_facts)
            and recorded.method == section.method
            for recorded, section in zip(subsets, measured.sections, strict=True)
        )
        # A score that was read from a reply is only right or wrong, and has no margin to go by.
        has_replies = any("replies" in row.details for row in measured.outcomes)
        margins = None
        if old_margins is not None and not has_replies:
            margins = _on_one_scale(old_margins, measured)
        pairs = replace(pairs, margins=margins, may_be_one_model=may_be_one_model)
        worst, best = bound_of(pairs).loss, bound_of(pairs.swapped()).loss
    p_drop, p_gain = p_values(pairs)
    return pairs, Change(
        old=measured.percent(was_right),
        new=measured.accuracy,
        interval=(0 - worst, best),  # `-worst` would make no loss print as -0.00.
        p_value=p_drop,
        broken=_examples(measured, was_right & ~measured.right),
        fixed=_examples(measured, ~was_right & measured.right),
        p_gain=p_gain,
        cases=len(was_right),
        margins_before=_margins_by_id(old_margins, measured),
    )


def changes_between(base: ModeRun, candidate: ModeRun) -> dict[str, Change]:
    """Each metric's change on the rows that both scored, with the same content."""
    scored = (
        replace(section, outcomes=tuple(row for row in section.outcomes if row.is_scored))
        for section in base.sections
    )
    record = record_of(replace(base, sections=tuple(scored)))
    common = in_common(record, candidate)
    return {m.name: pair(record, common, m)[1] for m in measurements_of(common) if m.outcomes}


def in_common(base: Record, run: ModeRun, same_method: bool = False) -> ModeRun:
    """The run with only those of its scored rows that the base has too, under the same rules."""

    def cut(section: Section) -> Section | None:
        recorded = recorded_subset(base, section)
        if recorded is None or recorded.rules != section.rules:
            return None
        if same_method and recorded.method != section.method:
            return None
        kept = tuple(
            row
            for row in section.outcomes
            if row.is_scored and recorded.has_content_of(row)
            if row.example.counted == recorded.counts(row.example.id)
        )
        return replace(section, outcomes=kept) if kept else None

    return replace(run, sections=tuple(filter(None, map(cut, run.sections))))


def _in_base(base: Record, measured: Measurement) -> tuple[Flags, Floats | None]:
    """Whether each case was right, and its margin if the base has margins from the same scorer."""
    subsets = base[measured.benchmark].subsets
    right_marks, margins = {}, {}
    for section in measured.sections:
        recorded = subsets[section.subset]
        across = (section.main if measured.is_total else measured.measure).across
        right_marks[section.subset] = RIGHT_MARKS[across]
        if recorded.margins and recorded.method.scorer == section.method.scorer:
            margins[section.subset] = recorded.margins.across(across).tolist()
    examples = (row.example for row in measured.rows)
    rows = [(each.subset, subsets[each.subset].places[each.id]) for each in examples]
    was_right = measured.all_of(subsets[s].outcomes[place] in right_marks[s] for s, place in rows)
    if len(margins) < len(right_marks):
        return was_right, None
    return was_right, measured.worst(margins[subset][place] for subset, place in rows)


def _on_one_scale(old: Floats, measured: Measurement) -> tuple[Floats, Floats]:
    """A total can mix scorers, so each one's margins are divided by its own mean in the base."""
    scorer_of = {section.subset: section.method.scorer for section in measured.sections}
    scorers = labels_of(scorer_of[row.example.subset] for row in measured.outcomes)
    means = np.bincount(scorers, np.abs(old)) / np.bincount(scorers)
    units = np.where(means > 0, means, 1)[scorers]
    return old / units, measured.margins / units


def _margins_by_id(old: Floats | None, measured: Measurement) -> dict[str, dict[str, float]]:
    if old is None or measured.measure not in measured.sections[0].measures:
        return {}
    rows = zip(measured.outcomes, old.tolist(), strict=True)
    return {measured.sections[0].subset: {row.example.id: float(f"{m:.4g}") for row, m in rows}}


def _examples(measured: Measurement, chosen: Flags) -> tuple[tuple[str, str], ...]:
    examples = [measured.outcomes[row].example for row in np.flatnonzero(chosen).tolist()]
    examples.sort(key=lambda example: (example.subset, id_order(example.id)))
    return tuple((example.subset, example.id) for example in examples)
