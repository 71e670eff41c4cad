"""The gate: judges each model and mode of a run by its baseline, or by another model."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.folder import RECORD, BaselineFiles, load_files, modes_in
from pytest_vlmcomp.gate.judging import judge
from pytest_vlmcomp.gate.record import Record, record_of, recorded_subset
from pytest_vlmcomp.gate.scope import is_left_out, judge_absent
from pytest_vlmcomp.gate.updating import update_records
from pytest_vlmcomp.gate.verdict import Judgement, Verdict, failure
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
        bases = [p for p in run.runs if (p.model, p.mode) == (gating.against, part.mode)]
        judgements.append(judge_by_run(run, part, bases, files.baseline, gating.strict))
    return tuple(judgements)


def judge_by_run(
    run: Run, candidate: ModeRun, bases: list[ModeRun], baseline: Baseline, strict: bool
) -> Judgement:
    """`bases` holds the base's results in the candidate's mode, if it has any."""
    if not bases:
        text = (
            f"the base has no run to set beside {candidate.model} {candidate.mode.name}. Modes are "
            "compared with `vlmcomp table`, and `vlmcomp compare` picks a model with --base-model."
        )
        verdict = failure("baseline", "not comparable", text)
        return Judgement(candidate.model, candidate.mode.name, "base", (verdict,))
    (base,) = bases
    if lacking := base.rows_without_scores:
        text = f"the base, {base.model}, has no score for {counted(lacking, 'row')}."
        verdict = failure("baseline", "incomplete", text)
        return Judgement(candidate.model, candidate.mode.name, base.model, (verdict,))
    return _judgement(run, candidate, base.model, baseline, record_of(base), strict)


def _by_record(run: Run, mode_run: ModeRun, files: BaselineFiles, gating: Gating) -> Judgement:
    # In CI, a misspelt name in a project that gates must not pass for lack of a baseline.
    is_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    must_gate = gating.strict or (is_ci and any(Path(gating.baseline_dir).glob(f"*/*{RECORD}")))
    strict = gating.strict or (must_gate and not files.exists)
    judgement = _judgement(
        run, mode_run, files.name, files.baseline, files.record, strict, must_gate, files.exists
    )
    if not files.exists:
        text = f"there is neither {files.yaml_path} nor {files.record_path.name}."
        judgement = judgement.with_verdict(_no_baseline(f"{text} {_HOW_TO_RECORD}", must_gate))
    return replace(
        judgement, verdicts=(*_modes_not_run(run, mode_run, files, gating), *judgement.verdicts)
    )


def _judgement(
    run: Run,
    mode_run: ModeRun,
    name: str,
    baseline: Baseline,
    record: Record,
    strict: bool,
    must_gate: bool = False,
    has_baseline: bool = True,
) -> Judgement:
    absent, left_out = judge_absent(run, mode_run, baseline, record, strict)
    verdicts = [*judge(mode_run, baseline, record), *absent]
    judged = {verdict.name for verdict in verdicts}
    unrecorded = [
        f"{section.benchmark}/{section.subset}"
        for section in mode_run.sections
        if not recorded_subset(record, section)
        and judged.isdisjoint(f"{section.benchmark}/{m.name}" for m in section.measures)
    ]
    if has_baseline and not verdicts:
        text = f"{name} gates nothing that this run scored. {_HOW_TO_RECORD}"
        verdicts.append(failure("baseline", "incomplete", f"{text} Or add --vlm-no-gate."))
    elif record and unrecorded:
        text = f"{name} has no record of {some(unrecorded, 3)}. {_HOW_TO_RECORD}"
        verdicts.append(_no_baseline(text, strict or must_gate))
    notes = [f"Source of the thresholds: {baseline.source}"] if baseline.source else []
    notes += _model_changes(mode_run, record)
    if left_out:
        notes.append(f"Left out of this run, so not gated: {some(left_out, 3)}.")
    subsets = list(filter(None, (recorded_subset(record, s) for s in mode_run.sections)))
    made = dict.fromkeys(", ".join(filter(None, (each.model, each.made))) for each in subsets)
    return Judgement(
        mode_run.model,
        mode_run.mode.name,
        name,
        tuple(verdicts),
        tuple(dict.fromkeys(notes)),
        record_made="; ".join(made) or None,
        base_spec=next((each.spec for each in subsets if each.spec), None),
    )


def _no_baseline(text: str, fails: bool) -> Verdict:
    if fails:
        why = "That fails under --vlm-strict, and in CI once a project has a record."
        return failure(
            "baseline", "no baseline", f"{text}\n{why} To only score, add --vlm-no-gate."
        )
    return Verdict("baseline", "skipped", "no baseline", f"baseline: {text}")


def _model_changes(run: ModeRun, record: Record) -> Iterator[str]:
    """These differences are what is being judged, so they are shown and fail nothing."""
    now = {"model": run.model, **run.model_facts}
    for section in run.sections:
        # A run that scored nothing never looked at its model.
        if run.model_facts and (recorded := recorded_subset(record, section)):
            then = {"model": recorded.model, **recorded.model_facts}
            changes = [
                f"{key} {then.get(key, 'none')} -> {now.get(key, 'none')}"
                for key in then | now
                if then.get(key) != now.get(key)
            ]
            if changes:
                # Digests and commits are cut as git cuts them.
                text = re.sub(r"\b([0-9a-f]{12})[0-9a-f]{28,}\b", r"\1", "; ".join(changes))
                yield f"Changed from the base: {text}."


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
        for name in load_files(files.name, mode, gating).gated:
            if not is_left_out(name.partition("/")[0], run) and not is_left_out(name, run):
                text = (
                    f"the baseline gates it in the mode {mode}, which this run does not have.\n"
                    "Give the options that it was recorded with, or delete that mode's files."
                )
                yield failure(name, "incomplete", text)
