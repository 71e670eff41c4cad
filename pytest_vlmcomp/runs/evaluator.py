"""Scoring a unit: from the cache where possible, else from the model."""

import hashlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cache, partial

from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.picture import BLANK, PictureError, source_digest
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.models.feature_store import FeatureStore
from pytest_vlmcomp.models.protocols import CountsUsage, HasNotes, ReusesFeatures
from pytest_vlmcomp.models.spec import backend_of, code_digest
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Method
from pytest_vlmcomp.runs.fingerprints import content_digest, shots_digest
from pytest_vlmcomp.runs.isolation import Isolator
from pytest_vlmcomp.runs.lazy_model import LazyModel
from pytest_vlmcomp.runs.settings import Settings
from pytest_vlmcomp.runs.tasks import Task
from pytest_vlmcomp.scoring.cache import ScoreCache, agree
from pytest_vlmcomp.scoring.scorer import Score, Scorer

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
    used_cache: bool = False
    found_stale: bool = False
    """The model no longer gives the scores that were cached for it."""


class Evaluator:
    """Scores jobs for one model."""

    def __init__(self, lazy_model: LazyModel, settings: Settings) -> None:
        self.lazy_model = lazy_model
        self._settings = settings
        self._isolator = Isolator(settings.batch_size)
        code = code_digest("examples", "prompting", "models", "scoring")
        self._model_digest = digest_of([dict(lazy_model.identity.facts), code])[:16]
        self._cache = None
        if settings.cache_dir is not None and lazy_model.identity.cacheable:
            self._cache = ScoreCache(settings.cache_dir, settings.cache_megabytes)
        self._features: FeatureStore | None = None
        self._stats = ScoringStats(dict(lazy_model.identity.facts))
        self._found_stale = False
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
        stats, self._stats = self._stats, ScoringStats(self._stats.facts)
        stats.notes = list(dict.fromkeys(self._notes()))
        stats.found_stale = self._found_stale
        if self._cache is not None:
            stats.is_cached = self._cache.store.is_on and self._cache.store.has_room
        if self.lazy_model.is_loaded and isinstance(self.lazy_model.model, CountsUsage):
            stats.usage |= {k: int(n) for k, n in self.lazy_model.model.take_usage().items()}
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
        if self._cache is not None:
            yield from self._cache.store.notes
        if self._found_stale:
            yield (
                "WARNING: the model no longer gives the scores that were cached for it, so they "
                "were deleted. Change its `revision` or `fingerprint` whenever it changes."
            )
        if self._features:
            yield from self._features.notes

    def _require_answers(self, task: Task, outcomes: Sequence[Outcome]) -> None:
        """Stop if the answers hold almost no probability. The first unit that passes settles it."""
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
        image_digest = cache(source_digest)  # A unit has several rows of each image.
        errors: dict[int, str] = {}
        keyed: dict[int, tuple[str, str]] = {}
        for place, (task, example) in enumerate(jobs):
            try:
                content = content_digest(example, image_digest)
                keyed[place] = content, self._key(task, example, content)
            except PictureError as error:
                errors[place] = str(error)

        by_key = {key: jobs[place] for place, (_, key) in keyed.items()}
        cached = self._from_cache(by_key)
        results: dict[str, Score | str] = dict(cached)
        for batch in self._score({key: job for key, job in by_key.items() if key not in cached}):
            results |= batch
            if self._cache:
                self._cache.put({key: s for key, s in batch.items() if isinstance(s, Score)})

        outcomes = []
        for place, (_, example) in enumerate(jobs):
            if place in errors:
                outcomes.append(Outcome(example, None, error=errors[place]))
                continue
            content, key = keyed[place]
            images = tuple(image_digest(image)[:16] for image in example.images)
            outcomes.append(_outcome(jobs[place], results[key], content, images, key in cached))
        return outcomes

    def _key(self, task: Task, example: Example, content: str) -> str:
        own = task.templates.of(example)
        shown = "" if own is task.templates else shots_digest(own.shots)
        digest = hashlib.sha256(f"{_method_digest(task.method)} {content} {shown}".encode())
        return self._model_digest + digest.hexdigest()[:32]

    def _from_cache(self, jobs: Mapping[str, Job]) -> dict[str, Score]:
        if self._cache is None:
            return {}
        # We hash the weights of most models. For the others, we have only the user's word.
        if any(backend_of(task.model).weights is None for task, _ in jobs.values()):
            found = self._cache.get_checked(jobs, partial(self._still_agree, jobs))
        else:
            found = self._cache.get(jobs)
        self._stats.used_cache |= bool(found) and not self._found_stale
        return found

    def _still_agree(self, jobs: Mapping[str, Job], cached: Mapping[str, Score]) -> bool:
        """Score these rows again. If any differs, delete all of the model's cached scores."""
        assert self._cache is not None
        usage = self._stats.usage
        usage["rechecked_rows"] = usage.get("rechecked_rows", 0) + len(cached)
        for batch in self._score({key: jobs[key] for key in cached}):
            for key, fresh in batch.items():
                task = jobs[key][0]
                if isinstance(fresh, str):
                    raise VlmcompError(f"{task.model.name} now fails on a cached row: {fresh}")
                if not agree(cached[key], fresh, task.scorer.name):
                    self._cache.store.delete(self._model_digest)
                    self._found_stale = True
                    return False
        return True

    def _score(self, jobs: Mapping[str, Job]) -> Iterator[dict[str, Score | str]]:
        """Yield each finished batch. Subsets with equal methods share one, and so their images."""
        by_method: dict[Method, list[str]] = {}
        for key, (task, _) in jobs.items():
            by_method.setdefault(task.method, []).append(key)
        for keys in by_method.values():
            attempt = partial(self._attempt, self._loaded_model(), jobs[keys[0]][0].scorer)
            for batch in self._isolator.score([jobs[key][1] for key in keys], attempt):
                yield {keys[index]: result for index, result in batch.items()}

    def _loaded_model(self) -> object:
        model = self.lazy_model.model
        if self._cache and not self._features and isinstance(model, ReusesFeatures):
            folder = self._cache.store.path.parent
            self._features = FeatureStore(folder, self._settings.cache_megabytes)
            model.reuse_features(self._features)
        return model

    def _attempt(self, model: object, scorer: Scorer, rows: Sequence[Example]) -> Sequence[Score]:
        started = time.perf_counter()
        try:
            return scorer.score(model, rows)
        finally:
            self._stats.seconds += time.perf_counter() - started


@cache
def _method_digest(method: Method) -> str:
    return digest_of(astuple(method))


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
