"""Embedding each distinct picture and caption once, whichever contrastive model does it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.picture import Picture, source_digest
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.models.devices import prefetched
from pytest_vlmcomp.models.feature_store import FeatureStore, TowerCache
from pytest_vlmcomp.models.protocols import CountsUsage, HasNotes

if TYPE_CHECKING:
    from PIL.Image import Image

Vectors = NDArray[np.float32]
_ByKey = dict[Any, Vectors]

MAX_PICTURES = 8_192
MAX_CAPTIONS = 32_768
"""How many embeddings are held in memory. With a feature store, it is a sixteenth of these."""


@dataclass(frozen=True, slots=True)
class Tokenized:
    key: Any
    """All that the model sees of a caption. Hashable; keys that sort together batch well."""
    size: int
    """How much of a batch it takes up."""
    truncated: bool = False


class DualEncoder(Protocol):
    """A contrastive model, with its preprocessing apart so that it can run in other threads."""

    @property
    def image_batch(self) -> int: ...

    @property
    def text_batch(self) -> int:
        """The largest sum of `Tokenized.size` in one call."""

    @property
    def notes(self) -> Sequence[str]: ...

    def tokenize(self, texts: Sequence[str]) -> Sequence[Tokenized]: ...

    def embed_tokens(self, keys: Sequence[Any]) -> Vectors: ...

    def prepare(self, image: Image) -> Any:
        """Called from several threads at once."""

    def embed_prepared(self, prepared: Sequence[Any]) -> Vectors: ...

    def tower_caches(self, store: FeatureStore) -> Iterable[TowerCache | None]:
        """The image and text towers' parts of the store. None for a tower without a digest."""


@dataclass(frozen=True, slots=True)
class Embeddings:
    """Unit vectors. Inputs that the model cannot tell apart share the very same one."""

    pictures: Mapping[Picture, Vectors]
    captions: Mapping[str, Vectors]
    truncated: frozenset[str]


