"""Each picture through the processor and the vision tower once."""

from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray
from torch import Tensor

from pytest_vlmcomp.models.generative.encoding import Expansion, PromptEncoder, View, prefetched
from pytest_vlmcomp.models.generative.network import Indices, Network

CACHE_BYTES = 512 * 2**20
_REPRODUCED = {
    *("inputs_embeds", "attention_mask", "position_ids", "cache_position"),
    *("visual_pos_masks", "deepstack_visual_embeds"),
}
"""The language model's inputs that the shared path builds for itself."""


@dataclass(frozen=True, slots=True)
class Features:
    """A picture as the language model sees it."""

    embeddings: Tensor
    """For each token, its input and then anything that is added to it after early layers."""
    positions: Indices
    """One row per axis and one column per token, starting from 0."""
    two_way: NDArray[np.bool_]
    """Tokens that also attend to later tokens of the same unbroken run."""
    edges: tuple[str, str]

    @property
    def width(self) -> int:
        return len(self.two_way)


class FeatureCache:
    """Keeps the most recently used features, up to `CACHE_BYTES`."""

    def __init__(self, network: Network, encoder: PromptEncoder) -> None:
        self._network, self._encoder = network, encoder
        self._kept = LRUCache[int, Features](CACHE_BYTES, lambda kept: kept.embeddings.nbytes)

    def stream(
        self, wanted: Sequence[Sequence[View]]
    ) -> Generator[dict[int, Features], None, None]:
        """The features of each set of pictures, by id, while threads prepare those to come."""
        missing = {view.id: view for views in wanted for view in views if view.id not in self._kept}
        ahead = 8 if self._network.device.type == "cuda" else 1
        found: dict[int, Features] = {}
        with closing(prefetched(self._encoder.expand, list(missing.values()), ahead)) as prepared:
            for views in wanted:
                # The last set is still at hand, so demonstrations outlast even a full cache.
                previous, found = found, {}
                for view in views:
                    known = found.get(view.id) or previous.get(view.id) or self._kept.get(view.id)
                    if missing.pop(view.id, None):
                        known = self._embed(next(prepared))
                    found[view.id] = known or self._embed(self._encoder.expand(view))
                    with suppress(ValueError):  # It is larger than the whole cache.
                        self._kept[view.id] = found[view.id]
                yield found

    def _embed(self, expansion: Expansion) -> Features:
        """Let the model prepare the picture its own way, and stop it at the language model."""
        network, core = self._network, expansion.core
        inputs = network.place(expansion.inputs)
        with network.patch_by_patch():
            _, given = network.arguments_of(network.model.get_decoder(), inputs)
        _refuse_side_inputs(given, expansion.inputs.keys())
        positions = np.arange(expansion.width)[None]
        if given.get("position_ids") is not None:
            # A fourth axis, where there is one, comes first and only counts tokens.
            positions = given["position_ids"][..., 0, core].reshape(-1, expansion.width)[-3:]
            positions = np.array(positions.tolist())
        two_way = np.zeros(expansion.width, dtype=bool)
        if "token_type_ids" in expansion.inputs:
            two_way = expansion.inputs["token_type_ids"][0, core].numpy() == 1
        layers = [given["inputs_embeds"][0]]
        for added in given.get("deepstack_visual_embeds") or ():
            shown = given["visual_pos_masks"][0].to(layers[0].device)
            layers.append(torch.zeros_like(layers[0]).index_put((shown,), added.to(layers[0])))
        embeddings = torch.stack(layers, dim=1)[core].to(network.device)
        return Features(embeddings, positions - positions.min(), two_way, expansion.edges)


def _refuse_side_inputs(given: Mapping[str, object], passed_through: Collection[str]) -> None:
    """A picture that also enters by another way could change too little to fail the probe."""
    for name in sorted(given.keys() - _REPRODUCED - set(passed_through)):
        if isinstance(given[name], Tensor | list | tuple):
            raise NotImplementedError(f"its language model also takes {name}")
