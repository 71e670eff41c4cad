"""The gate: finds each model's baseline, judges a run by it, and records on request."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.gate.baseline import (
    Baseline,
    KnownMetrics,
    check_names,
    names_in,
    read_baseline,
)
from pytest_vlmcomp.gate.checks import GUARDS_NOTHING, judge_metric
from pytest_vlmcomp.gate.differences import model_notes
from pytest_vlmcomp.gate.evidence import POOL, gather
from pytest_vlmcomp.gate.record import (
    Record,
    accuracies_in,
    record_of,
    recorded_subset,
    without_margins,
)
from pytest_vlmcomp.gate.record_file import read_record
from pytest_vlmcomp.gate.scope import MISSING, gated_names, is_due, is_left_out, judge_absent
from pytest_vlmcomp.gate.significance import FALSE_ALARM_RATE, levels
from pytest_vlmcomp.gate.updating import (
    chance_warnings,
    lowering_warnings,
    obstacle,
    proof_notes,
    save,
)
from pytest_vlmcomp.gate.verdict import Judgement, Verdict
from pytest_vlmcomp.results.run import Gating, Mode, ModeRun, Run
from pytest_vlmcomp.wording import seen_from, some

_HOW_TO_RECORD = "Record this run with --vlm-update-baseline, and commit the file."


@dataclass(frozen=True, slots=True)
class GateOptions:
    baseline_dir: Path
    baseline: str | None = None
    """A name to use in place of each model's own."""
    strict: bool = False
    update: bool = False
    no_worse_than: float | None = None
    """Points, for every benchmark's total. It wins over the baseline file."""

    def as_seen_from(self, here: Path) -> Gating:
        folder = seen_from(here, self.baseline_dir).as_posix()
        return Gating(folder, self.baseline, self.strict, self.no_worse_than)


@dataclass(frozen=True, slots=True)
class _Files:
    name: str
    yaml_path: Path
    record_path: Path
    baseline: Baseline | None
    record: Record | None

    @property
    def gated(self) -> list[str]:
        return gated_names(self.baseline or Baseline(), self.record or {})


def check_baseline(
    baseline_name: str, mode: Mode, options: GateOptions, known_metrics: KnownMetrics
) -> frozenset[str]:
    """Refuse a bad baseline before any scoring. Returns the names that it gates."""
    files = _load(baseline_name, mode.name, options)
    known = dict.fromkeys(files.record or {}) | dict(known_metrics)
    check_names(files.baseline or Baseline(), files.yaml_path, known)
    return frozenset(files.gated)


def gated_benchmarks(baseline_name: str, options: GateOptions) -> set[str]:
    """Every benchmark that the baseline mentions, in any mode."""
    found: set[str] = set()
    for mode in _modes_in(_folder(baseline_name, options)):
        # A damaged file stops only the runs of its own mode, in `check_baseline`.
        with suppress(UsageError):
            files = _load(baseline_name, mode, options)
            found.update(files.gated, (name for _, name in names_in(files.baseline or Baseline())))
    return {name.partition("/")[0] for name in found}


def check_one_model_per_record(models: Iterable[tuple[str, str]], options: GateOptions) -> None:
    """Takes each model's name and the default name of its baseline."""
    owners: dict[str, str] = {}
    for model, default_name in models if options.update else ():
        name = options.baseline or default_name
        if name in owners:
            raise UsageError(
                f"{owners[name]} and {model} would both be recorded as the baseline {name!r}. "
                "Record one model at a time, or give each its own baseline."
            )
        owners[name] = model


def gate_run(run: Run, options: GateOptions) -> tuple[Judgement, ...]:
    if run.shard:
        return tuple(
            Judgement(part.model, part.mode.name, options.baseline or part.baseline_name, ())
            for part in run.runs
        )
    loaded = [(part, _load(part.baseline_name, part.mode.name, options)) for part in run.runs]
    if options.update:
        return _update(run, loaded, options)
    judgements = []
    for part, files in loaded:
        judgement = _judge(run, part, files, options)
        lost = {verdict.name: verdict for verdict in _lost_with_a_mode(run, part, files, options)}
        verdicts = lost | {verdict.name: verdict for verdict in judgement.verdicts}
        judgements.append(replace(judgement, verdicts=tuple(verdicts.values())))
    return tuple(judgements)


