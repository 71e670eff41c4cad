"""The gate: judges each model and mode of a run by its baseline, or by another model."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.folder import RECORD, BaselineFiles, load_files, modes_in
from pytest_vlmcomp.gate.judging import judge
from pytest_vlmcomp.gate.record import Record, RecordedSubset, record_of, recorded_subset
from pytest_vlmcomp.gate.scope import gated_names, is_left_out, judge_absent
from pytest_vlmcomp.gate.updating import update_records
from pytest_vlmcomp.gate.verdict import Judgement, Status, Verdict, failure
from pytest_vlmcomp.results.run import Gating, ModeRun, Run, parts_of_mode
from pytest_vlmcomp.wording import counted, some

_HOW_TO_RECORD = "Record the model that you trust with --vlm-update-baseline, and commit the file."


def gate_run(run: Run, gating: Gating) -> tuple[Judgement, ...]:
    """A judgement for each model and mode, except the one that the others are judged by."""
    if run.shard or gating.is_off:
        return ()
    if gating.update:
        return update_records(run, gating)
    judgements = []
    for part in run.runs:
        if part.model == gating.against:
            continue
        files = load_files(part.baseline_name, part.mode.name, gating)
        if gating.against is None:
            judgements.append(_by_record(run, part, files, gating))
            continue
        base = next((p for p in run.runs if (p.model, p.mode) == (gating.against, part.mode)), None)
        judgements.append(judge_by_run(run, part, base, files.baseline, gating.strict))
    return tuple(judgements)


def judge_by_run(
    run: Run, candidate: ModeRun, base: ModeRun | None, baseline: Baseline, strict: bool
) -> Judgement:
    """`base` is None if the base model has no results in the candidate's mode."""
    if base is None:
        text = (
            f"the base has no run to set beside {candidate.model} {candidate.mode.name}. Modes are "
            "compared with `vlmcomp table`, and `vlmcomp compare` picks a model with --base-model."
        )
        verdict = failure("baseline", "not comparable", text, "no base")
        return Judgement(candidate.model, candidate.mode.name, "base", (verdict,))
    if lacking := base.rows_without_scores:
        text = f"the base, {base.model}, has no score for {counted(lacking, 'row')}."
        verdict = failure("baseline", "incomplete", text)
        return Judgement(candidate.model, candidate.mode.name, base.model, (verdict,))
    record = record_of(base)
    judgement = _judgement(run, candidate, base.model, baseline, record, strict)
    return _with_gaps(judgement, candidate, record, strict)


def _by_record(run: Run, mode_run: ModeRun, files: BaselineFiles, gating: Gating) -> Judgement:
    # In CI, a misspelt name in a project that gates must not pass for lack of a baseline.
    is_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    must_gate = gating.strict or (is_ci and any(Path(gating.baseline_dir).glob(f"*/*{RECORD}")))
    # A model that has a baseline may skip data that the baseline does not gate, even in CI.
    strict = gating.strict if files.exists else must_gate
    judgement = _judgement(run, mode_run, files.name, files.baseline, files.record, strict)
    if files.exists:
        judgement = _with_gaps(judgement, mode_run, files.record, must_gate)
    else:
        text = f"there is neither {files.yaml_path} nor {files.record_path.name}."
        judgement = judgement.with_verdict(_no_baseline(text, must_gate))
    not_run = _modes_not_run(run, mode_run, files, gating)
    return replace(judgement, verdicts=(*not_run, *judgement.verdicts))


