"""A contrastive model in torch, with a fast path for each tower that a probe shows to be exact.

An embedding is read at one position, so the fast path's last layer computes only that position. In
a causal tower it also skips the padding, and computes the captions' common prefixes once.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MethodType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from pytest_vlmcomp.models.accelerator import attention_for_any_shape, send
from pytest_vlmcomp.models.devices import is_out_of_memory
from pytest_vlmcomp.models.feature_store import FeatureStore, TowerCache
from pytest_vlmcomp.models.tower_digests import within_rounding

Vectors = NDArray[np.float32]
Step = Callable[[Tensor], Tensor]
Ids = tuple[int, ...]
Pixels = Mapping[str, Tensor]
"""One or more pictures, as the image tower's arguments."""

FILLER = -1
"""Follows the shorter captions of a batch, if `token_ids` does not pad them."""

# On a CPU, larger activations fall out of the caches and are mapped afresh at every layer.
CPU_BATCH_TOKENS = 2_048
GPU_BATCH_TOKENS = 32_768

# As in a real batch, two share a prefix, and their total length exceeds the context.
_PROBE_CAPTIONS = ("a dog", "a dog is left of a red cube " * 5, "two cats on it " * 10)


@dataclass(frozen=True, slots=True)
class Layer:
    """A pre-norm block, as calls to the model's own modules, so that adapters still apply."""

    norm: Step
    query: Step
    key: Step
    value: Step
    heads: int
    scale: float
    project: Step
    feed_forward: Step
    """With its own norm."""

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.project(attended)
        return x + self.feed_forward(x)

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        q, k, v = (t.unflatten(-1, (self.heads, -1)).transpose(1, 2) for t in (q, k, v))
        out = scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=self.scale)
        return out.transpose(1, 2).flatten(2)


@dataclass(frozen=True, slots=True)
class TextTower:
    embed: Callable[[Tensor, Tensor], Tensor]
    """From token ids and their positions."""
    layers: Sequence[Layer]
    head: Step
    causal: bool
    pooled_position: Callable[[Ids], int]

    def size(self, ids: Ids) -> int:
        return self.pooled_position(ids) + 1 if self.causal else len(ids)

    def __call__(self, rows: Sequence[Ids], device: torch.device) -> Tensor:
        if self.causal:
            return self.head(self._run_trie([ids[: self.size(ids)] for ids in rows], device))
        tokens = send(rows, device)
        x = self.embed(tokens, torch.arange(tokens.shape[1], device=device)[None])
        pooled = send([self.pooled_position(ids) for ids in rows], device)
        return self.head(run_pooled(self.layers, x, pooled))

    def _run_trie(self, rows: Sequence[Ids], device: torch.device) -> Tensor:
        """Each distinct prefix is one node. Only attention sees the nodes laid out as rows."""
        width = max(map(len, rows))
        first_cells: dict[Ids, int] = {}  # Where each prefix first ends, counting row by row.
        for row, ids in enumerate(rows):
            for position in range(len(ids)):
                first_cells.setdefault(ids[: position + 1], row * width + position)
        nodes = {prefix: node for node, prefix in enumerate(first_cells)}
        # A short row repeats its last node, which causality hides.
        grid = send([[nodes[ids[: end + 1]] for end in range(width)] for ids in rows], device)
        tokens = send([prefix[-1] for prefix in nodes], device)
        cells = send(list(first_cells.values()), device)

        def as_rows(values: Tensor) -> Tensor:
            return values.index_select(0, grid.flatten()).view(*grid.shape, -1)

        # One row a node, because embedding layers refuse a row longer than the context.
        x = self.embed(tokens[:, None], (cells % width)[:, None])[:, 0]
        *earlier, last = self.layers
        for layer in earlier:
            h = layer.norm(x)
            q, k, v = (as_rows(step(h)) for step in (layer.query, layer.key, layer.value))
            attended = layer.attend(q, k, v, causal=True)
            x = layer.finish(x, attended.flatten(0, 1).index_select(0, cells))
        h, ends = last.norm(x), grid[:, -1]
        lengths = send(list(map(len, rows)), device)
        mask = torch.arange(width, device=device) < lengths[:, None, None, None]
        attended = last.attend(
            last.query(h[ends])[:, None], as_rows(last.key(h)), as_rows(last.value(h)), mask
        )
        return last.finish(x[ends], attended[:, 0])


def run_pooled(layers: Sequence[Layer], x: Tensor, position: Tensor | int) -> Tensor:
    """A bidirectional tower's last hidden state at one position of each row."""
    *earlier, last = layers
    for layer in earlier:
        h = layer.norm(x)
        x = layer.finish(x, layer.attend(layer.query(h), layer.key(h), layer.value(h)))
    h, rows = last.norm(x), torch.arange(len(x), device=x.device)
    attended = last.attend(last.query(h[rows, position])[:, None], last.key(h), last.value(h))
    return last.finish(x[rows, position], attended[:, 0])


