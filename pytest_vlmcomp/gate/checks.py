"""The checks that one metric must pass, and the verdict that they come to."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pytest_vlmcomp.gate import proof
from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.evidence import Evidence
from pytest_vlmcomp.gate.proof import Bound, Pairs
from pytest_vlmcomp.gate.significance import FALSE_ALARM_RATE, drop_p_value, significant_drop
from pytest_vlmcomp.gate.verdict import Change, Status, Verdict
from pytest_vlmcomp.results.intervals import change_interval
from pytest_vlmcomp.results.measurements import Flags, Measurement
from pytest_vlmcomp.results.names import id_order
from pytest_vlmcomp.wording import apart, counted, some

GUARDS_NOTHING = "guards nothing"
_ERRORS_SHOWN = 4
ROUNDING = 1e-9
"""Points. A figure exactly at its bound is within it, whatever floating point makes of that."""


class _Answer(NamedTuple):
    status: Status
    reason: str
    text: str
    """Starts the message. The change, if there is one, ends its sentence."""
    advice: str = ""
    """Later lines."""
    rest: str = ""
    """A sentence that belongs on the first line."""


def judge_metric(evidence: Evidence, baseline: Baseline, level: float, strict: bool) -> Verdict:
    """`level` is this metric's share of the false-alarm rate."""
    measured, pairs, limit = evidence.measured, evidence.pairs, evidence.no_worse_than
    bound = _bound(evidence, pairs) if pairs else None
    change = _change(evidence, pairs, bound, baseline, level) if pairs and bound else None
    answers = list(_answers(evidence, baseline, change, bound, level))
    status, reason, text, _, rest = answers[0]
    advice = [answer.advice for answer in answers if answer.status == status]
    if status == "passed" and not _can_fail(evidence, baseline, level):
        reason, text = GUARDS_NOTHING, f"{GUARDS_NOTHING}, as it cannot fail"
    if status == "skipped" and strict:
        status = "failed"
        advice.append("--vlm-strict makes that a failure.")
    lines = [f"{measured.name}: {text}."]
    if change and bound:
        # Two decimals could make a bound that fails look like one that meets the limit.
        worst = f"{-bound.loss + 0:+.2f}"
        if limit is not None and bound.loss > limit:
            worst = f"-{apart(bound.loss, limit)}"
        figures = f"change {change.new - change.old:+.2f}, at worst {worst}"
        lines = [f"{measured.name}: {text}: {figures}. {rest}".strip(), _flips(change, measured)]
    lines += dict.fromkeys(filter(None, advice))
    return Verdict(
        measured.name,
        status,
        reason,
        "\n".join(lines),
        evidence.threshold,
        evidence.recorded,
        change,
        tolerance=baseline.tolerance_of(measured.name) if change and limit is None else None,
        no_worse_than=limit,
        assumption=answers[0].advice or None if status == "passed" else None,
    )


def is_significant_drop(drop: float, p_value: float, tolerance: float, level: float) -> bool:
    return drop > tolerance + ROUNDING and p_value <= level * (1 + ROUNDING)


def points(value: float) -> str:
    return f"{value:g} point{'' if value == 1 else 's'}"


def cases_of(measured: Measurement, count: int | None = None) -> str:
    noun = "row" if measured.measure.bundle is None else "bundle"
    return counted(len(measured.outcomes) if count is None else count, noun)


