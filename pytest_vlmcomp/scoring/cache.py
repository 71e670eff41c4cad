"""Scores kept between runs, and the check that a model still gives them."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from pathlib import Path

from pytest_vlmcomp.files.blob_store import BlobStore, Entry
from pytest_vlmcomp.scoring.scorer import Score

FILE_NAME = "scores-2.sqlite"
DEFAULT_MEGABYTES = 1024
CHECKS = 8
"""How many rows from each earlier run `get_checked` has the model score again."""

# Half precision and the rest of a batch move a score by less than these.
_COSINE_TOLERANCE = 0.005
_LOGIT_TOLERANCE = 0.3


class ScoreCache:
    def __init__(self, folder: Path, megabytes: float = DEFAULT_MEGABYTES) -> None:
        self.store = BlobStore(folder / FILE_NAME, megabytes, durable=True)
        self._checked = Counter[int]()

    def get(self, keys: Iterable[str]) -> dict[str, Score]:
        return {key: _score_of(entry) for key, entry in self.store.get(keys).items()}

    def get_checked(
        self, keys: Iterable[str], still_agree: Callable[[dict[str, Score]], bool]
    ) -> dict[str, Score]:
        """Like `get`, but return nothing unless `still_agree` accepts a sample of the scores."""
        found = self.store.get(keys)
        # Keys are digests, so sorting them spreads the sample over different images.
        sample = self.store.sample(dict(sorted(found.items())), self._checked, CHECKS)
        if sample and not still_agree({key: _score_of(found[key]) for key in sample}):
            return {}
        self._checked.update(found[key].writer for key in sample)
        return {key: _score_of(entry) for key, entry in found.items()}

    def put(self, scores: Mapping[str, Score]) -> None:
        texts = {key: json.dumps([score.matrix, score.details]) for key, score in scores.items()}
        self.store.put({key: text.encode() for key, text in texts.items()})

    def close(self) -> None:
        self.store.close()


def agree(cached: Score, fresh: Score, scorer: str) -> bool:
    pairs = zip(chain(*cached.matrix), chain(*fresh.matrix), strict=True)
    return all(math.isclose(old, new, abs_tol=_tolerance(scorer, old)) for old, new in pairs)


def _tolerance(scorer: str, score: float) -> float:
    if scorer in ("yes", "likelihood"):
        # Near 0 a log-probability hardly moves with its logit, and all of a model's may lie there.
        return max(_LOGIT_TOLERANCE * min(abs(score), 1), _COSINE_TOLERANCE)
    return _COSINE_TOLERANCE if scorer == "cosine" else _LOGIT_TOLERANCE


def _score_of(entry: Entry) -> Score:
    matrix, details = json.loads(entry.value)
    return Score(tuple(map(tuple, matrix)), details)
