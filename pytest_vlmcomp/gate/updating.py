"""`--vlm-update-baseline`: when a run may be recorded, and recording it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.files.storage import cache_home, digest_of
from pytest_vlmcomp.gate.folder import RECORD, BaselineFiles, load_files, modes_in
from pytest_vlmcomp.gate.judging import judge
from pytest_vlmcomp.gate.pairing import in_common
from pytest_vlmcomp.gate.record import Record, record_of, recorded_subset, subsets_in
from pytest_vlmcomp.gate.record_file import read_record, write_record
from pytest_vlmcomp.gate.scope import judge_absent
from pytest_vlmcomp.gate.verdict import Judgement, Verdict, failure
from pytest_vlmcomp.models.spec import same_weights, weight_facts
from pytest_vlmcomp.results.metrics import metrics_of
from pytest_vlmcomp.results.run import Gating, ModeRun, Run
from pytest_vlmcomp.wording import counted, some

_ACCEPT = "If this model is to be the baseline all the same, add --vlm-accept."


def check_one_model_per_record(models: Iterable[tuple[str, str]], gating: Gating) -> None:
    """Takes each model's name and the default name of its baseline."""
    owners: dict[str, str] = {}
    for model, default_name in models if gating.update else ():
        name = gating.baseline or default_name
        if owners.setdefault(name, model) != model:
            raise UsageError(
                f"{owners[name]} and {model} would both be recorded as the baseline {name!r}. "
                "Record one model at a time, or give each its own baseline."
            )


def update_records(run: Run, gating: Gating) -> tuple[Judgement, ...]:
    """Writes the record of every model and mode, or of none."""
    check_one_model_per_record(((part.model, part.baseline_name) for part in run.runs), gating)
    loaded = [(part, load_files(part.baseline_name, part.mode.name, gating)) for part in run.runs]
    checked = [_check(run, part, files, gating) for part, files in loaded]
    is_refused = any(objection for _, objection in checked)
    made = [(run.started or "")[:10], f"commit {run.commit[:7]}" if run.commit else ""]
    judgements = []
    for (part, files), (verdicts, objection) in zip(loaded, checked, strict=True):
        judgement = Judgement(part.model, part.mode.name, files.name, tuple(verdicts))
        if is_refused:
            why = objection or "another model or mode of this run could not be recorded."
            text = f"{files.record_path} was not written, because {why}"
            judgements.append(judgement.with_verdict(failure("baseline", "not recorded", text)))
            continue
        _save(record_of(part, ", ".join(filter(None, made))), files.record_path)
        text = f"Recorded {files.record_path}."
        judgement = replace(judgement, notes=(text,), warnings=tuple(_near_chance(part)))
        verdict = Verdict("baseline", "passed", "recorded", f"baseline: {text}")
        judgements.append(judgement.with_verdict(verdict))
    return tuple(judgements)


def _check(
    run: Run, mode_run: ModeRun, files: BaselineFiles, gating: Gating
) -> tuple[list[Verdict], str | None]:
    """The verdicts to show, and the reason not to record the run, if there is one."""
    thresholds = files.baseline.model_copy(update={"max_drop": {}, "no_worse_than": {}})
    verdicts = judge(mode_run, thresholds, {})
    verdicts += judge_absent(run, mode_run, thresholds, {}, gating.strict)[0]
    if objection := _why_unfit_to_record(run, mode_run, files) or _first_failure(verdicts):
        return verdicts, objection
    if gating.accept:
        return verdicts, None
    changes, objection = _against_old_record(mode_run, files, gating)
    return [*verdicts, *changes], objection and f"{objection} {_ACCEPT}"