def judge_mode(
    run: Run,
    mode_run: ModeRun,
    name: str,
    baseline: Baseline,
    record: Record | None,
    strict: bool,
    no_worse_than: float | None = None,
) -> Judgement:
    """Without a record, only metrics with a threshold, a proof to give or a fault get verdicts."""
    known = without_margins(record or {}) if run.format == 1 else record or {}
    gathered = {e.measured.name: e for e in gather(mode_run, baseline, known, no_worse_than)}
    tested = [e.measured for e in gathered.values() if e.pairs and e.measured.measure is not POOL]
    shares = levels({measured.name: measured.is_total for measured in tested})
    verdicts = [
        judge_metric(evidence, baseline, shares.get(key, FALSE_ALARM_RATE), strict)
        for key, evidence in gathered.items()
        if record is not None
        or evidence.threshold is not None
        or evidence.no_worse_than is not None
        or evidence.unscored
        or evidence.differences
        or (strict and evidence.missing)
    ]
    present = {*gathered, *(section.benchmark for section in mode_run.sections)}
    absent = [key for key in gated_names(baseline, known) if key not in present]
    due = [key for key in absent if is_due(key, run, mode_run, known)]
    # A limit on a drop asks nothing of a metric until it is recorded.
    needed = accuracies_in(known) | baseline.thresholds | baseline.no_worse_than
    missing = [key for key in due if strict or key in needed]
    verdicts += judge_absent(missing, run, mode_run, baseline, known, strict)
    notes = [f"Source of the thresholds: {baseline.source}"] if baseline.source else []
    notes += model_notes(mode_run, known)
    if left_out := [key for key in absent if key not in due]:
        notes.append(f"Left out of this run, so not gated: {some(left_out)}.")
    if gains := [verdict.name for verdict in verdicts if _is_clear_gain(verdict, baseline)]:
        notes.append(
            f"Clearly better than the record: {some(gains, 3)}. "
            "Keep the gain with --vlm-update-baseline."
        )
    warnings = list(_guards_nothing(verdicts))
    unmet = {verdict.name for verdict in verdicts if verdict.status != "passed"}
    unrecorded = (key for key in gathered if not gathered[key].pairs and key not in unmet)
    if verdicts and (unchecked := list(filter(baseline.limits_drop_of, unrecorded))):
        text = (
            f"Only thresholds apply to {some(unchecked)}: max_drop and tolerance need a record.\n"
            + _HOW_TO_RECORD
        )
        if strict:
            verdicts.append(not_gated("not recorded", text, strict))
        else:
            warnings.append(text)
    subsets = filter(None, (recorded_subset(known, section) for section in mode_run.sections))
    made = dict.fromkeys(", ".join(filter(None, (s.model, s.made))) for s in subsets)
    return Judgement(
        mode_run.model,
        mode_run.mode.name,
        name,
        tuple(verdicts),
        tuple(notes),
        tuple(warnings),
        record_made="; ".join(made) or None,
    )


def not_gated(reason: str, text: str, strict: bool) -> Verdict:
    if strict:
        message = f"baseline: {text}\n--vlm-strict makes that a failure."
        return Verdict("baseline", "failed", reason, message)
    return Verdict("baseline", "skipped", reason, f"baseline: {text}")


def _is_clear_gain(verdict: Verdict, baseline: Baseline) -> bool:
    change = verdict.change
    return (
        verdict.status == "passed"
        and change is not None
        and change.interval[0] > 0
        and change.new - change.old > baseline.tolerance_of(verdict.name)
    )


def _guards_nothing(verdicts: Sequence[Verdict]) -> Iterator[str]:
    if unguarded := [verdict.name for verdict in verdicts if verdict.reason == GUARDS_NOTHING]:
        yield (
            f"The baseline guards nothing in {some(unguarded, 3)}: it would pass with every "
            "row wrong. Use more rows that the model gets right, or a threshold or max_drop."
        )


def _lost_with_a_mode(
    run: Run, mode_run: ModeRun, files: _Files, options: GateOptions
) -> Iterator[Verdict]:
    """Benchmarks have their own demonstrations, so one that is lost can take its mode along."""
    shots, variant = mode_run.mode.shots, mode_run.mode.name.partition("+")[2]
    alike = [p for p in run.runs if (p.model, p.mode.shots) == (mode_run.model, shots)]
    offered = {benchmark for part in alike for benchmark in part.subset_names}
    for mode in _modes_in(files.yaml_path.parent):
        is_alike = mode.startswith(f"{shots}-shot-") and mode.partition("+")[2] == variant
        if is_alike and all(part.mode.name != mode for part in alike):
            for name in _load(files.name, mode, options).gated:
                benchmark = name.partition("/")[0]
                if benchmark not in offered and not is_left_out(benchmark, run):
                    message = f"{name}: the baseline of {mode} {MISSING}"
                    yield Verdict(name, "failed", "missing", message)