def _judgement(
    run: Run, mode_run: ModeRun, name: str, baseline: Baseline, record: Record, strict: bool
) -> Judgement:
    absent, left_out = judge_absent(run, mode_run, baseline, record, strict)
    subsets = list(filter(None, (recorded_subset(record, s) for s in mode_run.sections)))
    notes = [f"Source of the thresholds: {baseline.source}"] if baseline.source else []
    if mode_run.model_facts:  # A run that scored nothing never looked at its model.
        notes += filter(None, (_model_changes(subset, mode_run) for subset in subsets))
    if left_out:
        notes.append(f"Left out of this run, so not gated: {some(left_out, 3)}.")
    made = dict.fromkeys(", ".join(filter(None, (each.model, each.made))) for each in subsets)
    return Judgement(
        mode_run.model,
        mode_run.mode.name,
        name,
        (*judge(mode_run, baseline, record), *absent),
        tuple(dict.fromkeys(notes)),
        record_made="; ".join(made) or None,
        base_spec=next((each.spec for each in subsets if each.spec), None),
    )


def _with_gaps(judgement: Judgement, run: ModeRun, record: Record, must_gate: bool) -> Judgement:
    """Adds a verdict if the baseline gates none of what ran, or only some of it."""
    judged = {verdict.name for verdict in judgement.verdicts}
    if not judged:
        text = f"{judgement.baseline} gates nothing that this run scored. {_HOW_TO_RECORD}"
        verdict = failure("baseline", "incomplete", f"{text} Or add --vlm-no-gate.")
        return judgement.with_verdict(verdict)
    unrecorded = [
        f"{section.benchmark}/{section.subset}"
        for section in run.sections
        if not recorded_subset(record, section)
        and judged.isdisjoint(f"{section.benchmark}/{m.name}" for m in section.measures)
    ]
    if record and unrecorded:
        text = f"{judgement.baseline} has no record of {some(unrecorded, 3)}."
        return judgement.with_verdict(_no_baseline(text, must_gate))
    return judgement


def _no_baseline(text: str, fails: bool) -> Verdict:
    text = f"{text} {_HOW_TO_RECORD}"
    if fails:
        why = "That fails under --vlm-strict, and in CI once a project has a record."
        text += f"\n{why} To only score, add --vlm-no-gate."
    status: Status = "failed" if fails else "skipped"
    return Verdict("baseline", status, "no baseline", f"baseline: {text}", cause="no baseline")


def _model_changes(recorded: RecordedSubset, run: ModeRun) -> str:
    """A note on how the models differ. That is what is being judged, so it fails nothing."""
    old, new = ({"model": each.model, **each.model_facts} for each in (recorded, run))
    # A checkpoint that borrows the processor beside the base's weights has not changed it.
    if "processor" not in old and new.get("processor") == old.get("weights"):
        new.pop("processor", None)
    changes = [
        f"{key} {old.get(key, 'none')} -> {new.get(key, 'none')}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]
    # Digests and commits are shortened as git shortens them.
    text = re.sub(r"\b([0-9a-f]{12})[0-9a-f]{28,}\b", r"\1", "; ".join(changes))
    return f"Changed from the base: {text}." if text else ""


def _modes_not_run(
    run: Run, mode_run: ModeRun, files: BaselineFiles, gating: Gating
) -> Iterator[Verdict]:
    """Failures for what is gated in the model's other modes, unless an option left those out."""
    ran = [part.mode.name for part in run.runs if part.model == mode_run.model]
    folder = files.yaml_path.parent
    for mode in modes_in(folder) if mode_run.mode.name == ran[0] else ():
        parts = parts_of_mode(mode)
        differing = {p for p in parts if all(parts[p] != parts_of_mode(name)[p] for name in ran)}
        # Thresholds alone do not say how many shots to run, so they are due only at the run's.
        is_due = "shots" not in differing or mode in modes_in(folder, [RECORD])
        if mode in ran or not is_due or not differing <= set(gating.defaulted):
            continue
        other = load_files(files.name, mode, gating)
        for name in gated_names(other.baseline, other.record):
            if not is_left_out(name.partition("/")[0], run) and not is_left_out(name, run):
                text = (
                    f"the baseline gates it in the mode {mode}, which this run does not have.\n"
                    "Give the options that it was recorded with, or delete that mode's files."
                )
                yield failure(name, "incomplete", text, "mode not run")
