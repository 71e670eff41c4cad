"""Embedding each distinct picture and caption once, whichever contrastive model does it."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.picture import Picture, source_digest
from pytest_vlmcomp.models.protocols import CountsUsage, HasNotes

if TYPE_CHECKING:
    from PIL.Image import Image

Vectors = NDArray[np.float32]
_Recent = LRUCache[Hashable, Vectors]

MAX_PICTURES = 8_192
MAX_CAPTIONS = 32_768
DECODING_THREADS = 4


@dataclass(frozen=True, slots=True)
class Tokens:
    key: Any
    """All that the model sees of a caption. Hashable; keys that sort together batch well."""
    size: int
    """How much of a batch it takes up."""
    truncated: bool = False


class DualEncoder(Protocol):
    """A contrastive model, with the steps that need no accelerator set apart."""

    @property
    def image_batch(self) -> int: ...

    @property
    def text_batch(self) -> int:
        """The largest sum of `Tokens.size` in one call."""

    @property
    def notes(self) -> Sequence[str]: ...

    def tokenize(self, texts: Sequence[str]) -> Sequence[Tokens]: ...

    def embed_tokens(self, keys: Sequence[Any]) -> Vectors: ...

    def prepare(self, image: Image) -> Any:
        """Called from several threads at once."""

    def embed_prepared(self, prepared: Sequence[Any]) -> Vectors: ...


@dataclass(frozen=True, slots=True)
class Embeddings:
    """Unit vectors. Inputs that the model cannot tell apart share the very same one."""

    pictures: Mapping[Picture, Vectors]
    captions: Mapping[str, Vectors]
    truncated: frozenset[str]


class Embedder:
    """A ContrastiveModel that remembers its most recent embeddings."""

    def __init__(self, encoder: DualEncoder, notes: Sequence[str] = ()) -> None:
        self.encoder = encoder
        self._notes = tuple(notes)
        self._pictures = _Recent(MAX_PICTURES)
        self._captions = _Recent(MAX_CAPTIONS)

    @property
    def notes(self) -> Sequence[str]:
        return (*self._notes, *self.encoder.notes)

    def take_usage(self) -> Mapping[str, int]:
        return self.encoder.take_usage() if isinstance(self.encoder, CountsUsage) else {}

    def encode_images(self, images: Sequence[Image]) -> Vectors:
        return self.encoder.embed_prepared([self.encoder.prepare(image) for image in images])

    def encode_texts(self, texts: Sequence[str]) -> Vectors:
        return self.encoder.embed_tokens([tokens.key for tokens in self.encoder.tokenize(texts)])

    def embed(self, pictures: Iterable[Picture], captions: Iterable[str]) -> Embeddings:
        """Raises PictureError, and keeps what it had embedded by then."""
        keys = {p: (source_digest(p), p.crop) for p in dict.fromkeys(pictures)}
        seen: dict[Any, Vectors] = {
            k: self._pictures[k] for k in keys.values() if k in self._pictures
        }
        unseen = {key: picture for picture, key in keys.items() if key not in seen}
        pool = ThreadPoolExecutor(DECODING_THREADS, "vlmcomp-decode")
        try:
            jobs = (pool.submit(self._prepare, picture) for picture in unseen.values())
            # Pictures are decoded while the captions, and then earlier pictures, are embedded.
            ahead = deque(islice(jobs, 2 * self.encoder.image_batch))
            vectors, truncated = self._embed_captions(list(dict.fromkeys(captions)))
            seen |= self._embed_pictures(list(unseen), ahead, jobs)
        finally:
            pool.shutdown(cancel_futures=True)
        return Embeddings({p: seen[key] for p, key in keys.items()}, vectors, truncated)

    def _prepare(self, picture: Picture) -> Any:
        return self.encoder.prepare(picture.open())

    def _embed_pictures(
        self, keys: Sequence[Hashable], ahead: deque[Future[Any]], jobs: Iterator[Future[Any]]
    ) -> dict[Hashable, Vectors]:
        found: dict[Hashable, Vectors] = {}
        size = self.encoder.image_batch
        for start in range(0, len(keys), size):
            batch = keys[start : start + size]
            prepared = [ahead.popleft().result() for _ in batch]
            ahead.extend(islice(jobs, size))
            found |= _keep(self._pictures, batch, self.encoder.embed_prepared(prepared))
        return found

    def _embed_captions(self, texts: Sequence[str]) -> tuple[dict[str, Vectors], frozenset[str]]:
        tokens = dict(zip(texts, self.encoder.tokenize(texts) if texts else (), strict=True))
        seen = {t.key: self._captions[t.key] for t in tokens.values() if t.key in self._captions}
        unseen = {t.key: t.size for t in tokens.values() if t.key not in seen}
        for batch in _batches(unseen, self.encoder.text_batch):
            seen |= _keep(self._captions, batch, self.encoder.embed_tokens(batch))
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


def _keep(recent: _Recent, keys: Sequence[Hashable], vectors: Vectors) -> dict[Hashable, Vectors]:
    # A zero vector has no cosine. It becomes NaN, which fails its own rows.
    with np.errstate(all="ignore"):
        found = {key: v / np.linalg.norm(v) for key, v in zip(keys, vectors, strict=True)}
    recent.update(found)
    return found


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

    def tokenize(self, texts: Sequence[str]) -> Sequence[Tokens]:
        return [Tokens((len(text), text), 1) for text in texts]

    def embed_tokens(self, keys: Sequence[Any]) -> Vectors:
        return self._call("encode_texts", [text for _, text in keys])

    def prepare(self, image: Image) -> Image:
        return image

    def embed_prepared(self, prepared: Sequence[Any]) -> Vectors:
        return self._call("encode_images", list(prepared))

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
