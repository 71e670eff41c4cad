"""A contrastive model in torch, run by its lean towers wherever a probe shows them to be exact."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pytest_vlmcomp.models.accelerator import attention_for_any_shape, send
from pytest_vlmcomp.models.contrastive.embedder import Tokens, Vectors
from pytest_vlmcomp.models.contrastive.lean_towers import Ids, TextTower
from pytest_vlmcomp.models.devices import is_out_of_memory
from pytest_vlmcomp.models.feature_store import FeatureStore, Shelf
from pytest_vlmcomp.models.tower_digests import within_rounding

Pixels = Mapping[str, Tensor]
"""One or more pictures, as the image tower's arguments."""

FILLER = -1
"""Follows the shorter captions of a batch, if `token_ids` does not pad them."""

# On a CPU, larger activations fall out of the caches and are mapped afresh at every layer.
CPU_BATCH_TOKENS = 2_048
GPU_BATCH_TOKENS = 32_768

# Two start alike, and together they are longer than any usual context, as a real batch is.
_PROBE_CAPTIONS = ("a dog", "a dog is left of a red cube " * 5, "two cats on it " * 10)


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
    lean_text: TextTower | None = None
    lean_image: Callable[[Pixels], Tensor] | None = None
    notes: tuple[str, ...] = ()

    @property
    def text_batch(self) -> int:
        return CPU_BATCH_TOKENS if self.device.type == "cpu" else GPU_BATCH_TOKENS

    @property
    def image_batch(self) -> int:
        return max(1, min(128, self.text_batch // self.image_tokens))

    def tokenize(self, texts: Sequence[str]) -> Sequence[Tokens]:
        size = self.lean_text.size if self.lean_text else len
        return [Tokens(ids, size(ids), cut) for ids, cut in self.token_ids(texts)]

    @torch.no_grad()
    def embed_tokens(self, keys: Sequence[Ids]) -> Vectors:
        with attention_for_any_shape():
            if self.lean_text:
                return _vectors(self.lean_text(keys, self.device))
            ids = pad_sequence(list(map(torch.tensor, keys)), True, FILLER)
            return _vectors(self.plain_text(send(ids, self.device)))

    def prepare(self, image: Image.Image) -> Pixels:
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
            return _vectors((self.lean_image or self.plain_image)(pixels))

    def shelves(self, store: FeatureStore) -> Iterator[Shelf | None]:
        def agree(*values: bytes) -> bool:
            stored, fresh = (torch.frombuffer(bytearray(v), dtype=torch.float32) for v in values)
            return within_rounding(stored, fresh, self.dtype)

        # A transform need not describe all that it does, so what it makes of a picture counts too.
        for digest in self.image_digest(self.preprocess(_noise())), self.text_digest():
            yield Shelf(store, digest, agree) if digest else None


def with_lean_towers(
    encoder: TorchEncoder, text: Callable[[], Any], image: Callable[[], Any]
) -> TorchEncoder:
    """Add each lean tower that can be built and gives what the model's own forward pass gives."""
    ids = [row for row, _ in encoder.token_ids(_PROBE_CAPTIONS)]
    encoder = _probed(encoder, "text", text, lambda e: e.embed_tokens(ids))
    return _probed(encoder, "image", image, lambda e: e.embed_prepared([e.prepare(_noise())]))


def _probed(
    plain: TorchEncoder,
    tower: str,
    build: Callable[[], Any],
    run: Callable[[TorchEncoder], Vectors],
) -> TorchEncoder:
    try:
        if (built := build()) is None:
            return plain
        lean, expected = replace(plain, **{f"lean_{tower}": built}), run(plain)
        tolerance = max(1e-4, 8 * torch.finfo(plain.dtype).eps) * np.linalg.norm(expected, axis=1)
        if np.all(np.linalg.norm(run(lean) - expected, axis=1) <= tolerance):
            return lean
    except Exception as failure:  # It reads private parts, and wrapped layers may need forward().
        if is_out_of_memory(failure):
            raise
    note = f"The {tower} tower runs the plain, slower way: the short cut differed on a probe."
    return replace(plain, notes=(*plain.notes, note))


def _noise() -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 48, 3), dtype=np.uint8))


def _vectors(output: Tensor) -> Vectors:
    return output.float().cpu().numpy()
