"""Running the processor and the vision tower once for each picture."""

import io
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor

from pytest_vlmcomp.models.accelerator import send
from pytest_vlmcomp.models.devices import prefetched
from pytest_vlmcomp.models.feature_store import FeatureStore, TowerCache
from pytest_vlmcomp.models.generative.codec import Layout, PromptCodec, Tokens, View
from pytest_vlmcomp.models.generative.network import Network
from pytest_vlmcomp.models.tower_digests import tower_digest, within_rounding

CACHE_BYTES = 512 * 2**20
_REPRODUCED = {
    *("inputs_embeds", "attention_mask", "position_ids", "cache_position"),
    *("visual_pos_masks", "deepstack_visual_embeds", "per_layer_inputs"),
}
"""The language model's inputs that the shared path builds for itself."""
_LANGUAGE_SETTINGS = {"text_config", "vocab_size", "bos_token_id", "eos_token_id", "pad_token_id"}


@dataclass(frozen=True)
class Features:
    """A picture as the language model sees it."""

    embeddings: Tensor
    """For each token, its input and then anything that is added to it after early layers."""
    words: Tensor
    """For each token, its id if its input is a word's embedding, or -1 if the tower made it."""
    positions: Tensor
    """One row per axis and one column per token, starting from 0."""
    sees_next: Tensor
    """Whether each token attends to the next: one row for full layers, one for sliding ones."""
    edges: tuple[str, str]

    @property
    def width(self) -> int:
        return len(self.words)


class Pictures(dict[int, Features]):
    """Features by view id. Those ids are negative, which tells them from the ids of text tokens."""

    def width_of(self, items: Tokens) -> int:
        return len(items) + sum(self[item].width - 1 for item in items if item < 0)

    def position_after(self, items: Tokens) -> int:
        return len(items) + sum(int(self[item].positions.max()) for item in items if item < 0)


