"""All the verdicts on one model in one mode, given its baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_vlmcomp.gate.absent import judge_absent
from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.deciding import decide
from pytest_vlmcomp.gate.differences import model_notes
from pytest_vlmcomp.gate.evidence import gather
from pytest_vlmcomp.gate.record import Record
from pytest_vlmcomp.gate.significance import FALSE_ALARM_RATE, levels
from pytest_vlmcomp.gate.verdict import Judgement, Verdict
from pytest_vlmcomp.results.run import ModeRun, Run
from pytest_vlmcomp.wording import some


def assess(
    run: Run, mode_run: ModeRun, name: str, baseline: Baseline, record: Record | None, strict: bool
) -> Judgement:
    """Without a record, only metrics with a threshold or a fault get verdicts."""
    gathered = list(gather(mode_run, baseline, record or {}))
    shares = levels({e.measured.name: e.measured.is_total for e in gathered if e.old is not None})
    verdicts = [
        decide(evidence, baseline, shares.get(evidence.measured.name, FALSE_ALARM_RATE), strict)
        for evidence in gathered
        if record is not None
        or evidence.threshold is not None
        or evidence.unscored
        or evidence.differences
        or (strict and evidence.missing)
    ]
    present = {evidence.measured.name for evidence in gathered}
    missing, left_out = judge_absent(run, mode_run, present, baseline, record or {}, strict)
    notes = [f"Source of the thresholds: {baseline.source}"] if baseline.source else []
    notes += model_notes(mode_run, record or {})
    if left_out:
        notes.append(f"Left out of this run, so not gated: {some(left_out, 20)}.")
    if gains := [verdict.name for verdict in verdicts if _is_clear_gain(verdict, baseline)]:
        notes.append(
            f"Clearly better than the record: {some(gains, 20)}. "
            "Keep the gain with --vlm-update-baseline."
        )
    return Judgement(
        model=mode_run.model,
        mode=mode_run.mode.name,
        baseline=name,
        verdicts=(*verdicts, *missing),
        notes=tuple(notes),
        warnings=tuple(_warnings(verdicts)),
    )


def with_verdict(judgement: Judgement, verdict: Verdict) -> Judgement:
    return replace(judgement, verdicts=(*judgement.verdicts, verdict))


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


def _warnings(verdicts: Sequence[Verdict]) -> Iterator[str]:
    for verdict in verdicts:
        if verdict.status == "inconclusive":
            yield verdict.message.partition("\n")[0]
    if unguarded := [
        verdict.name
        for verdict in verdicts
        if verdict.status in ("passed", "inconclusive")
        and verdict.threshold is None
        and verdict.change
        and verdict.change.detectable is None
    ]:
        yield (
            f"Too few right rows for the paired test to detect any drop: {some(unguarded)}. "
            "Add rows, or set a threshold or max_drop."
        )
