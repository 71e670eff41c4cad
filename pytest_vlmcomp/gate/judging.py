"""The gate's rule: from a run's metrics, their limits and a base, to verdicts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_vlmcomp.examples.measure import Measure
from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.obstacles import obstacle_to
from pytest_vlmcomp.gate.pairing import pair
from pytest_vlmcomp.gate.record import Record, accuracies_in, recorded_subset
from pytest_vlmcomp.gate.verdict import Change, Verdict
from pytest_vlmcomp.results import bounds
from pytest_vlmcomp.results.bounds import Pairs
from pytest_vlmcomp.results.measurements import Measurement, measurements_of, pooled
from pytest_vlmcomp.results.run import ModeRun
from pytest_vlmcomp.results.sequential import mean_at_most
from pytest_vlmcomp.results.significance import FALSE_ALARM_RATE, holm
from pytest_vlmcomp.wording import apart, counted, points, some

MANY_IMAGES = 1000
"""With this many images, a total may lose 1 point by default. With fewer, it may lose 2."""
ROUNDING = 1e-9
"""Points. A figure exactly at its limit is within it, whatever floating point makes of that."""

_PASSES = ("better", "no worse", "identical", "passed")


@dataclass(frozen=True, slots=True)
class Limits:
    """What one metric must meet, in percent and points."""

    is_total: bool
    loss: float
    """The loss that a proof must rule out. Without a proof, a larger one fails if it is shown."""
    must_prove: bool
    max_drop: float | None
    threshold: float | None
    is_recorded: bool

    @property
    def needs_base(self) -> bool:
        return self.is_recorded or self.must_prove or self.max_drop is not None


def judge(run: ModeRun, baseline: Baseline, base: Record, is_common: bool = False) -> list[Verdict]:
    """A verdict on each metric of the run that is gated, or that has a row with no score.

    `is_common` says that the run was cut to the rows that the base has too, so nothing is missing.
    """
    verdicts = []
    for metrics in metrics_with_limits(run, baseline, base):
        obstacles, paired = {}, {}
        for measured, limits in metrics:
            is_gated = limits.needs_base or limits.threshold is not None
            obstacle = None
            if not is_common:
                obstacle = obstacle_to(measured, baseline, base, is_gated, limits.needs_base)
            if obstacle:
                obstacles[measured.name] = replace(obstacle, threshold=limits.threshold)
            elif limits.needs_base and measured.outcomes:
                paired[measured.name] = pair(base, run, measured)
        # The metrics that need no proof share the chance of a false alarm.
        tested = [m.name for m, limits in metrics if m.name in paired and not limits.must_prove]
        significant = holm({name: paired[name][1].p_value for name in tested})
        own = []
        for measured, limits in metrics:
            name = measured.name
            if name in obstacles:
                own.append(obstacles[name])
            elif name in paired or limits.threshold is not None:
                own.append(_verdict(measured, limits, paired.get(name), name in significant))
        failures = [verdict for verdict in own if verdict.status == "failed"]
        if failures and metrics[0][0].decided_early:
            # The run stopped for a failure, too soon to say that anything else passed.
            own = [verdict for verdict in failures if verdict.reason != "undecided"] or failures
        verdicts += own
    recorded = accuracies_in(base)
    return [replace(verdict, recorded=recorded.get(verdict.name)) for verdict in verdicts]


def metrics_with_limits(
    run: ModeRun, baseline: Baseline, base: Record
) -> Iterator[list[tuple[Measurement, Limits]]]:
    """For each benchmark, its metrics, each with the limits that it must meet."""
    measurements, recorded = measurements_of(run), accuracies_in(base)
    for benchmark in dict.fromkeys(measured.benchmark for measured in measurements):
        parts = [measured for measured in measurements if measured.benchmark == benchmark]
        total = _total_of(parts, base, recorded)
        if all(total is not measured for measured in parts):
            parts.append(total)
        loss = baseline.no_worse_than_of(total.name, is_total=True)
        if loss is None:
            loss = 1.0 if _images_of(total) >= MANY_IMAGES else 2.0
        metrics = []
        for measured in parts:
            is_total = measured is total
            proof = baseline.no_worse_than_of(measured.name, is_total)
            max_drop = baseline.max_drop_of(measured.name, is_total)
            is_recorded = measured.name in recorded or (
                is_total and all(recorded_subset(base, section) for section in total.sections)
            )
            limits = Limits(
                is_total,
                loss if proof is None else proof,
                must_prove=proof is not None or (is_total and is_recorded and max_drop is None),
                max_drop=max_drop,
                threshold=baseline.thresholds.get(measured.name),
                is_recorded=is_recorded,
            )
            metrics.append((measured, limits))
        yield metrics


def _total_of(
    parts: Sequence[Measurement], base: Record, recorded: dict[str, float]
) -> Measurement:
    """Where only some subsets ran or are recorded, they stand in for the benchmark's total."""
    for measured in parts:
        if measured.is_total and (measured.name in recorded or measured.benchmark not in base):
            return measured
    mains = [m for m in parts if len(m.sections) == 1 and m.measure == m.sections[0].main]
    mains = [measured for measured in mains if measured.name in recorded] or mains
    return mains[0] if len(mains) == 1 else replace(pooled(mains), measure=Measure("(pooled)"))


def _images_of(measured: Measurement) -> int:
    examples = (example for section in measured.sections for example in section.examples)
    return len({image.name for example in examples if example.counted for image in example.images})


