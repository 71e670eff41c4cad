"""The checks that one metric must pass, and the verdict that they come to."""

from collections.abc import Iterator

import numpy as np

from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.evidence import Evidence
from pytest_vlmcomp.gate.significance import SMALLEST_P, drop_p_value, significant_drop
from pytest_vlmcomp.gate.verdict import Change, Status, Verdict
from pytest_vlmcomp.results.intervals import change_interval
from pytest_vlmcomp.results.measurements import Flags, Measurement
from pytest_vlmcomp.results.names import id_order
from pytest_vlmcomp.wording import apart, counted, some

GUARDS_NOTHING = "guards nothing"
ROUNDING = 1e-9
"""Points. A figure exactly at its bound is within it, whatever floating point makes of that."""


def judge_metric(evidence: Evidence, baseline: Baseline, level: float, strict: bool) -> Verdict:
    """`level` is this metric's share of the false-alarm rate."""
    measured = evidence.measured
    change = _change(evidence, baseline, level)
    findings = list(_findings(evidence, baseline, change, level))
    status, reason, _ = findings[0]
    lines = [text for found, _, text in findings if found == status]
    if status == "skipped" and strict:
        status = "failed"
        lines.append("--vlm-strict makes that a failure.")
    if change:
        lines += _describe(change, measured, level, status == "inconclusive")
    message = f"{measured.name}: " + "\n".join(lines)
    return Verdict(
        measured.name, status, reason, message, evidence.threshold, evidence.recorded, change
    )


def is_significant_drop(drop: float, p_value: float, tolerance: float, level: float) -> bool:
    return drop > tolerance + ROUNDING and p_value <= level * (1 + ROUNDING)


def _findings(
    evidence: Evidence, baseline: Baseline, change: Change | None, level: float
) -> Iterator[tuple[Status, str, str]]:
    """Status, reason and explanation, the gravest first."""
    measured = evidence.measured
    if evidence.unscored:
        yield "failed", "unscored", _unscored(evidence)
    if evidence.differences:
        reason = f"other {evidence.differences[0].what}"
        details = "\n".join(difference.detail for difference in evidence.differences)
        advice = "Run it the way the baseline was made or, if the change is meant, renew that."
        yield "failed", reason, f"refused, because the baseline is for {reason}.\n{details}"
        yield "failed", reason, advice
    if evidence.unscored or evidence.differences:
        return
    if not measured.outcomes and not evidence.missing:
        status: Status = "failed" if evidence.threshold else "skipped"
        yield status, "no rows", "none of the rows in use counts towards it. Use more of the data."
        return

    yield from _breaches(evidence, baseline, change)
    tolerance = baseline.tolerance_of(measured.name)
    drop = change.old - change.new if change else 0.0
    beyond = f"fell by {apart(drop, tolerance)} points, more than the tolerance of {tolerance:g}"
    if change and is_significant_drop(drop, change.p_value, tolerance, level):
        yield "failed", "regressed", f"{beyond}, and the drop is significant."
    if evidence.missing:
        scored = len(measured.outcomes)
        rows = f"{scored:,} of {counted(scored + evidence.missing, 'row')}"
        yield "skipped", "partial", f"partial, with {rows} scored. Only a whole metric can pass."
    if evidence.threshold is None and evidence.recorded is None:
        yield "skipped", "not recorded", "not in the record, and it has no threshold."
    if drop > tolerance + ROUNDING:
        yield "inconclusive", "inconclusive", f"{beyond}, but the drop is not significant."
    accuracy = f"{evidence.best:.2f}%"
    if not _can_fail(evidence, baseline, level):
        text = "the baseline guards nothing here: it would pass with every row wrong."
        yield "passed", GUARDS_NOTHING, f"{accuracy}, but {text}"
        return
    if evidence.threshold is not None:
        yield "passed", "passed", f"{accuracy} meets the threshold of {evidence.threshold:g}%."
    else:
        yield "passed", "passed", f"{accuracy} is within {tolerance:g} of the record, or above it."


