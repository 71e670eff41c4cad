"""What must be judged: all that a baseline gates, less what the run left out on purpose."""

from collections.abc import Collection, Iterator

from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.record import Record, accuracies_in, is_cut_short, recorded_subset
from pytest_vlmcomp.gate.verdict import Status, Verdict
from pytest_vlmcomp.results.names import TOTAL, is_among, possible_metrics
from pytest_vlmcomp.results.run import ModeRun, Run

MISSING = (
    "gates it, but this run does not have it.\nSay with --vlm-benchmark what to run. If it is gone "
    "for good, take it out of the baseline file and make the record anew."
)


def gated_names(baseline: Baseline, record: Record) -> list[str]:
    """Metrics, and the benchmarks that a limit names."""
    limits = baseline.tolerance | baseline.max_drop | baseline.no_worse_than
    return list(filter(None, accuracies_in(record) | baseline.thresholds | limits))


def is_due(name: str, run: Run, mode_run: ModeRun, record: Record) -> bool:
    """Of a gated name that the run has no metric for."""
    parts = name.partition("/")[0], *_absent_subsets(name, run, mode_run, record)
    return not any(is_left_out(part, run) for part in parts)


def is_left_out(name: str, run: Run) -> bool:
    """`name` is a benchmark or `benchmark/subset`."""
    if name in run.left_out:
        return True
    if not run.selection or TOTAL in run.selection:
        return False
    if "/" in name:
        return not _is_selected(name, run)
    return all(chosen.partition("/")[0] != name for chosen in run.selection)


def judge_absent(
    names: Collection[str],
    run: Run,
    mode_run: ModeRun,
    baseline: Baseline,
    record: Record,
    strict: bool,
) -> Iterator[Verdict]:
    """Fail `names`, which are due and not in the run, and data that was needed and is not there."""
    recorded = accuracies_in(record)
    unexplained = dict(mode_run.unavailable)
    for name in names:
        status: Status = "failed"
        subsets = _absent_subsets(name, run, mode_run, record)
        if causes := {key: text for key, text in mode_run.unavailable.items() if key in subsets}:
            unexplained = {key: text for key, text in unexplained.items() if key not in causes}
            reason, text = "no data", "the baseline gates it, but its data is missing.\n"
            text += "\n".join(dict.fromkeys(causes.values()))
        elif not subsets and (scorer := _unfit_scorer(name, mode_run)):
            reason, text = "other scorer", f"the scorer {scorer} cannot measure it.\n"
            text += "Choose another with --vlm-scorer, or take it out of the baseline and record."
        elif not subsets and _is_beyond_limit(name, mode_run, record):
            reason, text = "partial", "partial, as none of its rows is within the limit."
            status = "failed" if strict or name in baseline.no_worse_than else "skipped"
        else:
            reason, text = "missing", f"the baseline {MISSING}"
        threshold = baseline.thresholds.get(name)
        yield Verdict(name, status, reason, f"{name}: {text}", threshold, recorded.get(name))
    for subset, cause in unexplained.items():
        if (is_named := _is_selected(subset, run)) or strict:
            why = "--vlm-benchmark names it" if is_named else "--vlm-strict allows no skips"
            message = f"{subset}: its data is missing, and {why}.\n{cause}"
            yield Verdict(subset, "failed", "no data", message)


def _absent_subsets(metric: str, run: Run, mode_run: ModeRun, record: Record) -> list[str]:
    """The subsets without a section that the metric may come from, as `benchmark/subset`."""
    benchmark, _, rest = metric.partition("/")
    recorded = record[benchmark].subsets if benchmark in record else {}
    named = [name.partition("/") for name in (*run.left_out, *mode_run.unavailable)]
    subsets = {
        *recorded,
        *mode_run.subset_names.get(benchmark, ()),
        *(subset for owner, _, subset in named if owner == benchmark and subset),
    }
    sources = {name for name, subset in recorded.items() if metric in subset.accuracy}
    if not sources and rest == TOTAL:
        sources = subsets
    elif not sources:
        sources = {name for name in subsets if is_among(metric, possible_metrics(benchmark, name))}
        # `swap_att` is a subset of its own before it is a measure of `swap`.
        sources = set(sorted(filter(rest.startswith, sources))[-1:]) or sources
    ran = {section.subset for section in mode_run.sections if section.benchmark == benchmark}
    return [f"{benchmark}/{name}" for name in sorted(sources - ran)]


def _unfit_scorer(metric: str, mode_run: ModeRun) -> str | None:
    for section in mode_run.sections:
        names = possible_metrics(section.benchmark, section.subset)
        if not section.main.is_main and is_among(metric, {*names, f"{section.benchmark}/{TOTAL}"}):
            return section.method.scorer
    return None


def _is_beyond_limit(metric: str, mode_run: ModeRun, record: Record) -> bool:
    """A small sample may hold no row with a measure's tag."""
    return any(
        metric in recorded.cases and is_cut_short(section, recorded)
        for section in mode_run.sections
        if (recorded := recorded_subset(record, section))
    )


def _is_selected(subset: str, run: Run) -> bool:
    """Selecting a benchmark's total selects every subset."""
    benchmark = subset.partition("/")[0]
    return not {subset, benchmark, f"{benchmark}/{TOTAL}"}.isdisjoint(run.selection)
