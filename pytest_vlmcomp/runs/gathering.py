"""Gathering outcomes, in any order, into each model and mode's results."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Mode, ModeRun, Section
from pytest_vlmcomp.runs.evaluator import Effort
from pytest_vlmcomp.runs.settings import Settings
from pytest_vlmcomp.runs.tasks import Offer, Row, Task


def by_model_and_mode(offers: Sequence[Offer]) -> dict[tuple[str, Mode], list[Offer]]:
    lanes: dict[tuple[str, Mode], list[Offer]] = {}
    models = list(dict.fromkeys(offer.model.name for offer in offers))
    for offer in sorted(offers, key=lambda o: (models.index(o.model.name), o.mode.shots)):
        lanes.setdefault((offer.model.name, offer.mode), []).append(offer)
    return lanes


class Collector:
    def __init__(self, offers: Sequence[Offer], settings: Settings) -> None:
        self._offers = offers
        self._settings = settings
        self._outcomes: dict[Task, dict[int, Outcome]] = defaultdict(dict)
        self._efforts: dict[tuple[str, Mode], list[Effort]] = defaultdict(list)
        self._facts: dict[str, dict[str, str]] = {}

    def add(self, row: Row, outcome: Outcome) -> None:
        self._outcomes[row.task][row.index] = outcome

    def add_effort(self, task: Task, effort: Effort) -> None:
        known = self._facts.setdefault(task.model.name, effort.facts)
        if known != effort.facts:
            changed = sorted({name for name, _ in known.items() ^ effort.facts.items()})
            raise VlmcompError(f"{task.model.name} changed during the run: {', '.join(changed)}.")
        self._efforts[task.model.name, task.mode].append(effort)

    def mode_runs(self, baseline_names: Mapping[str, str]) -> tuple[ModeRun, ...]:
        return tuple(
            self._mode_run(model, mode, offers, baseline_names.get(model, model))
            for (model, mode), offers in by_model_and_mode(self._offers).items()
        )

    def _mode_run(self, model: str, mode: Mode, offers: list[Offer], baseline: str) -> ModeRun:
        efforts = self._efforts[model, mode]
        usage: Counter[str] = Counter()
        for effort in efforts:
            usage.update(effort.usage)
        notes = [note for offer in offers for note in offer.notes]
        notes += [note for effort in efforts for note in effort.notes]
        return ModeRun(
            model,
            mode,
            sections=tuple(self._section(task) for offer in offers for task in offer.tasks),
            subset_names={offer.benchmark: offer.subset_names for offer in offers},
            baseline_name=baseline,
            unavailable={
                f"{offer.benchmark}/{subset}": message
                for offer in offers
                for subset, message in offer.unavailable
            },
            model_facts=self._facts.get(model, {}),
            preset=offers[0].model.preset,
            scoring_seconds=sum(effort.seconds for effort in efforts),
            usage=dict(usage),
            notes=tuple(dict.fromkeys(notes)),
        )

    def _section(self, task: Task) -> Section:
        tried, subset = self._outcomes[task], task.subset
        return Section(
            task.benchmark,
            subset.name,
            subset.rules,
            subset.measures,
            task.method,
            outcomes=tuple(tried[index] for index in sorted(tried)),
            pending=tuple(row for index, row in enumerate(subset.examples) if index not in tried),
            limit=self._settings.limit,
            seed=self._settings.seed,
            is_sample=subset.is_sample,
            source=subset.source,
        )