def are_unmodified(*methods: object) -> bool:
    """True if the methods are the library's own, and their modules have no hooks.

    A fast path bypasses them. It would lose a small change there, which the probe could take for
    16-bit rounding.
    """
    return all(
        isinstance(method, MethodType)
        and method.__module__.startswith(("transformers.", "open_clip."))
        and isinstance(module := method.__self__, torch.nn.Module)
        and not (module._forward_hooks or module._forward_pre_hooks)
        for method in methods
    )


@dataclass(frozen=True, slots=True)
class TorchEncoder:
    device: torch.device
    dtype: torch.dtype
    image_tokens: int
    token_ids: Callable[[Sequence[str]], Sequence[tuple[Ids, bool]]]
    """Each caption's ids, and whether it was cut."""
    preprocess: Callable[[Image.Image], Pixels]
    plain_text: Callable[[Tensor], Tensor]
    plain_image: Callable[[Pixels], Tensor]
    image_digest: Callable[..., str | None]
    """A `tower_digest` that still takes more settings."""
    text_digest: Callable[..., str | None]
    fast_text: TextTower | None = None
    fast_image: Callable[[Pixels], Tensor] | None = None
    notes: tuple[str, ...] = ()

    @property
    def text_batch(self) -> int:
        return CPU_BATCH_TOKENS if self.device.type == "cpu" else GPU_BATCH_TOKENS

    @property
    def image_batch(self) -> int:
        return max(1, min(128, self.text_batch // self.image_tokens))

    def text_size(self, ids: Ids) -> int:
        """How much of `text_batch` a caption takes up."""
        return self.fast_text.size(ids) if self.fast_text else len(ids)

    @torch.no_grad()
    def embed_tokens(self, keys: Sequence[Ids]) -> Vectors:
        with attention_for_any_shape():
            if self.fast_text:
                return _vectors(self.fast_text(keys, self.device))
            ids = pad_sequence(list(map(torch.tensor, keys)), True, FILLER)
            return _vectors(self.plain_text(send(ids, self.device)))

    def prepare(self, image: Image.Image) -> Pixels:
        """Called from several threads at once."""
        return {
            name: tensor.to(self.dtype) if tensor.is_floating_point() else tensor
            for name, tensor in self.preprocess(image).items()
        }

    @torch.no_grad()
    def embed_prepared(self, prepared: Sequence[Pixels]) -> Vectors:
        pixels = {
            name: send(torch.cat([one[name] for one in prepared]), self.device)
            for name in prepared[0]
        }
        with attention_for_any_shape():
            return _vectors((self.fast_image or self.plain_image)(pixels))

    def tower_caches(self, store: FeatureStore) -> Iterator[TowerCache | None]:
        """The image and text towers' parts of the store. None for a tower without a digest."""

        def agree(*values: bytes) -> bool:
            stored, fresh = (torch.frombuffer(bytearray(v), dtype=torch.float32) for v in values)
            return within_rounding(stored, fresh, self.dtype)

        # A transform's repr may be incomplete, so its output on a test image is digested too.
        for digest in self.image_digest(self.preprocess(_noise())), self.text_digest():
            yield TowerCache(store, digest, agree) if digest else None


def with_fast_paths(
    encoder: TorchEncoder, text: Callable[[], Any], image: Callable[[], Any]
) -> TorchEncoder:
    """Add each fast path that can be built and gives what the model's own forward pass gives."""
    ids = [row for row, _ in encoder.token_ids(_PROBE_CAPTIONS)]
    encoder = _probed(encoder, "text", text, lambda e: e.embed_tokens(ids))
    return _probed(encoder, "image", image, lambda e: e.embed_prepared([e.prepare(_noise())]))


def _probed(
    plain: TorchEncoder, tower: str, build: Callable[[], Any], run: Callable[[Any], Vectors]
) -> TorchEncoder:
    try:
        if (built := build()) is None:
            return plain
        fast, expected = replace(plain, **{f"fast_{tower}": built}), run(plain)
        tolerance = max(1e-4, 8 * torch.finfo(plain.dtype).eps) * np.linalg.norm(expected, axis=1)
        if np.all(np.linalg.norm(run(fast) - expected, axis=1) <= tolerance):
            return fast
    except Exception as failure:  # It reads private parts, and wrapped layers may need forward().
        if is_out_of_memory(failure):
            raise
    note = f"The {tower} tower runs the plain, slower way: its fast path failed a check."
    return replace(plain, notes=(*plain.notes, note))


def _noise() -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 48, 3), dtype=np.uint8))


def _vectors(output: Tensor) -> Vectors:
    return output.float().cpu().numpy()
