"""Scoring a unit: from the cache where possible, else from the model."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cache

from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.picture import BLANK, PictureError, source_digest
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.models.feature_store import FeatureStore
from pytest_vlmcomp.models.protocols import CountsUsage, HasNotes, ReusesFeatures
from pytest_vlmcomp.models.spec import code_digest
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Method
from pytest_vlmcomp.runs.fingerprints import content_digest, shots_digest
from pytest_vlmcomp.runs.isolation import Isolator
from pytest_vlmcomp.runs.lazy_model import LazyModel
from pytest_vlmcomp.runs.settings import Settings
from pytest_vlmcomp.runs.tasks import Task
from pytest_vlmcomp.scoring.cache import ScoreCache
from pytest_vlmcomp.scoring.scorer import Score

Job = tuple[Task, Example]

LEAST_ANSWER_SHARE = 1e-3


@dataclass
class ScoringStats:
    """What scoring took since it was last reported, in built-in types."""

    facts: dict[str, str]
    seconds: float = 0.0
    usage: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_cached: bool = False
    """Whether the scores are in the score cache, so that the same command would resume."""


class Evaluator:
    """Scores jobs for one model."""

    def __init__(self, lazy_model: LazyModel, settings: Settings) -> None:
        self.lazy_model = lazy_model
        self._settings = settings
        self._isolator = Isolator(settings.batch_size)
        code = code_digest("examples", "prompting", "models", "scoring")
        self._model_digest = digest_of([dict(lazy_model.identity.facts), code])
        self._cache = None
        if settings.cache_dir is not None and lazy_model.identity.cacheable:
            self._cache = ScoreCache(settings.cache_dir, settings.cache_megabytes)
        self._features: FeatureStore | None = None
        self._seconds = 0.0
        self._answering: set[Method] = set()

    def evaluate(self, jobs: Sequence[Job]) -> list[Outcome]:
        outcomes = self._outcomes(jobs)
        for method, task in {task.method: task for task, _ in jobs}.items():
            if method not in self._answering:
                pairs = zip(jobs, outcomes, strict=True)
                self._require_answers(task, [row for job, row in pairs if job[0].method == method])
        if not self._settings.blind:
            return outcomes
        blinded = [(task, replace(row, images=(BLANK,) * len(row.images))) for task, row in jobs]
        return list(map(_with_blind, outcomes, self._outcomes(blinded)))

    def take_stats(self) -> ScoringStats:
        stats = ScoringStats(
            dict(self.lazy_model.identity.facts), self._seconds, notes=list(self._notes())
        )
        stats.is_cached = self._cache is not None and self._cache.is_on
        self._seconds = 0.0
        if self.lazy_model.is_loaded and isinstance(self.lazy_model.model, CountsUsage):
            stats.usage = {k: int(n) for k, n in self.lazy_model.model.take_usage().items()}
        if self._features:
            stats.usage |= self._features.take_usage()
        return stats

    def close(self) -> None:
        if self._cache is not None:
            self._cache.close()
        if self._features:
            self._features.close()

    def _notes(self) -> Iterator[str]:
        if self.lazy_model.is_loaded and isinstance(self.lazy_model.model, HasNotes):
            yield from map(str, self.lazy_model.model.notes)
        if self._isolator.batch_size < self._settings.batch_size:
            yield f"Memory ran out, so the batch size went down to {self._isolator.batch_size}."
        if self._cache is None and self._settings.cache_dir is not None:
            yield "Scores are not cached, because nothing identifies this model's weights."
        if self._cache is not None and self._cache.problem:
            yield self._cache.problem
        if self._features:
            yield from self._features.notes

    def _require_answers(self, task: Task, outcomes: Sequence[Outcome]) -> None:
        """Until one unit shows that the model answers, each must."""
        shares = [row.details["answer_share"] for row in outcomes if "answer_share" in row.details]
        if not shares:
            return
        if (share := sum(shares) / len(shares)) < LEAST_ANSWER_SHARE:
            raise VlmcompError(
                f"{task.model.name} does not start its reply with an answer: in {task.mode.name}, "
                f"the answers of `{task.scorer.name}` hold {share:.2g} of the probability. "
                "If it reasons first, turn that off or use --vlm-scorer generate."
            )
        self._answering.add(task.method)

    def _outcomes(self, jobs: Sequence[Job]) -> list[Outcome]:
        results: dict[int, Score | str] = {}
        contents: dict[int, str] = {}
        images: dict[int, tuple[str, ...]] = {}
        digest_of_image = cache(source_digest)  # An image's rows are together, so this saves stats.
        for place, (_, example) in enumerate(jobs):
            try:
                contents[place] = content_digest(example, digest_of_image)
                images[place] = tuple(digest_of_image(image)[:16] for image in example.images)
            except PictureError as error:
                results[place] = str(error)

        methods = {task: digest_of(astuple(task.method)) for task in {task for task, _ in jobs}}
        keys = {}
        for place, content in contents.items():
            task, example = jobs[place]
            own = task.templates.of(example)
            shown = None if own is task.templates else shots_digest(own.shots)
            keys[place] = digest_of([self._model_digest, methods[task], content, shown])[:32]
        found = self._cache.get(keys.values()) if self._cache else {}
        cached = {place: found[key] for place, key in keys.items() if key in found}
        results |= cached

        # Subsets with equal methods share a batch, so that they share their images.
        missing: dict[str, list[int]] = {}
        for place in contents:
            if place not in cached:
                missing.setdefault(methods[jobs[place][0]], []).append(place)
        for places in missing.values():
            for batch in self._score([jobs[place] for place in places]):
                done = {places[index]: result for index, result in batch.items()}
                results |= done
                if self._cache:
                    self._cache.put({keys[p]: s for p, s in done.items() if isinstance(s, Score)})
        return [
            _outcome(
                job, results[place], contents.get(place, ""), images.get(place, ()), place in cached
            )
            for place, job in enumerate(jobs)
        ]

    def _score(self, jobs: Sequence[Job]) -> Iterator[dict[int, Score | str]]:
        model, scorer = self.lazy_model.model, jobs[0][0].scorer
        if self._cache and not self._features and isinstance(model, ReusesFeatures):
            self._features = FeatureStore(self._cache.path.parent, self._settings.cache_megabytes)
            model.reuse_features(self._features)

        def attempt(examples: Sequence[Example]) -> Sequence[Score]:
            started = time.perf_counter()
            try:
                return scorer.score(model, examples)
            finally:
                self._seconds += time.perf_counter() - started

        return self._isolator.score([example for _, example in jobs], attempt)


def _outcome(
    job: Job, result: Score | str, content: str, images: tuple[str, ...], cached: bool
) -> Outcome:
    task, example = job
    if isinstance(result, str):
        return Outcome(example, None, error=result, content=content, image_digests=images)
    return Outcome(
        example,
        result.matrix,
        details=result.details,
        content=content,
        image_digests=images,
        cached=cached,
        ties_win=task.subset.rules.ties_win,
    )


def _with_blind(sighted: Outcome, blind: Outcome) -> Outcome:
    if sighted.is_scored and not blind.is_scored:
        return replace(sighted, scores=None, error=f"With a blank image: {blind.error}")
    return replace(sighted, blind_scores=blind.scores)