class _EmbeddingCache:
    """One tower's embeddings: the recent ones in memory, and the rest in the feature store."""

    def __init__(self, size: int, cache: TowerCache | None = None) -> None:
        self._recent, self.cache = LRUCache[Any, Vectors](size // 16 if cache else size), cache

    def recall(self, keys: Collection[Any], embed: Callable[[list[Any]], Vectors]) -> _ByKey:
        found = {key: self._recent[key] for key in keys if key in self._recent}
        if self.cache:
            rest = {digest_of(key): key for key in keys if key not in found}
            stored = self.cache.recall(rest, lambda some: map(bytes, embed([*map(rest.get, some)])))
            found |= self._units({rest[n]: np.frombuffer(stored[n], np.float32) for n in stored})
        return found

    def keep(self, keys: Sequence[Any], vectors: Vectors) -> _ByKey:
        fresh = dict(zip(keys, vectors, strict=True))
        if self.cache and np.isfinite(vectors).all():  # NaN would fail a later run's check.
            self.cache.keep({digest_of(key): bytes(vector) for key, vector in fresh.items()})
        return self._units(fresh)

    def _units(self, vectors: _ByKey) -> _ByKey:
        # A zero vector has no cosine. It becomes NaN, which fails its own rows.
        with np.errstate(all="ignore"):
            units = {key: vector / np.linalg.norm(vector) for key, vector in vectors.items()}
        self._recent.update(units)
        return units


class Embedder:
    """A ContrastiveModel that remembers its most recent embeddings."""

    def __init__(self, encoder: DualEncoder, notes: Sequence[str] = ()) -> None:
        self.encoder = encoder
        self._notes = tuple(notes)
        self._pictures, self._captions = (
            _EmbeddingCache(MAX_PICTURES),
            _EmbeddingCache(MAX_CAPTIONS),
        )

    @property
    def notes(self) -> Sequence[str]:
        return (*self._notes, *self.encoder.notes)

    def take_usage(self) -> Mapping[str, int]:
        return self.encoder.take_usage() if isinstance(self.encoder, CountsUsage) else {}

    def reuse_features(self, store: FeatureStore) -> None:
        tower_caches = self.encoder.tower_caches(store)
        self._pictures, self._captions = map(
            _EmbeddingCache, (MAX_PICTURES, MAX_CAPTIONS), tower_caches
        )

    def encode_images(self, images: Sequence[Image]) -> Vectors:
        return self.encoder.embed_prepared([self.encoder.prepare(image) for image in images])

    def encode_texts(self, texts: Sequence[str]) -> Vectors:
        return self.encoder.embed_tokens([tokens.key for tokens in self.encoder.tokenize(texts)])

    def embed(self, pictures: Iterable[Picture], captions: Iterable[str]) -> Embeddings:
        """Raises PictureError, and keeps what it had embedded by then."""
        keys = {p: (source_digest(p), p.crop) for p in dict.fromkeys(pictures)}
        opens = {key: picture.open for picture, key in keys.items()}
        seen = self._pictures.recall(opens, lambda ks: self.encode_images([opens[k]() for k in ks]))
        unseen, size = [key for key in opens if key not in seen], self.encoder.image_batch
        # Pictures are decoded while the captions, and then earlier pictures, are embedded.
        with prefetched(lambda key: self.encoder.prepare(opens[key]()), unseen, 2 * size) as ready:
            vectors, truncated = self._embed_captions(list(dict.fromkeys(captions)))
            for start in range(0, len(unseen), size):
                embedded = self.encoder.embed_prepared(list(islice(ready, size)))
                seen |= self._pictures.keep(unseen[start : start + size], embedded)
        return Embeddings({p: seen[key] for p, key in keys.items()}, vectors, truncated)

    def _embed_captions(self, texts: Sequence[str]) -> tuple[dict[str, Vectors], frozenset[str]]:
        tokens = dict(zip(texts, self.encoder.tokenize(texts) if texts else (), strict=True))
        seen = self._captions.recall([t.key for t in tokens.values()], self.encoder.embed_tokens)
        unseen = {t.key: t.size for t in tokens.values() if t.key not in seen}
        for batch in _batches(unseen, self.encoder.text_batch):
            seen |= self._captions.keep(batch, self.encoder.embed_tokens(batch))
        truncated = frozenset(text for text, t in tokens.items() if t.truncated)
        return {text: seen[t.key] for text, t in tokens.items()}, truncated


def embedder_of(model: Any) -> Embedder:
    return model if isinstance(model, Embedder) else Embedder(_UserEncoder(model))


def _batches(sizes: Mapping[Any, int], capacity: int) -> Iterator[list[Any]]:
    batch: list[Any] = []
    used = 0
    for key in sorted(sizes):
        if batch and used + sizes[key] > capacity:
            yield batch
            batch, used = [], 0
        batch.append(key)
        used += sizes[key]
    if batch:
        yield batch


@dataclass(frozen=True, slots=True)
class _UserEncoder:
    """Any ContrastiveModel. Its tokens are not known, so captions are keyed on their text."""

    model: Any
    image_batch: int = 64
    text_batch: int = 256

    @property
    def notes(self) -> Sequence[str]:
        return self.model.notes if isinstance(self.model, HasNotes) else ()

    def take_usage(self) -> Mapping[str, int]:
        return self.model.take_usage() if isinstance(self.model, CountsUsage) else {}

    def tokenize(self, texts: Sequence[str]) -> Sequence[Tokenized]:
        return [Tokenized((len(text), text), 1) for text in texts]

    def embed_tokens(self, keys: Sequence[Any]) -> Vectors:
        return self._call("encode_texts", [text for _, text in keys])

    def prepare(self, image: Image) -> Image:
        return image

    def embed_prepared(self, prepared: Sequence[Any]) -> Vectors:
        return self._call("encode_images", list(prepared))

    def tower_caches(self, store: FeatureStore) -> Iterable[None]:
        return None, None

    def _call(self, method: str, inputs: Sequence[Any]) -> Vectors:
        output = getattr(self.model, method)(inputs)
        wanted = f"{type(self.model).__name__}.{method} must return one row of numbers per input"
        try:
            if isinstance(output, list | tuple):
                output = [_on_cpu(row) for row in output]
            vectors = np.asarray(_on_cpu(output), dtype=np.float32)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{wanted}: {error}") from error
        if vectors.ndim != 2 or len(vectors) != len(inputs) or not vectors.size:
            raise UsageError(f"{wanted}, but gave shape {vectors.shape} for {len(inputs)} inputs.")
        return vectors


def _on_cpu(value: Any) -> Any:
    return value.detach().float().cpu().numpy() if hasattr(value, "detach") else value
