"""Embedding each distinct picture and caption once, whichever contrastive model does it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from cachetools import LRUCache

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.picture import Picture, source_digest
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.models.devices import prefetched
from pytest_vlmcomp.models.feature_store import FeatureStore, TowerCache

if TYPE_CHECKING:
    from pytest_vlmcomp.models.contrastive.torch_encoder import TorchEncoder, Vectors

MAX_PICTURES = 8_192
MAX_CAPTIONS = 32_768
"""How many embeddings are held in memory. With a feature store, it is a sixteenth of these."""


class Embedder:
    """A ContrastiveModel that remembers its most recent embeddings."""

    def __init__(self, encoder: TorchEncoder | _UserEncoder, notes: Sequence[str] = ()) -> None:
        self.encoder = encoder
        self.notes = (*notes, *encoder.notes)
        self._pictures = _EmbeddingCache(MAX_PICTURES)
        self._captions = _EmbeddingCache(MAX_CAPTIONS)

    def reuse_features(self, store: FeatureStore) -> None:
        if not isinstance(self.encoder, _UserEncoder):
            image_tower, text_tower = self.encoder.tower_caches(store)
            self._pictures = _EmbeddingCache(MAX_PICTURES, image_tower)
            self._captions = _EmbeddingCache(MAX_CAPTIONS, text_tower)

    def encode_images(self, images: Iterable[Any]) -> Vectors:
        return self.encoder.embed_prepared([self.encoder.prepare(image) for image in images])

    def encode_texts(self, texts: Sequence[str]) -> Vectors:
        return self.encoder.embed_tokens([tokens for tokens, _ in self.encoder.token_ids(texts)])

    def embed(self, pictures: Iterable[Picture], captions: Iterable[str]) -> Embeddings:
        """Raises PictureError, and keeps what it had embedded by then."""
        encoder, size = self.encoder, self.encoder.image_batch
        keys = {p: (source_digest(p), p.crop) for p in dict.fromkeys(pictures)}
        by_key = {key: picture for picture, key in keys.items()}
        seen = self._pictures.get(
            by_key, lambda ks: self.encode_images(by_key[k].open() for k in ks)
        )
        unseen = [key for key in by_key if key not in seen]
        # Pictures are decoded while the captions, and then earlier pictures, are embedded.
        with prefetched(lambda key: encoder.prepare(by_key[key].open()), unseen, 2 * size) as ready:
            vectors, truncated = self._embed_captions(list(dict.fromkeys(captions)))
            for start in range(0, len(unseen), size):
                embedded = encoder.embed_prepared(list(islice(ready, size)))
                seen |= self._pictures.put(unseen[start : start + size], embedded)
        return Embeddings({p: seen[key] for p, key in keys.items()}, vectors, truncated)

    def _embed_captions(self, texts: Sequence[str]) -> tuple[dict[str, Vectors], frozenset[str]]:
        """Captions are keyed on their tokens, so those that tokenise alike tie exactly."""
        rows = dict(zip(texts, self.encoder.token_ids(texts) if texts else (), strict=True))
        keys = {text: tokens for text, (tokens, _) in rows.items()}
        seen = self._captions.get(keys.values(), self.encoder.embed_tokens)
        unseen = {key: self.encoder.text_size(key) for key in keys.values() if key not in seen}
        for batch in _batches(unseen, self.encoder.text_batch):
            seen |= self._captions.put(batch, self.encoder.embed_tokens(batch))
        truncated = frozenset(text for text, (_, is_cut) in rows.items() if is_cut)
        return {text: seen[key] for text, key in keys.items()}, truncated


def embedder_of(model: Any) -> Embedder:
    return model if isinstance(model, Embedder) else Embedder(_UserEncoder(model))


@dataclass(frozen=True, slots=True)
class Embeddings:
    """Unit vectors. Inputs that the model cannot tell apart share the very same one."""

    pictures: Mapping[Picture, Vectors]
    captions: Mapping[str, Vectors]
    truncated: frozenset[str]


class _EmbeddingCache:
    """One tower's unit vectors: the recent ones in memory, and the rest in the feature store."""

    def __init__(self, size: int, stored: TowerCache | None = None) -> None:
        self._recent = LRUCache[Any, Any](size // 16 if stored else size)
        self._stored = stored

    def get(self, keys: Collection[Any], embed: Callable[[Any], Vectors]) -> dict[Any, Vectors]:
        """`embed` recomputes the few stored vectors that the store checks."""
        found = {key: self._recent[key] for key in keys if key in self._recent}
        if self._stored:
            missing = {digest_of(key): key for key in keys if key not in found}

            def recompute(digests: Sequence[str]) -> Iterable[bytes]:
                return map(bytes, embed([missing[digest] for digest in digests]))

            for digest, value in self._stored.recall(missing, recompute).items():
                key = missing[digest]
                found[key] = self._remember(key, np.frombuffer(value, np.float32))
        return found

    def put(self, keys: Sequence[Any], vectors: Vectors) -> dict[Any, Vectors]:
        fresh = list(zip(keys, vectors, strict=True))
        if self._stored and np.isfinite(vectors).all():  # NaN would fail a later run's check.
            self._stored.keep({digest_of(key): bytes(vector) for key, vector in fresh})
        return {key: self._remember(key, vector) for key, vector in fresh}

    def _remember(self, key: object, vector: Vectors) -> Any:
        # A zero vector has no cosine. It becomes NaN, which fails its own rows.
        with np.errstate(all="ignore"):
            unit = self._recent[key] = vector / np.linalg.norm(vector)
        return unit


def _batches(sizes: Mapping[Any, int], capacity: int) -> Iterator[list[Any]]:
    """Sorted, so that captions with a common prefix or a similar length share a batch."""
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


class _UserEncoder:
    """Any ContrastiveModel, as a TorchEncoder. A caption's length and text stand for its tokens."""

    image_batch, text_batch, notes = 64, 256, ()

    def __init__(self, model: Any) -> None:
        self._model = model

    def token_ids(self, texts: Sequence[str]) -> list[tuple[Any, bool]]:
        return [((len(text), text), False) for text in texts]

    def text_size(self, key: object) -> int:
        return 1

    def embed_tokens(self, keys: Sequence[Any]) -> Vectors:
        return self._call("encode_texts", [text for _, text in keys])

    def prepare(self, image: Any) -> Any:
        return image

    def embed_prepared(self, prepared: list[Any]) -> Vectors:
        return self._call("encode_images", prepared)

    def _call(self, method: str, inputs: Sequence[Any]) -> Vectors:
        output = getattr(self._model, method)(inputs)
        wanted = f"{type(self._model).__name__}.{method} must return one row of numbers per input"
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
