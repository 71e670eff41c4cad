"""Each picture through the processor and the vision tower once."""

import io
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from cachetools import LRUCache
from torch import Tensor

from pytest_vlmcomp.models.accelerator import send
from pytest_vlmcomp.models.devices import prefetched
from pytest_vlmcomp.models.feature_store import FeatureStore, TowerCache
from pytest_vlmcomp.models.generative.codec import Expansion, PromptCodec, View
from pytest_vlmcomp.models.generative.network import Network
from pytest_vlmcomp.models.tower_digests import tower_digest, within_rounding

CACHE_BYTES = 512 * 2**20
_REPRODUCED = {
    *("inputs_embeds", "attention_mask", "position_ids", "cache_position"),
    *("visual_pos_masks", "deepstack_visual_embeds"),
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
    two_way: Tensor
    """Tokens that also attend to later tokens of the same unbroken run."""
    edges: tuple[str, str]

    @property
    def width(self) -> int:
        return len(self.two_way)


class FeatureCache:
    """Keeps the latest features, up to `CACHE_BYTES`: a sixteenth of that with a store."""

    def __init__(self, network: Network, codec: PromptCodec) -> None:
        self._network, self._codec = network, codec
        self._kept = LRUCache[int, Features](CACHE_BYTES, lambda kept: kept.embeddings.nbytes)
        self._tower_cache: TowerCache | None = None

    def reuse(self, store: FeatureStore) -> None:
        model, processor = self._network.model, self._codec.processor
        language = model.get_decoder(), model.get_output_embeddings()
        names = [name for name, module in model.named_modules() if module in language]
        config = {k: v for k, v in model.config.to_dict().items() if k not in _LANGUAGE_SETTINGS}
        classes = type(processor), type(processor.image_processor)
        controls = processor.tokenizer.get_added_vocab()
        if tower := tower_digest(model, names, config, processor.to_dict(), classes, controls):
            self._tower_cache = TowerCache(store, tower, self._agree)
            self._kept = LRUCache(CACHE_BYTES // 16, self._kept.getsizeof)

    def stream(
        self, wanted: Sequence[Sequence[View]]
    ) -> Generator[dict[int, Features], None, None]:
        """The features of each set of pictures, by id, while threads prepare those to come."""
        missing = {view.id: view for views in wanted for view in views if not self._has(view)}
        ahead = 8 if self._network.device.type == "cuda" else 1
        found: dict[int, Features] = {}
        with prefetched(self._codec.expand, list(missing.values()), ahead) as prepared:
            for views in wanted:
                # The last set is still at hand, so demonstrations outlast even a full cache.
                previous, found = found, {}
                for view in views:
                    known = found.get(view.id) or previous.get(view.id) or self._kept.get(view.id)
                    if missing.pop(view.id, None):
                        known = self._fresh(view, next(prepared))
                    found[view.id] = known or self._stored(view) or self._fresh(view)
                    with suppress(ValueError):  # It is larger than the whole cache.
                        self._kept[view.id] = found[view.id]
                yield found

    def _has(self, view: View) -> bool:
        return view.id in self._kept or bool(
            self._tower_cache and self._tower_cache.holds(str(view.id))
        )

    def _fresh(self, view: View, expansion: Expansion | None = None) -> Features:
        features = self._embed(expansion or self._codec.expand(view))
        if self._tower_cache:
            self._tower_cache.keep({str(view.id): _packed(features)})
        return features

    def _stored(self, view: View) -> Features | None:
        def compute(_: object) -> list[bytes]:
            return [_packed(self._embed(self._codec.expand(view)))]

        if not (self._tower_cache and (found := self._tower_cache.recall([str(view.id)], compute))):
            return None
        features = _unpacked(*found.values())
        # The words among its tokens belong to the language model, which may have been tuned since.
        is_word = features.words >= 0
        features.embeddings[is_word, 0] = self._embed_words(features.words[is_word]).cpu()
        return replace(features, embeddings=send(features.embeddings, self._network.device))

    def _agree(self, stored: bytes, fresh: bytes) -> bool:
        old, new = _unpacked(stored), _unpacked(fresh)
        own, dtype = new.words < 0, self._network.dtype
        return (
            torch.equal(old.words, new.words)
            and torch.equal(old.positions, new.positions)
            and within_rounding(old.embeddings[own], new.embeddings[own], dtype)
        )

    def _embed_words(self, ids: Tensor) -> Tensor:
        network = self._network
        embedded: Tensor = network.model.get_input_embeddings()(send(ids, network.device))
        return embedded.to(network.device)

    def _embed(self, expansion: Expansion) -> Features:
        """Let the model prepare the picture its own way, and stop it at the language model."""
        network, core = self._network, expansion.core
        inputs = network.place(expansion.inputs)
        with network.patch_by_patch():
            _, given = network.arguments_of(network.model.get_decoder(), inputs)
        _refuse_side_inputs(given, expansion.inputs.keys())
        positions = torch.arange(expansion.width)[None]
        if given.get("position_ids") is not None:
            # A fourth axis, where there is one, comes first and only counts tokens.
            positions = given["position_ids"][..., 0, core].reshape(-1, expansion.width)[-3:].cpu()
        two_way = torch.zeros(expansion.width, dtype=torch.bool)
        if "token_type_ids" in expansion.inputs:
            two_way = expansion.inputs["token_type_ids"][0, core] == 1
        layers = [given["inputs_embeds"][0]]
        for added in given.get("deepstack_visual_embeds") or ():
            shown = given["visual_pos_masks"][0].to(layers[0].device)
            layers.append(torch.zeros_like(layers[0]).index_put((shown,), added.to(layers[0])))
        embeddings = torch.stack(layers, dim=1)[core].to(network.device)
        # Some placeholders have ids past the end of the vocabulary.
        last = network.model.config.get_text_config().vocab_size - 1
        ids = inputs["input_ids"][0, core].clamp(max=last)
        words = ids.where((self._embed_words(ids) == embeddings[:, 0]).all(-1), -1)
        return Features(embeddings, words, positions - positions.min(), two_way, expansion.edges)


def _packed(features: Features) -> bytes:
    torch.save(vars(features), file := io.BytesIO())
    return file.getvalue()


def _unpacked(value: bytes) -> Features:
    return Features(**torch.load(io.BytesIO(value), map_location="cpu", weights_only=True))


def _refuse_side_inputs(given: Mapping[str, object], passed_through: Collection[str]) -> None:
    """A picture that also enters by another way could change too little to fail the probe."""
    for name in sorted(given.keys() - _REPRODUCED - set(passed_through)):
        if isinstance(given[name], Tensor | list | tuple):
            raise NotImplementedError(f"its language model also takes {name}")
