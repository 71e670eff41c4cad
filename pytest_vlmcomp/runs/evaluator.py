"""Scoring a unit: from the cache where possible, else from the model."""

import hashlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.picture import BLANK, PictureError, source_digest
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.models.feature_store import FeatureStore
from pytest_vlmcomp.models.spec import backend_of, code_digest
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Method
from pytest_vlmcomp.runs.fingerprints import content_digest, shots_digest
from pytest_vlmcomp.runs.isolation import Isolator
from pytest_vlmcomp.runs.lazy_model import LazyModel
from pytest_vlmcomp.runs.settings import Settings
from pytest_vlmcomp.runs.tasks import Row
from pytest_vlmcomp.scoring.cache import ScoreCache, agree
from pytest_vlmcomp.scoring.scorer import Score, Scorer

LEAST_ANSWER_SHARE = 1e-3


@dataclass
class ScoringStats:
    """What scoring took since it was last reported, in built-in types."""

    facts: dict[str, str]
    found_stale: bool = False
    """The model does not give the scores that were cached for it."""
    used_cache: bool = False
    is_cached: bool = False
    """Whether the scores are in the score cache, so that the same command would resume."""
    seconds: float = 0.0
    usage: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Evaluator:
    """Scores rows with one model."""

    def __init__(self, lazy_model: LazyModel, settings: Settings) -> None:
        self.lazy_model = lazy_model
        self._settings = settings
        self._isolator = Isolator(settings.batch_size)
        self._stats = ScoringStats(dict(lazy_model.identity.facts))
        code = code_digest("examples", "prompting", "models", "scoring")
        self._model_digest = digest_of([self._stats.facts, code])[:16]
        self._cache = None
        if settings.cache_dir is not None and lazy_model.identity.cacheable:
            self._cache = ScoreCache(settings.cache_dir, settings.cache_megabytes)
        self._features: FeatureStore | None = None
        self._answering: set[Method] = set()

    def evaluate(self, rows: Sequence[Row]) -> list[Outcome]:
        outcomes = self._outcomes(rows)
        self._require_answers(rows, outcomes)
        if not self._settings.blind:
            return outcomes
        return list(map(_with_blind, outcomes, self._outcomes(list(map(_blinded, rows)))))

    def take_stats(self) -> ScoringStats:
        stats, self._stats = self._stats, ScoringStats(self._stats.facts, self._stats.found_stale)
        stats.notes = list(self._notes())
        if self._cache:
            stats.is_cached = self._cache.store.is_on and self._cache.store.has_room
        for part in (self.lazy_model.loaded, self._features):
            stats.notes += map(str, getattr(part, "notes", ()))
            if hasattr(part, "take_usage"):
                stats.usage |= {name: int(count) for name, count in part.take_usage().items()}
        return stats

    def close(self) -> None:
        if self._cache:
            self._cache.close()
        if self._features:
            self._features.close()

    def _notes(self) -> Iterator[str]:
        if self._isolator.batch_size < self._settings.batch_size:
            yield f"Memory ran out, so the batch size went down to {self._isolator.batch_size}."
        if self._cache:
            yield from self._cache.store.notes
        elif self._settings.cache_dir is not None:
            yield "Scores are not cached, because nothing identifies this model's weights."
        if self._stats.found_stale:
            yield (
                "WARNING: the model no longer gives the scores that were cached for it, so they "
                "were deleted. Change its `revision` or `fingerprint` whenever it changes."
            )

    def _require_answers(self, rows: Sequence[Row], outcomes: Sequence[Outcome]) -> None:
        """Stop if a method's answers hold almost no probability in its first unit."""
        shares: dict[Method, list[float]] = {}
        for row, outcome in zip(rows, outcomes, strict=True):
            if "answer_share" in outcome.details and row.task.method not in self._answering:
                shares.setdefault(row.task.method, []).append(outcome.details["answer_share"])
        for method, own in shares.items():
            if (share := sum(own) / len(own)) < LEAST_ANSWER_SHARE:
                task = rows[0].task
                raise VlmcompError(
                    f"{task.model.name} does not start its reply with an answer: in "
                    f"{task.mode.name}, the answers of `{method.scorer}` hold {share:.2g} of the "
                    "probability. If it reasons first, turn that off or use --vlm-scorer generate."
                )
            self._answering.add(method)

    def _outcomes(self, rows: Sequence[Row]) -> list[Outcome]:
        image_digest = cache(source_digest)  # A unit has several rows of each image.
        outcomes, keys = {}, {}
        for row in rows:
            try:
                content = content_digest(row.example, image_digest)
                keys[row] = self._key(row, content)
                images = tuple(image_digest(image)[:16] for image in row.example.images)
                outcomes[row] = Outcome(row.example, None, content=content, image_digests=images)
            except PictureError as error:
                outcomes[row] = Outcome(row.example, None, error=str(error))

        by_key = {key: row for row, key in keys.items()}
        cached = self._from_cache(by_key)
        results: dict[str, Score | str] = dict(cached)
        for batch in self._score({key: row for key, row in by_key.items() if key not in cached}):
            results |= batch
            if self._cache:
                self._cache.put({key: s for key, s in batch.items() if isinstance(s, Score)})

        for row, key in keys.items():
            if isinstance(result := results[key], str):
                outcomes[row] = replace(outcomes[row], error=result)
            else:
                outcomes[row] = replace(
                    outcomes[row],
                    scores=result.matrix,
                    details=result.details,
                    cached=key in cached,
                    ties_win=row.task.subset.rules.ties_win,
                )
        return list(outcomes.values())

    def _key(self, row: Row, content: str) -> str:
        own = row.task.templates.of(row.example)
        shown = "" if own is row.task.templates else shots_digest(own.shots)
        digest = hashlib.sha256(f"{row.task.method!r} {content} {shown}".encode())
        return self._model_digest + digest.hexdigest()[:32]

    def _from_cache(self, rows: Mapping[str, Row]) -> dict[str, Score]:
        if self._cache is None:
            return {}
        # We hash the weights of most models. For the others, we have only the user's word.
        if backend_of(self.lazy_model.spec).weights is None:
            found = self._cache.get_checked(rows, partial(self._still_agree, rows))
        else:
            found = self._cache.get(rows)
        self._stats.used_cache |= bool(found) and not self._stats.found_stale
        return found

    def _still_agree(self, rows: Mapping[str, Row], cached: Mapping[str, Score]) -> bool:
        """Score these rows again. If any differs, delete all of the model's cached scores."""
        assert self._cache is not None
        for batch in self._score({key: rows[key] for key in cached}):
            for key, fresh in batch.items():
                task = rows[key].task
                if isinstance(fresh, str):
                    raise VlmcompError(f"{task.model.name} now fails on a cached row: {fresh}")
                if not agree(cached[key], fresh, task.scorer.name):
                    self._cache.store.delete(self._model_digest)
                    self._stats.found_stale = True
                    return False
        return True

    def _score(self, rows: Mapping[str, Row]) -> Iterator[dict[str, Score | str]]:
        """Yield each finished batch. Subsets with equal methods share one, and so their images."""
        by_method: dict[Method, list[str]] = {}
        for key, row in rows.items():
            by_method.setdefault(row.task.method, []).append(key)
        for keys in by_method.values():
            model = self.lazy_model.model
            if self._cache and not self._features and hasattr(model, "reuse_features"):
                folder = self._cache.store.path.parent
                self._features = FeatureStore(folder, self._settings.cache_megabytes)
                model.reuse_features(self._features)
            attempt = partial(self._attempt, model, rows[keys[0]].task.scorer)
            for batch in self._isolator.score([rows[key].example for key in keys], attempt):
                yield {keys[index]: result for index, result in batch.items()}

    def _attempt(self, model: object, scorer: Scorer, rows: Sequence[Example]) -> Sequence[Score]:
        started = time.perf_counter()
        try:
            return scorer.score(model, rows)
        finally:
            self._stats.seconds += time.perf_counter() - started


def _blinded(row: Row) -> Row:
    return replace(row, example=replace(row.example, images=(BLANK,) * len(row.example.images)))


def _with_blind(sighted: Outcome, blind: Outcome) -> Outcome:
    if sighted.is_scored and not blind.is_scored:
        return replace(sighted, scores=None, error=f"With a blank image: {blind.error}")
    return replace(sighted, blind_scores=blind.scores)