def _judge(run: Run, mode_run: ModeRun, files: _Files, options: GateOptions) -> Judgement:
    baseline, strict = files.baseline or Baseline(), options.strict
    judgement = judge_mode(
        run, mode_run, files.name, baseline, files.record, strict, options.no_worse_than
    )
    if files.baseline is None and files.record is None:
        text = f"there is neither {files.yaml_path} nor {files.record_path.name}."
        return judgement.with_verdict(not_gated("no baseline", f"{text} {_HOW_TO_RECORD}", strict))
    if not judgement.verdicts:
        text = f"{files.name} has no threshold or record for any metric of this run."
        return judgement.with_verdict(
            not_gated("nothing gated", f"{text} {_HOW_TO_RECORD}", strict)
        )
    return judgement


def _update(
    run: Run, loaded: list[tuple[ModeRun, _Files]], options: GateOptions
) -> tuple[Judgement, ...]:
    for mode in {part.mode.name for part in run.runs}:
        models = [(part.model, part.baseline_name) for part in run.runs if part.mode.name == mode]
        check_one_model_per_record(models, options)
    judgements = [
        judge_mode(run, part, files.name, _thresholds_of(files), None, options.strict)
        for part, files in loaded
    ]
    obstacles = [
        obstacle(run, part, files.record or {}, files.record_path) or _objection(judgement)
        for (part, files), judgement in zip(loaded, judgements, strict=True)
    ]
    results = []
    for (part, files), judgement, own in zip(loaded, judgements, obstacles, strict=True):
        if any(obstacles):
            reason, text = own or ("not recorded", "another model or mode of this run failed.")
            message = f"baseline: {files.record_path} was not written, because {text}"
            verdict = Verdict("baseline", "failed", reason, message)
        else:
            record = record_of(part, run)
            save(record, files.record_path)
            text = f"Recorded {files.record_path}."
            verdict = Verdict("baseline", "passed", "recorded", f"baseline: {text}")
            notes = (*judgement.notes, text, *proof_notes(part, record))
            warnings = (*lowering_warnings(part, files.record or {}), *chance_warnings(part))
            judgement = replace(judgement, notes=notes, warnings=warnings)
        results.append(judgement.with_verdict(verdict))
    return tuple(results)


def _thresholds_of(files: _Files) -> Baseline:
    """An update is not judged by the record that it replaces."""
    no_limits: dict[str, object] = {"tolerance": {}, "max_drop": {}, "no_worse_than": {}}
    return (files.baseline or Baseline()).model_copy(update=no_limits)


def _objection(judgement: Judgement) -> tuple[str, str] | None:
    for verdict in judgement.verdicts:
        if verdict.status == "failed" or verdict.reason == "partial":
            return "not recorded", f"{verdict.name} did not pass ({verdict.reason})."
    return None


def _folder(default_name: str, options: GateOptions) -> Path:
    name = default_name if options.baseline is None else options.baseline
    baseline_dir = seen_from(Path.cwd(), options.baseline_dir)  # Every message shows this path.
    if name in ("", "..") or Path(name).name != name:
        raise UsageError(
            f"{name!r} cannot name a baseline. --vlm-baseline takes the name of one folder in "
            f"{baseline_dir}, and --vlm-baseline-dir changes where those are."
        )
    return baseline_dir / name


def _modes_in(folder: Path) -> list[str]:
    suffixes = ".yaml", ".record.json"
    return sorted({p.name.removesuffix(s) for s in suffixes for p in folder.glob(f"[0-9]*{s}")})


def _load(default_name: str, mode: str, options: GateOptions) -> _Files:
    folder = _folder(default_name, options)
    yaml_path, record_path = folder / f"{mode}.yaml", folder / f"{mode}.record.json"
    try:
        baseline, record = read_baseline(yaml_path), read_record(record_path)
        if options.baseline and not options.update and baseline is None and record is None:
            raise _no_such_baseline(folder, mode)
    except OSError as error:
        raise UsageError(f"Cannot read the baseline {folder}: {error.strerror}.") from error
    return _Files(folder.name, yaml_path, record_path, baseline, record)


def _no_such_baseline(folder: Path, mode: str) -> UsageError:
    others = [path.name for path in folder.parent.glob("*") if path.is_dir()]
    if others and not folder.is_dir():
        return UsageError(f"{folder.parent}: {unknown_name('baseline', folder.name, others)}")
    return UsageError(
        f"The baseline {folder} has neither {mode}.yaml nor {mode}.record.json. "
        "Record it with --vlm-update-baseline."
    )