def _against_old_record(
    run: ModeRun, files: BaselineFiles, gating: Gating
) -> tuple[list[Verdict], str | None]:
    """Other weights must pass on the rows in common, or a bad candidate would become the base."""
    facts, common = run.model_facts, in_common(files.record, run, same_method=True)
    compared = {(section.benchmark, section.subset) for section in common.sections}
    replaced = {
        (section.benchmark, section.subset): old.model_facts
        for section in run.sections
        if (old := recorded_subset(files.record, section))
    }
    for key, old_facts in replaced.items():
        if key not in compared and not same_weights(old_facts, facts):
            return [], f"no row of {'/'.join(key)} can be compared, and the weights may differ."
    if not replaced:  # The run adds to the baseline, which must stay that of one model.
        modes = modes_in(files.record_path.parent, [RECORD])
        records = (load_files(files.name, mode, gating).record for mode in modes)
        kept = (subset for record in records for subset in subsets_in(record))
        if any(weight_facts(each.model_facts) != weight_facts(facts) for each in kept):
            return [], "the baseline is of other weights, and no row can be compared."
    limits = files.baseline.model_copy(update={"thresholds": {}})
    changes = judge(common, limits, files.record, is_common=True)
    if all(_is_one_model(old_facts, facts) for old_facts in replaced.values()):
        changes = [verdict for verdict in changes if verdict.reason != "undecided"]
    return changes, _first_failure(changes)


def _is_one_model(old: Mapping[str, str], new: Mapping[str, str]) -> bool:
    """True if only the device or library versions differ. Such a change needs no proof."""
    settings = "dtype", "processor_options"
    return same_weights(old, new) and all(old.get(name) == new.get(name) for name in settings)


def _why_unfit_to_record(run: Run, mode_run: ModeRun, files: BaselineFiles) -> str | None:
    if run.stopped:
        return f"the run ended early ({run.stopped})."
    if run.failed_items:
        return f"{counted(run.failed_items, 'test')} failed."
    if lacking := mode_run.rows_without_scores:
        how = "To record only some subsets, choose them with --vlm-benchmark."
        return f"the run has no score for {counted(lacking, 'row')}. {how}"
    if not any(section.outcomes for section in mode_run.sections):
        return "nothing was scored."
    for section in mode_run.sections:
        old = recorded_subset(files.record, section)
        if old and section.limit and section.limit < min(len(old.ids), old.limit or len(old.ids)):
            return (
                f"the limit of {section.limit} is smaller than its {len(old.ids):,} rows of "
                f"{section.benchmark}/{section.subset}. To shrink the record, delete it first."
            )
    for name, cause in mode_run.unavailable.items():
        benchmark, _, subset = name.partition("/")
        if benchmark in files.record and subset in files.record[benchmark].subsets:
            how = "To record the rest, choose it with --vlm-benchmark."
            return f"it has {name}, whose data is missing. {how}\n{cause}"
    return None


def _first_failure(verdicts: Iterable[Verdict]) -> str | None:
    failed = [verdict for verdict in verdicts if verdict.status == "failed"]
    return f"{failed[0].name} did not pass ({failed[0].reason})." if failed else None


def _save(new: Record, path: Path) -> None:
    """Keeps what the run did not cover, except subsets that their benchmark no longer has."""
    # The lock file lives with the caches, so that it is never committed with a baseline.
    lock = cache_home() / "locks" / f"record-{digest_of(str(path.resolve()))[:32]}.lock"
    try:
        with FileLock(lock):
            record = dict(read_record(path) or {})
            for name, benchmark in new.items():
                before = record[name].subsets if name in record else {}
                kept = {key: s for key, s in before.items() if key in benchmark.subset_names}
                # An equal subset keeps its date, so that the file does not change.
                changed = {key: s for key, s in benchmark.subsets.items() if s != kept.get(key)}
                record[name] = replace(benchmark, subsets=kept | changed)
            write_record(record, path)
    except OSError as error:
        raise VlmcompError(f"Could not lock {path} with {lock}: {error}") from error


def _near_chance(mode_run: ModeRun) -> Iterator[str]:
    metrics = metrics_of(mode_run)
    with_total = {metric.name.partition("/")[0] for metric in metrics if metric.is_total}
    weak = [
        f"{metric.name} ({metric.accuracy:.1f}%, chance {metric.chance:.1f}%)"
        for metric in metrics
        if metric.interval[0] <= metric.chance
        and (metric.is_total or metric.name.partition("/")[0] not in with_total)
    ]
    if weak:
        yield f"Not clearly above chance, so a broken model could score as well: {some(weak, 3)}."
