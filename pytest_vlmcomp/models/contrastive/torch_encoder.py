"""A contrastive model in torch, run by its lean towers wherever a probe shows them to be exact."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pytest_vlmcomp.models.accelerator import attention_for_any_shape, send
from pytest_vlmcomp.models.contrastive.embedder import Tokens, Vectors
from pytest_vlmcomp.models.contrastive.lean_towers import Ids, TextTower
from pytest_vlmcomp.models.devices import is_out_of_memory

Pixels = Mapping[str, Tensor]
"""One or more pictures, as the image tower's arguments."""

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
    """Each caption padded to the context length, and whether it was cut."""
    preprocess: Callable[[Image.Image], Pixels]
    plain_text: Callable[[Tensor], Tensor]
    plain_image: Callable[[Pixels], Tensor]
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
            return _vectors(self.plain_text(send(torch.tensor(keys), self.device)))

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

    def plain(self) -> "TorchEncoder":
        return replace(self, lean_text=None, lean_image=None)


def probed(encoder: TorchEncoder) -> TorchEncoder:
    """Drop each lean tower that does not give what the model's own forward pass gives."""
    ids = [row for row, _ in encoder.token_ids(_PROBE_CAPTIONS)]
    if encoder.lean_text and not _agrees(encoder, lambda e: e.embed_tokens(ids)):
        encoder = replace(encoder, lean_text=None, notes=(*encoder.notes, _slower("text")))
    if encoder.lean_image:
        noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)
        pixels = [encoder.prepare(Image.fromarray(noise))]
        if not _agrees(encoder, lambda e: e.embed_prepared(pixels)):
            encoder = replace(encoder, lean_image=None, notes=(*encoder.notes, _slower("image")))
    return encoder


def _agrees(encoder: TorchEncoder, run: Callable[[TorchEncoder], Vectors]) -> bool:
    expected = run(encoder.plain())
    try:
        error = np.linalg.norm(run(encoder) - expected, axis=1)
    except Exception as failure:  # Sharded or wrapped layers may run only through forward().
        if is_out_of_memory(failure):
            raise
        return False
    tolerance = max(1e-4, 8 * torch.finfo(encoder.dtype).eps)
    return bool(np.all(error <= tolerance * np.linalg.norm(expected, axis=1)))


def _slower(tower: str) -> str:
    return f"The {tower} tower runs the plain, slower way: the short cut differed on a probe."


def _vectors(output: Tensor) -> Vectors:
    return output.float().cpu().numpy()