def _answers(
    evidence: Evidence, baseline: Baseline, change: Change | None, bound: Bound | None, level: float
) -> Iterator[_Answer]:
    """The gravest first."""
    measured, limit = evidence.measured, evidence.no_worse_than
    if evidence.unscored:
        names = [f"{row.example.subset}/{row.example.id}" for row in evidence.unscored]
        text = f"{counted(len(names), 'example')} could not be scored: {some(names, 3)}"
        firsts: dict[str | None, str] = {}
        for name, row in zip(names, evidence.unscored, strict=True):
            firsts.setdefault(row.error, f"{name}: {row.error}")
        yield _Answer("failed", "unscored", text, "\n".join(list(firsts.values())[:_ERRORS_SHOWN]))
    if evidence.differences:
        reason = f"other {evidence.differences[0].what}"
        lines = [difference.detail for difference in evidence.differences]
        lines.append("Run it the way the baseline was made or, if the change is meant, renew that.")
        yield _Answer(
            "failed", reason, f"refused, as the baseline is for {reason}", "\n".join(lines)
        )
    if evidence.unscored or evidence.differences:
        return
    # What must be proved cannot be skipped.
    unjudged: Status = "skipped" if limit is None else "failed"
    if not measured.outcomes and not evidence.missing:
        text = "none of the rows in use counts towards it. Use more of the data"
        yield _Answer("failed" if evidence.threshold else unjudged, "no rows", text)
        return

    yield from _breaches(evidence, baseline, change)
    tolerance = baseline.tolerance_of(measured.name)
    drop = change.old - change.new if change else 0.0
    if limit is None and change and is_significant_drop(drop, change.p_value, tolerance, level):
        yield _Answer("failed", "regressed", "significantly worse")
    if evidence.missing:
        whole = cases_of(measured, len(measured.outcomes) + evidence.missing)
        text = f"partial, with {len(measured.outcomes):,} of {whole} scored"
        yield _Answer(unjudged, "partial", text, "Only a whole metric can pass.")
    elif limit is not None and evidence.pairs and change and bound:
        yield _proof(evidence, evidence.pairs, bound, change, limit)
    elif limit is not None:
        text = f"not in the record, so it cannot be proved no worse than {points(limit)}"
        yield _Answer("failed", "not recorded", text, "Record it with --vlm-update-baseline.")
    elif evidence.threshold is None and evidence.recorded is None:
        yield _Answer("skipped", "not recorded", "not in the record, and it has no threshold")
    elif change and drop > tolerance + ROUNDING:
        text = "lower, but not significantly"
        yield _Answer("inconclusive", "inconclusive", text, _sensitivity(change))
    elif evidence.threshold is not None:
        text = f"{evidence.best:.2f}% meets the threshold of {evidence.threshold:g}%"
        yield _Answer("passed", "passed", text)
    else:
        yield _Answer("passed", "passed", f"no drop over {points(tolerance)} seen")


def _proof(evidence: Evidence, pairs: Pairs, bound: Bound, change: Change, limit: float) -> _Answer:
    if evidence.is_identical or bound.rules_out(limit, pairs.images):
        text, assumption = f"no worse than {points(limit)}", ""
        if bound.with_outright_failures > limit:
            assumption = (
                f"Assumes that images unlike these {pairs.images:,} do not fail outright. "
                f"If they may, at worst {-bound.with_outright_failures:+.2f}."
            )
        if evidence.is_identical:
            return _Answer("passed", "identical", f"{text}, with identical scores", assumption)
        return _Answer("passed", "no worse", text, assumption)
    if change.p_value <= FALSE_ALARM_RATE and proof.flip_loss(pairs).at_least() > limit:
        return _Answer("failed", "regressed", f"worse by more than {points(limit)}")
    rest = "Too near the limit to decide."
    if needed := proof.cases_to_decide(pairs, limit):
        rest = f"About {cases_of(evidence.measured, needed)} would decide."
    advice = "A larger loss is neither ruled out nor shown."
    if pairs.images < proof.FEWEST_IMAGES:
        advice = f"A proof takes {proof.FEWEST_IMAGES} images, and these rows have {pairs.images}."
    elif not pairs.margins:
        advice += " The record or the run is of format 1, without margins: make it anew."
    elif not bound.uses_margins:
        advice += " The margins could not help, so only flips count."
    return _Answer("failed", "undecided", f"undecided at {points(limit)}", advice, rest)


def _can_fail(evidence: Evidence, baseline: Baseline, level: float) -> bool:
    """Whether it would with every row wrong."""
    measured, pairs = evidence.measured, evidence.pairs
    if evidence.threshold or pairs is None:
        return bool(evidence.threshold)
    drop = measured.percent(pairs.old)
    limits = baseline.max_drop_of(measured.name), evidence.no_worse_than
    if any(limit is not None and drop > limit + ROUNDING for limit in limits):
        return True
    p_value = 0.5 ** len(np.unique(measured.clusters[pairs.old]))
    tolerance = baseline.tolerance_of(measured.name)
    return evidence.no_worse_than is None and is_significant_drop(drop, p_value, tolerance, level)


