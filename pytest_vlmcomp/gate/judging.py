"""The gate: finds each model's baseline, judges a run by it, and records on request."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.gate.absent import judge_other_mode
from pytest_vlmcomp.gate.assessing import assess, not_gated, with_verdict
from pytest_vlmcomp.gate.baseline import Baseline, KnownMetrics, check_names, read_baseline
from pytest_vlmcomp.gate.record import Record, accuracies_in
from pytest_vlmcomp.gate.record_file import read_record
from pytest_vlmcomp.gate.updating import chance_warnings, lowering_warnings, obstacle, save
from pytest_vlmcomp.gate.verdict import Judgement, Verdict
from pytest_vlmcomp.results.run import Gating, Mode, ModeRun, Run
from pytest_vlmcomp.wording import seen_from


@dataclass(frozen=True, slots=True)
class GateOptions:
    baseline_dir: Path
    baseline: str | None = None
    """A name to use in place of each model's own."""
    strict: bool = False
    update: bool = False

    def as_seen_from(self, here: Path) -> Gating:
        return Gating(seen_from(here, self.baseline_dir).as_posix(), self.baseline, self.strict)


@dataclass(frozen=True, slots=True)
class _Files:
    name: str
    yaml_path: Path
    record_path: Path
    baseline: Baseline | None
    record: Record | None

    @property
    def gated(self) -> list[str]:
        return list(accuracies_in(self.record or {}) | (self.baseline or Baseline()).thresholds)


def check_baseline(
    baseline_name: str, mode: Mode, options: GateOptions, known_metrics: KnownMetrics
) -> frozenset[str]:
    """Refuse a bad baseline before any scoring. Returns the metrics that it gates."""
    files = _load(baseline_name, mode, options)
    check_names(files.baseline or Baseline(), files.yaml_path, known_metrics)
    return frozenset(files.gated)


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
    loaded = [(part, _load(part.baseline_name, part.mode, options)) for part in run.runs]
    if options.update:
        return _update(run, loaded, options)
    judgements = []
    for part, files in loaded:
        judgement = _judge(run, part, files, options.strict)
        lost = {verdict.name: verdict for verdict in _lost_with_a_mode(run, part, files, options)}
        verdicts = lost | {verdict.name: verdict for verdict in judgement.verdicts}
        judgements.append(replace(judgement, verdicts=tuple(verdicts.values())))
    return tuple(judgements)


def _lost_with_a_mode(
    run: Run, mode_run: ModeRun, files: _Files, options: GateOptions
) -> Iterator[Verdict]:
    prefix = f"{mode_run.mode.shots}-shot-"
    sets = {
        path.name.removeprefix(prefix).removesuffix(suffix)
        for suffix in (".yaml", ".record.json")
        for path in files.yaml_path.parent.glob(f"{prefix}*{suffix}")
    }
    ran = {part.mode.name for part in run.runs if part.model == mode_run.model}
    for mode in (Mode(mode_run.mode.shots, demos) for demos in sorted(sets)):
        if mode.name not in ran:
            gated = _load(files.name, mode, options).gated
            yield from judge_other_mode(run, mode_run, mode.name, gated)


def _judge(run: Run, mode_run: ModeRun, files: _Files, strict: bool) -> Judgement:
    baseline = files.baseline or Baseline()
    judgement = assess(run, mode_run, files.name, baseline, files.record, strict)
    how = "Record this run with --vlm-update-baseline, and commit the file."
    if files.baseline is None and files.record is None:
        text = f"there is neither {files.yaml_path} nor {files.record_path.name}. {how}"
        return with_verdict(judgement, not_gated("no baseline", text, strict))
    if not judgement.verdicts:
        text = f"{files.name} has no threshold or record for any metric of this run. {how}"
        return with_verdict(judgement, not_gated("nothing gated", text, strict))
    if files.record is None and (baseline.max_drop or baseline.tolerance):
        text = f"Only thresholds apply until {files.record_path} exists. {how}"
        return replace(judgement, warnings=(*judgement.warnings, text))
    reasons = [verdict.reason for verdict in judgement.verdicts]
    if files.record is not None and any(r.startswith(("not recorded", "other ")) for r in reasons):
        note = "To judge later runs by this one, record it with --vlm-update-baseline."
        return replace(judgement, notes=(*judgement.notes, note))
    return judgement


def _update(
    run: Run, loaded: list[tuple[ModeRun, _Files]], options: GateOptions
) -> tuple[Judgement, ...]:
    for mode in {part.mode.name for part in run.runs}:
        models = [(part.model, part.baseline_name) for part in run.runs if part.mode.name == mode]
        check_one_model_per_record(models, options)
    judgements = [
        assess(run, part, files.name, files.baseline or Baseline(), None, options.strict)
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
            save(part, files.record_path)
            text = f"Recorded {files.record_path}."
            verdict = Verdict("baseline", "passed", "recorded", f"baseline: {text}")
            notes = (*judgement.notes, text)
            warnings = (*lowering_warnings(part, files.record or {}), *chance_warnings(part))
            judgement = replace(judgement, notes=notes, warnings=warnings)
        results.append(with_verdict(judgement, verdict))
    return tuple(results)


def _objection(judgement: Judgement) -> tuple[str, str] | None:
    for verdict in judgement.verdicts:
        if verdict.status == "failed" or verdict.reason == "partial":
            return "not recorded", f"{verdict.name} did not pass ({verdict.reason})."
    return None


def _load(default_name: str, mode: Mode, options: GateOptions) -> _Files:
    name = default_name if options.baseline is None else options.baseline
    baseline_dir = seen_from(Path.cwd(), options.baseline_dir)  # Every message shows this path.
    if name in ("", "..") or Path(name).name != name:
        raise UsageError(
            f"{name!r} cannot name a baseline. --vlm-baseline takes the name of one folder in "
            f"{baseline_dir}, and --vlm-baseline-dir changes where those are."
        )
    folder = baseline_dir / name
    yaml_path, record_path = folder / f"{mode.name}.yaml", folder / f"{mode.name}.record.json"
    try:
        baseline, record = read_baseline(yaml_path), read_record(record_path)
        if options.baseline and not options.update and baseline is None and record is None:
            raise _no_such_baseline(folder, mode)
    except OSError as error:
        raise UsageError(f"Cannot read the baseline {folder}: {error.strerror}.") from error
    return _Files(name, yaml_path, record_path, baseline, record)


def _no_such_baseline(folder: Path, mode: Mode) -> UsageError:
    others = [path.name for path in folder.parent.glob("*") if path.is_dir()]
    if others and not folder.is_dir():
        return UsageError(f"{folder.parent}: {unknown_name('baseline', folder.name, others)}")
    return UsageError(
        f"The baseline {folder} has neither {mode.name}.yaml nor {mode.name}.record.json. "
        "Record it with --vlm-update-baseline."
    )