def _can_fail(evidence: Evidence, baseline: Baseline, level: float) -> bool:
    """Whether it would with every row wrong."""
    measured, old = evidence.measured, evidence.old
    if evidence.threshold or old is None:
        return bool(evidence.threshold)
    drop, max_drop = measured.percent(old), baseline.max_drop_of(measured.name)
    p_value = 0.5 ** len(np.unique(measured.clusters[old]))
    is_past_max_drop = max_drop is not None and drop > max_drop + ROUNDING
    tolerance = baseline.tolerance_of(measured.name)
    return is_past_max_drop or is_significant_drop(drop, p_value, tolerance, level)


def _breaches(
    evidence: Evidence, baseline: Baseline, change: Change | None
) -> Iterator[tuple[Status, str, str]]:
    """The fixed bounds. A partial metric breaks one only if its missing rows could not save it."""
    best, threshold = evidence.best, evidence.threshold
    at_best = ""
    if evidence.missing:
        at_best = f"even with its {counted(evidence.missing, 'missing row')} right, "
    if threshold is not None and best < threshold - ROUNDING:
        text = f"{at_best}{apart(best, threshold)}% is below the threshold of {threshold:g}%."
        yield "failed", "below threshold", text
    max_drop = baseline.max_drop_of(evidence.measured.name)
    if change and max_drop is not None and evidence.recorded is not None:
        drop = (evidence.recorded if evidence.missing else change.old) - best
        if drop > max_drop + ROUNDING:
            text = f"fell by {apart(drop, max_drop)} points, more than max_drop of {max_drop:g}."
            yield "failed", "past max_drop", at_best + text


def _change(evidence: Evidence, baseline: Baseline, level: float) -> Change | None:
    measured, old = evidence.measured, evidence.old
    if old is None:
        return None
    pairs = old, measured.right, measured.weights, measured.clusters
    p_value = drop_p_value(*pairs)
    drop = measured.percent(old) - measured.accuracy
    detectable = significant_drop(*pairs, level)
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
        interval=change_interval(*pairs),
        p_value=p_value,
        detectable=detectable,
        broken=_examples(measured, old & ~measured.right),
        fixed=_examples(measured, ~old & measured.right),
    )


def _least_past(bound: float, measured: Measurement, drop: float) -> float:
    """A bound must be exceeded, and accuracy moves by whole rows."""
    row = 100 * float(measured.weights.min())
    least = row * ((bound + ROUNDING) // row + 1)
    return min(least, drop) if drop > bound + ROUNDING else least


def _examples(measured: Measurement, chosen: Flags) -> tuple[tuple[str, str], ...]:
    examples = [measured.outcomes[row].example for row in np.flatnonzero(chosen).tolist()]
    examples.sort(key=lambda example: (example.subset, id_order(example.id)))
    return tuple((example.subset, example.id) for example in examples)


def _describe(
    change: Change, measured: Measurement, level: float, inconclusive: bool
) -> Iterator[str]:
    low, high = change.interval
    yield (
        f"{change.old:.2f}% -> {change.new:.2f}% on {counted(len(measured.outcomes), 'row')}: "
        f"{change.new - change.old:+.2f} points, 95% interval {low:+.2f} to {high:+.2f}."
    )
    p = f"p < {SMALLEST_P:g}" if change.p_value <= SMALLEST_P else f"p = {change.p_value:.2g}"
    yield (
        f"{len(change.broken):,} broken, {len(change.fixed):,} fixed; "
        f"{p}, significant at {level:.2g} or less."
    )
    if change.detectable is None:
        yield "There are too few right rows for the paired test to detect any drop."
    else:
        yield f"The smallest drop that this run could detect is {change.detectable:.2f} points."
        if inconclusive and change.old - change.new > change.detectable - ROUNDING:
            yield "This one is not spread over enough images to tell it from chance."
    if change.broken:
        yield f"Broken: {some([f'{subset}/{name}' for subset, name in change.broken])}."


def _unscored(evidence: Evidence) -> str:
    names = [f"{row.example.subset}/{row.example.id}" for row in evidence.unscored]
    return (
        f"{counted(len(names), 'example')} could not be scored: {some(names)}.\n"
        f"{names[0]}: {evidence.unscored[0].error}"
    )