class FeatureCache:
    """Keeps recent features in memory: `CACHE_BYTES`, or a sixteenth of that with a store."""

    def __init__(self, network: Network, codec: PromptCodec) -> None:
        self._network, self._codec = network, codec
        self._recent = LRUCache[int, Features](CACHE_BYTES, lambda one: one.embeddings.nbytes)
        self._on_disk: TowerCache | None = None
        convolutions = (m for m in network.model.modules() if isinstance(m, torch.nn.Conv2d))
        self._patch_embeddings = [m for m in convolutions if m.kernel_size == m.stride != (1, 1)]

    def reuse(self, store: FeatureStore) -> None:
        """Keep features on disk too, under a digest of everything but the language model."""
        model, processor = self._network.model, self._codec.processor
        language = model.get_decoder(), model.get_output_embeddings()
        names = [name for name, module in model.named_modules() if module in language]
        config = {k: v for k, v in model.config.to_dict().items() if k not in _LANGUAGE_SETTINGS}
        classes = type(processor), type(processor.image_processor)
        controls = processor.tokenizer.get_added_vocab()
        if tower := tower_digest(model, names, config, processor.to_dict(), classes, controls):
            self._on_disk = TowerCache(store, tower, self._agree)
            self._recent = LRUCache(CACHE_BYTES // 16, self._recent.getsizeof)

    def stream(self, wanted: Sequence[Sequence[View]]) -> Generator[Pictures, None, None]:
        """Yield each set's features, while threads preprocess the next pictures."""
        missing = {view.id: view for views in wanted for view in views if not self._has(view)}
        ahead = 8 if self._network.device.type == "cuda" else 1
        found = Pictures()
        with prefetched(self._codec.expand, list(missing.values()), ahead) as prepared:
            for views in wanted:
                # Look in the previous set too, so that a full cache never loses demonstrations.
                previous, found = found, Pictures()
                for view in views:
                    known = found.get(view.id) or previous.get(view.id) or self._recent.get(view.id)
                    if missing.pop(view.id, None):
                        known = self._compute(view, *next(prepared))
                    found[view.id] = known or self._load(view)
                    with suppress(ValueError):  # It is larger than the whole cache.
                        self._recent[view.id] = found[view.id]
                yield found

    def _has(self, view: View) -> bool:
        return view.id in self._recent or bool(self._on_disk and self._on_disk.holds(str(view.id)))

    def _compute(self, view: View, layout: Layout, inputs: Any) -> Features:
        features = self._embed(layout, inputs)
        if self._on_disk:
            self._on_disk.keep({str(view.id): _packed(features)})
        return features

    def _load(self, view: View) -> Features:
        """Read the features from the store, or compute them if they have been evicted."""

        def compute(_: object) -> list[bytes]:
            return [_packed(self._embed(*self._codec.expand(view)))]

        if not (self._on_disk and (found := self._on_disk.recall([str(view.id)], compute))):
            return self._compute(view, *self._codec.expand(view))
        features = _unpacked(*found.values())
        # The words among its tokens belong to the language model, which may have been tuned since.
        is_word = features.words >= 0
        features.embeddings[is_word, 0] = self._network.embed_words(features.words[is_word]).cpu()
        return replace(features, embeddings=send(features.embeddings, self._network.device))

    def _agree(self, stored: bytes, fresh: bytes) -> bool:
        old, new = _unpacked(stored), _unpacked(fresh)
        own, dtype = new.words < 0, self._network.dtype
        return (
            torch.equal(old.words, new.words)
            and torch.equal(old.positions, new.positions)
            and torch.equal(old.sees_next, new.sees_next)
            and within_rounding(old.embeddings[own], new.embeddings[own], dtype)
        )

    def _embed(self, layout: Layout, processed: Any) -> Features:
        """Run the model on the picture alone, and capture its language model's inputs."""
        network, core = self._network, slice(layout.core.start, layout.core.stop)
        inputs, width = network.place(processed), len(layout.core)
        with ExitStack() as hooks:
            for module in self._patch_embeddings:
                hooks.enter_context(module.register_forward_hook(_channels_last))
            _, given = network.arguments_of(network.model.get_decoder(), inputs)
        # Refuse inputs that sharing would drop, as their effect may be too small for the probe.
        for name in sorted(given.keys() - _REPRODUCED - inputs.keys()):
            if isinstance(given[name], Tensor | list | tuple):
                raise NotImplementedError(f"its language model also takes {name}")
        positions = torch.arange(width)[None]
        if given.get("position_ids") is not None:
            # A fourth axis, where there is one, comes first and only counts tokens.
            positions = given["position_ids"][..., 0, core].reshape(-1, width)[-3:].cpu()
        sees_next = _sees_next(given.get("attention_mask"), core)
        layers = [given["inputs_embeds"][0]]
        for added in given.get("deepstack_visual_embeds") or ():
            shown = given["visual_pos_masks"][0].to(layers[0].device)
            layers.append(torch.zeros_like(layers[0]).index_put((shown,), added.to(layers[0])))
        embeddings = torch.stack(layers, dim=1)[core].to(network.device)
        # Some placeholders have ids past the end of the vocabulary.
        last = network.model.config.get_text_config().vocab_size - 1
        ids = inputs["input_ids"][0, core].clamp(max=last)
        words = ids.where((network.embed_words(ids) == embeddings[:, 0]).all(-1), -1).cpu()
        return Features(embeddings, words, positions - positions.min(), sees_next, layout.edges)


def _channels_last(_module: object, _inputs: object, output: Tensor) -> Tensor:
    """SigLIP transposes its patches. In the usual layout, every later layer would copy them."""
    return output.contiguous(memory_format=torch.channels_last)


def _sees_next(masks: Any, core: slice) -> Tensor:
    """Read from the model's own masks where it lets an image's tokens attend both ways."""
    found = torch.zeros((2, core.stop - core.start), dtype=torch.bool)
    for row, kind in enumerate(("full_attention", "sliding_attention")):
        mask = masks.get(kind) if isinstance(masks, dict) else masks
        if mask is not None and mask.ndim == 4:
            to_next = mask[0, 0, core, core].diagonal(1)
            found[row, :-1] = to_next == 0 if mask.is_floating_point() else to_next
    return found


def _packed(features: Features) -> bytes:
    torch.save(vars(features), file := io.BytesIO())
    return file.getvalue()


def _unpacked(value: bytes) -> Features:
    return Features(**torch.load(io.BytesIO(value), map_location="cpu", weights_only=True))
