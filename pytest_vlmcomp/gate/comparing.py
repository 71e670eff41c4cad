"""Judging one saved run by another."""

from dataclasses import replace

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.judging import judge_mode, not_gated
from pytest_vlmcomp.gate.record import record_of
from pytest_vlmcomp.gate.verdict import Judgement, Verdict
from pytest_vlmcomp.results.run import ModeRun, Run
from pytest_vlmcomp.wording import counted, some


def compare_runs(
    base: Run, candidate: Run, limits: Baseline, strict: bool = False
) -> tuple[Judgement, ...]:
    """The base stands in for the record. Fails if nothing at all could be compared."""
    for role, run in (("base", base), ("candidate", candidate)):
        if run.shard:
            raise UsageError(f"The {role} is one shard of a run. Use `vlmcomp merge` first.")
        if not run.runs:
            raise UsageError(f"The {role} has no results.")
    judgements = [_compare(base, candidate, part, limits, strict) for part in candidate.runs]
    verdicts = [verdict for judgement in judgements for verdict in judgement.verdicts]
    if not any(verdict.change or verdict.status == "failed" for verdict in verdicts):
        text = "comparison: the two runs have no scored rows of any metric in common."
        nothing = Verdict("comparison", "failed", "nothing compared", text)
        judgements[-1] = judgements[-1].with_verdict(nothing)
    partners = [_partner(base, part) for part in candidate.runs]
    if unused := [part for part in base.runs if not any(part is other for other in partners)]:
        names = some([f"{part.model} {part.mode.name}" for part in unused], 20)
        notes = (*judgements[-1].notes, f"Only in the base, so not compared: {names}.")
        judgements[-1] = replace(judgements[-1], notes=notes)
    return tuple(judgements)


def _compare(
    base: Run, candidate: Run, mode_run: ModeRun, limits: Baseline, strict: bool
) -> Judgement:
    partner = _partner(base, mode_run)
    if partner is None:
        has = some([f"{part.model} {part.mode.name}" for part in base.runs])
        text = f"the base has no {mode_run.model} {mode_run.mode.name}. It has {has}."
        judgement = judge_mode(candidate, mode_run, "base", limits, None, strict)
        return judgement.with_verdict(not_gated("no baseline", text, strict))
    if unscored := sum(not row.is_scored for part in partner.sections for row in part.outcomes):
        raise UsageError(
            f"The base cannot be a baseline: {counted(unscored, 'example')} of "
            f"{partner.model} {partner.mode.name} could not be scored."
        )
    judgement = judge_mode(candidate, mode_run, partner.model, limits, record_of(partner), strict)
    if partial := [f"{part.benchmark}/{part.subset}" for part in partner.sections if part.pending]:
        warning = f"Partial in the base, so not compared: {some(partial, 20)}."
        return replace(judgement, warnings=(*judgement.warnings, warning))
    return judgement


def _partner(base: Run, mode_run: ModeRun) -> ModeRun | None:
    """A base with one model serves every candidate. Among several, the names must match."""
    has_one_model = len({part.model for part in base.runs}) == 1
    partners = [
        part
        for part in base.runs
        if part.mode.name == mode_run.mode.name and (has_one_model or part.model == mode_run.model)
    ]
    if len(partners) > 1:
        raise UsageError(f"The base has several runs of {partners[0].model} {mode_run.mode.name}.")
    return partners[0] if partners else None
