"""Metrics that a baseline gates and the run does not have: left out on purpose, or missing."""

from collections.abc import Collection

from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.record import Record, accuracies_in
from pytest_vlmcomp.gate.verdict import Verdict
from pytest_vlmcomp.results.names import TOTAL, is_among, possible_metrics
from pytest_vlmcomp.results.run import ModeRun, Run

_MISSING = (
    "gates it, but this run does not have it. Leave it out with --vlm-benchmark or, if it is gone "
    "for good, take it out of the thresholds and make the record anew."
)


def judge_absent(
    run: Run,
    mode_run: ModeRun,
    present: Collection[str],
    baseline: Baseline,
    record: Record,
    strict: bool,
) -> tuple[list[Verdict], list[str]]:
    """The verdicts on what is missing, and the names of the metrics that were left out."""
    recorded = accuracies_in(record)
    verdicts, left_out = [], []
    explained: set[str] = set()
    for name in recorded | baseline.thresholds:
        if name in present:
            continue
        subsets = _absent_subsets(name, run, mode_run, record)
        if any(_is_left_out(part, run) for part in (name.partition("/")[0], *subsets)):
            left_out.append(name)
            continue
        unavailable = [subset for subset in subsets if subset in mode_run.unavailable]
        explained.update(unavailable)
        if unavailable:
            causes = "\n".join(dict.fromkeys(mode_run.unavailable[key] for key in unavailable))
            reason, text = "no data", f"the baseline gates it, but its data is missing.\n{causes}"
        else:
            reason, text = "missing", f"the baseline {_MISSING}"
        threshold = baseline.thresholds.get(name)
        verdicts.append(
            Verdict(name, "failed", reason, f"{name}: {text}", threshold, recorded.get(name))
        )
    for subset, cause in mode_run.unavailable.items():
        is_named = _is_selected(subset, run)
        if subset not in explained and (is_named or strict):
            why = "--vlm-benchmark names it" if is_named else "--vlm-strict allows no skips"
            message = f"{subset}: its data is missing, and {why}.\n{cause}"
            verdicts.append(Verdict(subset, "failed", "no data", message))
    return verdicts, left_out


def judge_other_mode(
    run: Run, mode_run: ModeRun, mode: str, gated: Collection[str]
) -> list[Verdict]:
    """`mode` has as many shots and other demonstrations, and did not run.

    Benchmarks have their own demonstrations, so one that goes missing can take its mode with it.
    """
    offered = {
        benchmark
        for part in run.runs
        if (part.model, part.mode.shots) == (mode_run.model, mode_run.mode.shots)
        for benchmark in part.subset_names
    }
    return [
        Verdict(name, "failed", "missing", f"{name}: the baseline of {mode} {_MISSING}")
        for name in gated
        if (benchmark := name.partition("/")[0]) not in offered and not _is_left_out(benchmark, run)
    ]


def _absent_subsets(metric: str, run: Run, mode_run: ModeRun, record: Record) -> list[str]:
    """The subsets without a section that the metric may come from, as `benchmark/subset`."""
    benchmark, _, rest = metric.partition("/")
    recorded = record[benchmark].subsets if benchmark in record else {}
    named = [name.partition("/") for name in (*run.left_out, *mode_run.unavailable)]
    candidates = {
        *recorded,
        *mode_run.subset_names.get(benchmark, ()),
        *(subset for owner, _, subset in named if owner == benchmark and subset),
    } - {section.subset for section in mode_run.sections if section.benchmark == benchmark}
    sources = [name for name, subset in recorded.items() if metric in subset.accuracy] or [
        name
        for name in sorted(candidates)
        if rest == TOTAL or is_among(metric, possible_metrics(benchmark, name))
    ]
    return [f"{benchmark}/{name}" for name in sources]


def _is_left_out(name: str, run: Run) -> bool:
    """`name` is a benchmark or `benchmark/subset`."""
    if name in run.left_out:
        return True
    benchmark, _, subset = name.partition("/")
    if subset:
        return bool(run.selection) and not _is_selected(name, run)
    return bool(run.selection) and all(s.partition("/")[0] != benchmark for s in run.selection)


def _is_selected(subset: str, run: Run) -> bool:
    """Selecting a benchmark's total selects every subset."""
    benchmark = subset.partition("/")[0]
    return not {subset, benchmark, f"{benchmark}/{TOTAL}"}.isdisjoint(run.selection)
