"""The outputs of models' towers for pictures and captions, kept between runs."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_vlmcomp.files.blob_store import BlobStore

FILE_NAME = "features-2.sqlite"
CHECKS = 2
"""How many of a tower's entries from each earlier run are recomputed before any is used."""


class FeatureStore(BlobStore):
    def __init__(self, folder: Path, megabytes: float) -> None:
        super().__init__(folder / FILE_NAME, megabytes)
        self.reused = 0

    def take_usage(self) -> Mapping[str, int]:
        reused, self.reused = self.reused, 0
        return {"reused_features": reused} if reused else {}


@dataclass(frozen=True, slots=True)
class TowerCache:
    """One tower's part of a store."""

    store: FeatureStore
    tower: str
    """Its digest."""
    agree: Callable[[bytes, bytes], bool]
    """Whether a stored and a fresh value differ by rounding alone."""
    _checked: Counter[int] = field(default_factory=Counter)

    def holds(self, key: str) -> bool:
        return self.store.holds(self.tower + key)

    def recall(
        self, keys: Iterable[str], compute: Callable[[Sequence[str]], Iterable[bytes]]
    ) -> dict[str, bytes]:
        """The stored values, after a few of them have been computed again and found to agree."""
        entries = self.store.get(self.tower + key for key in keys)
        found = {key.removeprefix(self.tower): entry for key, entry in entries.items()}
        sample = self.store.sample(found, self._checked, CHECKS)
        fresh = dict(zip(sample, compute(sample) if sample else (), strict=True))
        if not all(self.agree(found[key].value, value) for key, value in fresh.items()):
            self.store.delete(self.tower)
            self.store.turn_off(
                f"WARNING: features in {self.store.path} differed from what the model gives now. "
                "They were deleted unused, and this run went on without the store. If it happens "
                "again, something other than its weights and settings changes this model: use "
                "--vlm-no-cache."
            )
            return fresh
        self._checked.update(found[key].writer for key in sample)
        self.store.reused += len(found) - len(sample)
        return {key: entry.value for key, entry in found.items()}

    def keep(self, values: Mapping[str, bytes]) -> None:
        self.store.put({self.tower + key: value for key, value in values.items()})
