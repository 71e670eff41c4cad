"""Linear attention over tries. Such a layer carries a state along the tokens, and takes no mask.

What all of a trie's sequences start with goes through the layer once. The rest of each then goes on
from a copy of that state, side by side in one batch.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import cache_utils

from pytest_vlmcomp.models.accelerator import send
from pytest_vlmcomp.models.generative.trie import Trie

Carried = Mapping[nn.Module, Any]
"""Each layer's state after some tokens, in a transformers cache that is never changed."""


@contextmanager
def recurring(
    layers: Sequence[nn.Module], before: Carried, tries: Sequence[Trie]
) -> Iterator[Carried]:
    """Within this, the layers' tokens are the tries'. Yields the states after the last trunk."""
    after: dict[nn.Module, Any] = {}

    def forward(layer: Any, own: Callable[..., Tensor], hidden_states: Tensor, **given: Any) -> Any:
        name = "cache" if "cache" in given else "cache_params"

        def run(tokens: Tensor, state: Any) -> Tensor:
            return own(hidden_states=tokens, **{**given, name: state})

        outputs = []
        pieces = hidden_states[0].split([len(trie.depths) for trie in tries])
        for trie, piece in zip(tries, pieces, strict=True):
            after[layer] = deepcopy(before[layer]) if before else _blank_state(layer)
            outputs.append(_along(trie, piece, after[layer], run))
        return torch.cat(outputs)[None]

    # Offloading and optimised kernels put a `forward` of their own on the layer.
    usual = {layer: vars(layer).get("forward") for layer in layers}
    for layer in layers:
        layer.forward = partial(forward, layer, layer.forward)
    try:
        yield after
    finally:
        for layer, own in usual.items():
            del layer.forward
            if own:
                layer.forward = own


def _blank_state(layer: Any) -> Any:
    """The layer looks its state up by its index."""
    return cache_utils.Cache(layers=[cache_utils.LinearAttentionLayer()] * (layer.layer_idx + 1))


def _along(trie: Trie, tokens: Tensor, state: Any, run: Callable[[Tensor, Any], Tensor]) -> Tensor:
    """Leaves `state` at the end of the trunk."""
    output = torch.empty_like(tokens)
    trunk = len(np.intersect1d(trie.paths[0], trie.paths[-1]))
    if trunk:
        output[:trunk] = run(tokens[None, :trunk], state)[0]
    if branches := [path[trunk:] for path in trie.paths if len(path) > trunk]:
        # Padding comes last, where it changes nothing that is read.
        width = max(map(len, branches))
        padded = np.concatenate([np.pad(path, (0, width - len(path))) for path in branches])
        read = np.concatenate([n * width + np.arange(len(p)) for n, p in enumerate(branches)])
        places, first = np.unique(padded[read], return_index=True)
        copies = deepcopy(state)
        copies.layers[-1].reorder_cache(torch.zeros(len(branches), dtype=torch.long))
        batch = run(tokens[send(padded, tokens.device)].unflatten(0, (-1, width)), copies)
        output[send(places, tokens.device)] = batch.flatten(0, 1)[send(read[first], tokens.device)]
    return output