def _verdict(
    measured: Measurement, limits: Limits, paired: tuple[Pairs, Change] | None, is_significant: bool
) -> Verdict:
    reason, answer = "passed", ""
    if paired:
        reason, answer = _against_base(measured, limits, *paired, is_significant)
    if limits.threshold is not None:
        own_reason, own_answer = _against_threshold(measured, limits.threshold)
        if own_reason == "below threshold" or (own_reason == "undecided" and reason in _PASSES):
            reason, answer = own_reason, own_answer
        answer = answer or own_answer
    lines, change, assumption = [f"{measured.name}: {answer}."], None, None
    if paired:
        pairs, change = paired
        # Two decimals could make a bound that fails look like one that meets the limit.
        worst = f"{change.worst:+.2f}"
        if -change.worst > limits.loss:
            worst = f"-{apart(-change.worst, limits.loss)}"
        figures = f"change {change.new - change.old:+.2f}, at worst {worst}"
        lines = [f"{measured.name}: {answer}: {figures}.", _flips(measured, change)]
        if limits.must_prove and not measured.decided_early:
            if reason == "undecided":
                lines += _advice_when_undecided(pairs, change, limits.loss)
            elif reason in _PASSES and (assumption := _assumption(pairs, limits.loss)):
                lines.append(assumption)
    if measured.decided_early:
        done = len(measured.outcomes)
        lines[0] += f" Decided on {done:,} of {done + measured.pending:,} rows."
    return Verdict(
        measured.name,
        "passed" if reason in _PASSES else "failed",
        reason,
        "\n".join(lines),
        limits.threshold,
        change=change,
        no_worse_than=limits.loss if limits.must_prove else None,
        assumption=assumption,
    )


def _against_base(
    measured: Measurement, limits: Limits, pairs: Pairs, change: Change, is_significant: bool
) -> tuple[str, str]:
    """The verdict, such as `no worse`, and the same as a phrase for its message."""
    drop, most, least = change.old - change.new, -change.worst, -change.interval[1]
    limit = points(limits.loss)
    if limits.max_drop is not None:
        # A run that stopped early knows the drop on all rows only within its bounds.
        low, high = (least, most) if measured.decided_early else (drop, drop)
        if low > limits.max_drop + ROUNDING:
            return "past max_drop", f"fell by more than max_drop of {limits.max_drop:g}"
        if high > limits.max_drop + ROUNDING:
            return "undecided", f"may have fallen by more than max_drop of {limits.max_drop:g}"
    if limits.must_prove:
        is_significant = change.p_value <= FALSE_ALARM_RATE
    # With early stopping, the bound alone can show a loss.
    is_shown = is_significant or (limits.is_total and measured.decided_early and least > 0)
    if is_shown and drop > limits.loss + ROUNDING:
        return "regressed", f"worse by more than {limit}"
    if limits.must_prove and most > limits.loss + ROUNDING:
        return "undecided", f"a loss of over {limit} is neither ruled out nor shown"
    if change.p_gain <= FALSE_ALARM_RATE and (limits.is_total or limits.must_prove):
        return "better", "better"
    if not limits.must_prove:
        if limits.max_drop is not None:
            return "passed", f"within max_drop of {limits.max_drop:g}"
        return "passed", f"no loss of over {limit} is shown"
    if bounds.is_unharmed(pairs) and bounds.is_unharmed(pairs.swapped()):
        return "identical", "identical"
    return "no worse", f"no worse than {limit}"


def accuracy_range(measured: Measurement) -> tuple[float, float]:
    """The lowest and highest that the accuracy on all rows can be."""
    if not measured.decided_early:
        return measured.accuracy, measured.accuracy
    right = measured.right.astype(float)
    return 100 - mean_at_most(measured, 1 - right), mean_at_most(measured, right)


def _against_threshold(measured: Measurement, threshold: float) -> tuple[str, str]:
    (low, high), line = accuracy_range(measured), f"the threshold of {threshold:g}%"
    if high < threshold - ROUNDING:
        return "below threshold", f"{apart(measured.accuracy, threshold)}% is below {line}"
    if low < threshold - ROUNDING:
        return "undecided", f"{measured.accuracy:.2f}% on these rows may not meet {line}"
    return "passed", f"{measured.accuracy:.2f}% meets {line}"


def _flips(measured: Measurement, change: Change) -> str:
    cases = counted(change.cases, "row" if measured.measure.bundle is None else "bundle")
    broken = some([f"{subset}/{name}" for subset, name in change.broken], 2)
    return (
        f"{change.old:.2f}% -> {change.new:.2f}% on {cases}: "
        f"{len(change.broken):,} broken, {len(change.fixed):,} fixed."
    ) + (f" Broken: {broken}." if broken else "")


def _advice_when_undecided(pairs: Pairs, change: Change, limit: float) -> Iterator[str]:
    ruled_out = math.ceil(10 * -change.worst) / 10
    yield (
        f"These rows rule out a loss of {points(ruled_out)}. To accept that, add "
        f"--vlm-no-worse-than {ruled_out:g}, or write `no_worse_than: {ruled_out:g}` in the "
        "baseline file."
    )
    if needed := bounds.images_to_decide(pairs, limit):
        yield (
            f"About {needed:,} images would decide four times in five, and this run has "
            f"{pairs.images:,}. Add rows, then record the original model again, or score both "
            "with --vlm-against."
        )
    else:
        yield "The change is too near the limit for more images to decide."
    if pairs.margins is None:
        yield "There are no margins to go by: the answers are text, or the record holds none."


def _assumption(pairs: Pairs, limit: float) -> str | None:
    cautious = bounds.bound_of(pairs).with_outright_failures
    if cautious <= limit:
        return None
    return (
        f"Assumes that no rare kind of image, missing from these {pairs.images:,}, was broken. "
        f"Without that assumption, at worst {-cautious:+.2f}."
    )
