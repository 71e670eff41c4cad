"""What a baseline gates and a run does not have. It fails, unless the command line left it out."""

from dataclasses import replace

from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.record import Record, accuracies_in
from pytest_vlmcomp.gate.verdict import Verdict, failure
from pytest_vlmcomp.results.measurements import measurements_of
from pytest_vlmcomp.results.names import TOTAL, is_among, possible_metrics
from pytest_vlmcomp.results.run import ModeRun, Run

_NOT_IN_RUN = (
    "the baseline gates it, but this run does not have it.\nSay with --vlm-benchmark what to run. "
    "If it is gone for good, take it out of the baseline file and make a new record."
)


def gated_names(baseline: Baseline, record: Record) -> list[str]:
    """Metrics, and the benchmarks that a limit names."""
    return list(dict.fromkeys([*accuracies_in(record), *baseline.named_metrics]))


def judge_absent(
    run: Run, mode_run: ModeRun, baseline: Baseline, record: Record, strict: bool
) -> tuple[list[Verdict], list[str]]:
    """Failures for gated metrics and data that the run lacks, and what was left out on purpose."""
    verdicts, left_out = [], []
    unexplained, present = dict(mode_run.unavailable), _names_in(mode_run)
    for name in gated_names(baseline, record):
        if name in present:
            continue
        subsets = _absent_subsets(name, run, mode_run, record)
        if any(is_left_out(part, run) for part in (name.partition("/")[0], *subsets)):
            left_out.append(name)
        elif causes := {key: text for key, text in mode_run.unavailable.items() if key in subsets}:
            unexplained = {key: text for key, text in unexplained.items() if key not in causes}
            lines = ["the baseline gates it, but its data is missing.", *set(causes.values())]
            verdicts.append(failure(name, "incomplete", "\n".join(lines), "no data"))
        elif not subsets and (scorer := _unfit_scorer(name, mode_run)):
            text = f"the scorer {scorer} cannot measure it. Choose another with --vlm-scorer."
            verdicts.append(failure(name, "not comparable", text, "unfit scorer"))
        else:
            verdicts.append(failure(name, "incomplete", _NOT_IN_RUN))
    for subset, cause in unexplained.items():
        if (is_named := _is_selected(subset, run)) or strict:
            why = "--vlm-benchmark names it" if is_named else "--vlm-strict allows no skips"
            text = f"its data is missing, and {why}.\n{cause}"
            verdicts.append(failure(subset, "incomplete", text, "no data"))
    return verdicts, left_out


def is_left_out(name: str, run: Run) -> bool:
    """`name` is a benchmark or `benchmark/subset`."""
    if name in run.left_out:
        return True
    if not run.selection or TOTAL in run.selection:
        return False
    if "/" in name:
        return not _is_selected(name, run)
    return all(chosen.partition("/")[0] != name for chosen in run.selection)


def _names_in(run: ModeRun) -> set[str]:
    """The run's benchmarks and metrics. Their names do not depend on the rows."""
    empty = tuple(replace(section, outcomes=(), pending=()) for section in run.sections)
    metrics = measurements_of(replace(run, sections=empty))
    return {name for metric in metrics for name in (metric.name, metric.benchmark)}


def _absent_subsets(metric: str, run: Run, mode_run: ModeRun, record: Record) -> list[str]:
    """The subsets that the metric may come from and that did not run, as `benchmark/subset`."""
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
        # `swap_att` could be a subset, or a measure of the subset `swap`. The longest name wins.
        sources = set(sorted(filter(rest.startswith, sources))[-1:]) or sources
    ran = {section.subset for section in mode_run.sections if section.benchmark == benchmark}
    return [f"{benchmark}/{name}" for name in sorted(sources - ran)]


def _unfit_scorer(metric: str, mode_run: ModeRun) -> str | None:
    for section in mode_run.sections:
        names = possible_metrics(section.benchmark, section.subset)
        if not section.main.is_main and is_among(metric, {*names, f"{section.benchmark}/{TOTAL}"}):
            return section.method.scorer
    return None


def _is_selected(subset: str, run: Run) -> bool:
    """Selecting a benchmark's total selects every subset."""
    benchmark = subset.partition("/")[0]
    return not {subset, benchmark, f"{benchmark}/{TOTAL}"}.isdisjoint(run.selection)
