"""Judging one saved run by another."""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.gate.baseline import Baseline, points_of
from pytest_vlmcomp.gate.gating import judge_by_run
from pytest_vlmcomp.gate.verdict import Judgement, Verdict, failure
from pytest_vlmcomp.results.run import ModeRun, Run
from pytest_vlmcomp.results.store import read_run
from pytest_vlmcomp.wording import counted, some

if TYPE_CHECKING:
    from pytest_vlmcomp.runs.in_memory import Evaluation


@dataclass(frozen=True, slots=True)
class Comparison:
    candidate: Run = field(repr=False)
    judgements: tuple[Judgement, ...] = field(repr=False)
    """One for each of the candidate's models and modes."""

    @property
    def verdicts(self) -> tuple[Verdict, ...]:
        return tuple(verdict for judgement in self.judgements for verdict in judgement.verdicts)

    @property
    def passed(self) -> bool:
        """Whether `vlmcomp compare` would exit 0."""
        is_unsound = self.candidate.stopped or self.candidate.failed_items
        return not is_unsound and not any(judgement.failed for judgement in self.judgements)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        remarks = (text for each in self.judgements for text in (*each.warnings, *each.notes))
        return "\n".join([*(verdict.message for verdict in self.verdicts), *remarks])


def compare(
    base: "Evaluation | Run | str | PathLike[str]",
    candidate: "Evaluation | Run | str | PathLike[str]",
    *,
    no_worse_than: float | None = None,
    max_drop: float | None = None,
    strict: bool = False,
    base_model: str | None = None,
    candidate_model: str | None = None,
) -> Comparison:
    """Judge `candidate` by `base`, row by row. Each is an Evaluation or a run's folder.

    The limits are in points, as in a baseline file. `base_model` and `candidate_model` pick one
    model out of a run with several. Raises VlmcompError if the runs cannot be compared.
    """
    given = {"no_worse_than": no_worse_than, "max_drop": max_drop}
    limits = {key: points_of(key, value) for key, value in given.items() if value is not None}
    base, candidate = _picked(base, base_model), _picked(candidate, candidate_model)
    return Comparison(candidate, _judge(base, candidate, Baseline.model_validate(limits), strict))


def _picked(source: "Evaluation | Run | str | PathLike[str]", model: str | None) -> Run:
    if isinstance(source, str | PathLike):
        source = read_run(Path(source).expanduser())
    run = source if isinstance(source, Run) else source.run
    if model is None:
        return run
    if parts := tuple(part for part in run.runs if part.model == model):
        return replace(run, runs=parts)
    raise UsageError(unknown_name("model", model, {part.model for part in run.runs}))


def _judge(base: Run, candidate: Run, limits: Baseline, strict: bool) -> tuple[Judgement, ...]:
    for role, run in (("base", base), ("candidate", candidate)):
        if run.shard:
            raise UsageError(f"The {role} is one shard of a run. Use `vlmcomp merge` first.")
        if not run.runs:
            raise UsageError(f"The {role} has no results.")
    bases = [_base_of(part, base) for part in candidate.runs]
    judgements = [
        judge_by_run(candidate, part, own, limits, strict)
        for part, own in zip(candidate.runs, bases, strict=True)
    ]
    if unused := [part for part in base.runs if all(part is not own for own in bases)]:
        names = some([f"{part.model} {part.mode.name}" for part in unused])
        notes = (*judgements[-1].notes, f"Only in the base, so not compared: {names}.")
        judgements[-1] = replace(judgements[-1], notes=notes)
        if strict:
            text = f"only the base has {names}, and --vlm-strict allows no skips."
            judgements[-1] = judgements[-1].with_verdict(failure("baseline", "incomplete", text))
    return tuple(judgements)


def _base_of(candidate: ModeRun, base: Run) -> ModeRun | None:
    """A base with one model serves every candidate. Among several, the names must match."""
    has_one_model = len({part.model for part in base.runs}) == 1
    same_model = (part for part in base.runs if has_one_model or part.model == candidate.model)
    found = next((part for part in same_model if part.mode.name == candidate.mode.name), None)
    if found and (lacking := found.rows_without_scores):
        raise UsageError(
            f"The base cannot be a baseline: {found.model} {found.mode.name} has no score for "
            f"{counted(lacking, 'row')}."
        )
    return found