def _breaches(evidence: Evidence, baseline: Baseline, change: Change | None) -> Iterator[_Answer]:
    """The fixed bounds. A partial metric breaks one only if its missing rows could not save it."""
    best, threshold = evidence.best, evidence.threshold
    at_best = "even with every missing row right, " if evidence.missing else ""
    if threshold is not None and best < threshold - ROUNDING:
        text = f"{at_best}{apart(best, threshold)}% is below the threshold of {threshold:g}%"
        yield _Answer("failed", "below threshold", text)
    max_drop = baseline.max_drop_of(evidence.measured.name)
    if change and max_drop is not None and evidence.recorded is not None:
        drop = (evidence.recorded if evidence.missing else change.old) - best
        if drop > max_drop + ROUNDING:
            text = f"fell by more than max_drop of {max_drop:g}"
            yield _Answer("failed", "past max_drop", at_best + text)


def _bound(evidence: Evidence, pairs: Pairs) -> Bound:
    """Only a proof uses margins, since only its verdict says what they assume."""
    if evidence.is_identical:
        return Bound(0.0, proof.flip_loss(pairs).at_most(), uses_margins=False)
    return proof.bound_of(replace(pairs, margins=()) if evidence.no_worse_than is None else pairs)


def _change(
    evidence: Evidence, pairs: Pairs, bound: Bound, baseline: Baseline, level: float
) -> Change:
    measured, old = evidence.measured, pairs.old
    arrays = old, pairs.new, pairs.weights, pairs.clusters
    p_value = drop_p_value(*arrays)
    drop = measured.percent(old) - measured.accuracy
    detectable = significant_drop(*arrays, level)
    if is_significant_drop(drop, p_value, 0.0, level):
        detectable = drop if detectable is None else min(detectable, drop)
    if detectable is not None:
        detectable = max(
            detectable, _least_past(baseline.tolerance_of(measured.name), measured, drop)
        )
    max_drop = baseline.max_drop_of(measured.name)
    if max_drop is not None and not evidence.missing and max_drop < measured.percent(old):
        fixed_limit = _least_past(max_drop, measured, drop)
        detectable = fixed_limit if detectable is None else min(detectable, fixed_limit)
    return Change(
        old=measured.percent(old),
        new=measured.accuracy,
        interval=change_interval(*arrays),
        p_value=p_value,
        detectable=detectable,
        broken=_examples(measured, old & ~measured.right),
        fixed=_examples(measured, ~old & measured.right),
        worst=-bound.loss + 0,
        margins_before=_margins_before(measured, pairs),
    )


def _margins_before(measured: Measurement, pairs: Pairs) -> dict[str, dict[str, float]]:
    if measured.measure not in measured.sections[0].measures or not pairs.margins:
        return {}
    ((_, old, _),) = pairs.margins
    rows = zip(measured.outcomes, old.tolist(), strict=True)
    return {measured.sections[0].subset: {row.example.id: float(f"{m:.4g}") for row, m in rows}}


def _least_past(bound: float, measured: Measurement, drop: float) -> float:
    """A bound must be exceeded, and accuracy moves by whole rows."""
    row = 100 * float(measured.weights.min())
    least = row * ((bound + ROUNDING) // row + 1)
    return min(least, drop) if drop > bound + ROUNDING else least


def _examples(measured: Measurement, chosen: Flags) -> tuple[tuple[str, str], ...]:
    examples = [measured.outcomes[row].example for row in np.flatnonzero(chosen).tolist()]
    examples.sort(key=lambda example: (example.subset, id_order(example.id)))
    return tuple((example.subset, example.id) for example in examples)


def _flips(change: Change, measured: Measurement) -> str:
    broken = some([f"{subset}/{name}" for subset, name in change.broken], 2)
    return (
        f"{change.old:.2f}% -> {change.new:.2f}% on {cases_of(measured)}: "
        f"{len(change.broken):,} broken, {len(change.fixed):,} fixed."
    ) + (f" Broken: {broken}." if broken else "")


def _sensitivity(change: Change) -> str:
    if change.detectable is None:
        return "There are too few right rows for the paired test to detect any drop."
    if change.old - change.new > change.detectable - ROUNDING:
        return "It is not spread over enough images to tell it from chance."
    return f"The smallest drop that this run could detect is {change.detectable:.2f} points."
