"""Gathering outcomes, in any order, into each model and mode's results."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.files.redaction import redact
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Mode, ModeRun, Section
from pytest_vlmcomp.runs.evaluator import ScoringStats
from pytest_vlmcomp.runs.tasks import Plan, Row, Task


def by_model_and_mode(plans: Sequence[Plan]) -> dict[tuple[str, Mode], list[Plan]]:
    conditions: dict[tuple[str, Mode], list[Plan]] = {}
    models = list(dict.fromkeys(plan.model.name for plan in plans))
    for plan in sorted(plans, key=lambda plan: (models.index(plan.model.name), plan.mode.shots)):
        conditions.setdefault((plan.model.name, plan.mode), []).append(plan)
    return conditions


class Collector:
    def __init__(self, plans: Sequence[Plan]) -> None:
        self.plans = plans
        self.decided: dict[Task, Section] = {}
        """The tasks that stopped early, each as it stood at the stop."""
        self._outcomes: dict[Task, dict[int, Outcome]] = defaultdict(dict)
        self._stats: dict[tuple[str, Mode], list[ScoringStats]] = defaultdict(list)
        self._models: dict[str, ScoringStats] = {}
        """Each model's facts, and whether any worker used its cached scores or found them stale."""
        self.is_cached = True
        """Whether every score so far is in the score cache."""

    def add(self, row: Row, outcome: Outcome) -> None:
        self._outcomes[row.task][row.index] = outcome

    def add_stats(self, task: Task, stats: ScoringStats) -> None:
        name = task.model.name
        known = self._models.setdefault(name, stats)
        if known.facts != stats.facts:
            changed = sorted({fact for fact, _ in known.facts.items() ^ stats.facts.items()})
            raise VlmcompError(
                f"{name} changed during the run, or differs between workers: {', '.join(changed)}."
            )
        self._stats[name, task.mode].append(stats)
        self.is_cached &= stats.is_cached
        known.used_cache |= stats.used_cache
        known.found_stale |= stats.found_stale
        if known.used_cache and known.found_stale:
            raise VlmcompError(
                f"{name} no longer gives the scores that were cached for it, and some had already "
                "been used. They are deleted now, so run it again."
            )

    @property
    def is_empty(self) -> bool:
        return not any(self._outcomes.values())

    def has_scored(self, plan: Plan) -> bool:
        """Whether every row of the plan has a score."""
        if any(len(self._outcomes[task]) < len(task.subset.examples) for task in plan.tasks):
            return False
        return all(row.is_scored for task in plan.tasks for row in self._outcomes[task].values())

    def mode_runs(self, baseline_names: Mapping[str, str]) -> tuple[ModeRun, ...]:
        conditions = by_model_and_mode(self.plans).items()
        return tuple(self.run_of(plans, baseline_names[model]) for (model, _), plans in conditions)

    def run_of(self, plans: Sequence[Plan], baseline: str = "") -> ModeRun:
        """`plans` are of one model and mode."""
        model, mode = plans[0].model.name, plans[0].mode
        all_stats = self._stats[model, mode]
        usage: Counter[str] = Counter()
        for stats in all_stats:
            usage.update(stats.usage)
        notes = [note for plan in plans for note in plan.notes]
        notes += [note for stats in all_stats for note in stats.notes]
        return ModeRun(
            model,
            mode,
            sections=tuple(self._section(task) for plan in plans for task in plan.tasks),
            subset_names={plan.benchmark: plan.subset_names for plan in plans},
            baseline_name=baseline,
            unavailable={
                f"{plan.benchmark}/{subset}": message
                for plan in plans
                for subset, message in plan.unavailable
            },
            model_facts=self._models[model].facts if model in self._models else {},
            preset=plans[0].model.preset,
            scoring_seconds=sum(stats.seconds for stats in all_stats),
            usage=dict(usage),
            notes=tuple(dict.fromkeys(notes)),
            spec="" if plans[0].reference is None else redact(plans[0].model.text),
            references={plan.benchmark: plan.reference for plan in plans if plan.reference},
            without_eval_file=tuple(plan.benchmark for plan in plans if not plan.has_eval_file),
        )

    def _section(self, task: Task) -> Section:
        if task in self.decided:
            return self.decided[task]
        tried, subset = self._outcomes[task], task.subset
        return Section(
            task.benchmark,
            subset.name,
            subset.rules,
            subset.measures,
            task.method,
            outcomes=tuple(tried[index] for index in sorted(tried)),
            pending=tuple(row for index, row in enumerate(subset.examples) if index not in tried),
            limit=task.limit,
            seed=task.seed,
            is_sample=subset.is_sample,
            source=subset.source,
        )
