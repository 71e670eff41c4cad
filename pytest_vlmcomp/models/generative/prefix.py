"""The tokens that a mode's prompts start with, and forward passes that continue from them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers import cache_utils

from pytest_vlmcomp.models.accelerator import send
from pytest_vlmcomp.models.generative.attention import Block, KeyValueCache, block_attention
from pytest_vlmcomp.models.generative.codec import Tokens
from pytest_vlmcomp.models.generative.features import Features
from pytest_vlmcomp.models.generative.network import Indices, Network
from pytest_vlmcomp.models.generative.trie import Trie, build_trie, common_length, width_of

RecurrentStates = Mapping[nn.Module, Any]
"""Each layer's state after some tokens, in a transformers cache that is never changed."""


class Prefix:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._config = network.model.get_decoder().config
        self._cache = KeyValueCache()
        self._recurrent: RecurrentStates = {}
        self._items: Tokens = ()
        self.hidden = torch.empty(0)
        """The last hidden state of each of its tokens."""
        self.next_position = 0

    def set_tokens(
        self, items: Tokens, pictures: Mapping[int, Features], others: Iterable["Prefix"]
    ) -> None:
        """Hold `items`, running only the part that neither this prefix nor another one holds."""
        closest = max((self, *others), key=lambda prefix: len(prefix._reusable(items)))
        # Another prefix is worth copying only if that saves a picture.
        source = closest if any(item < 0 for item in closest._reusable(items)) else self
        kept = source._reusable(items)
        length = width_of(kept, pictures)
        if source is not self:
            self._cache = source._cache.truncated(length)
        self._items, self._cache.length, self.hidden = kept, length, source.hidden[:length]
        self._recurrent = source._recurrent if kept else {}
        self.next_position = _position_after(kept, pictures)
        if rest := items[len(kept) :]:
            hidden = self.run([build_trie([rest], pictures)], pictures, keep=True)
            self.hidden = torch.cat([self.hidden, hidden]) if kept else hidden
            self._items, self.next_position = items, _position_after(items, pictures)

    def run(self, tries: Sequence[Trie], pictures: Mapping[int, Features], keep: bool) -> Tensor:
        """Return the hidden states of the tries' tokens. Each trie follows the prefix."""
        items = [item for trie in tries for item in trie.items]
        axes = max(len(trie.positions) for trie in tries)
        positions = np.hstack([np.resize(t.positions, (axes, len(t.depths))) for t in tries])
        blocks = [self._block(trie) for trie in tries]
        with _linear_attention(self._network.recurrent, self._recurrent, tries) as states:
            hidden = self._forward(items, pictures, positions + self.next_position, blocks, keep)
        if keep:
            self._recurrent = states
        return hidden

    def step(self, tokens: Sequence[int], positions: Indices, block: Block) -> Tensor:
        """Run and cache one more token of each reply, and return their hidden states."""
        return self._forward(tokens, {}, positions[None], [block], keep=True)

    def drop_replies(self) -> None:
        self._cache = self._cache.truncated(len(self.hidden))

    def _reusable(self, items: Tokens) -> Tokens:
        """Return the start of `items` that it holds. A recurrent state serves only as a whole."""
        common = items[: common_length(self._items, items)]
        return () if self._recurrent and common != self._items else common

    def _forward(
        self,
        items: Sequence[int],
        pictures: Mapping[int, Features],
        positions: Indices,
        blocks: Sequence[Block],
        keep: bool,
    ) -> Tensor:
        network = self._network
        words = np.hstack([pictures[item].words if item < 0 else item for item in items])
        shown = [pictures[item].embeddings for item in items if item < 0]
        embedded = network.embed_words(words.clip(0))[:, None]
        if shown:
            widths = [pictures[item].width if item < 0 else 1 for item in items]
            places = np.flatnonzero(np.repeat(np.less(items, 0), widths))
            embedded = pad(embedded, (0, 0, 0, shown[0].shape[1] - 1))
            embedded[send(places, network.device)] = torch.cat(shown)
        with block_attention(self._config, self._cache, blocks, keep):
            return network.run_embedded(embedded, words, positions)

    def _block(self, trie: Trie) -> Block:
        past, device = self._cache.length, self._network.device
        first, end, depths = (send(x, device) for x in (trie.first[:, None], trie.end, trie.depths))
        places = torch.arange(len(end), device=device)[:, None]
        visible = pad((first <= places) & (places < end), (past, 0), value=True)
        return Block(visible, torch.cat([torch.arange(past, device=device), past + depths]))


def _position_after(items: Tokens, pictures: Mapping[int, Features]) -> int:
    return len(items) + sum(int(pictures[item].positions.max()) for item in items if item < 0)


@contextmanager
def _linear_attention(
    layers: Sequence[nn.Module], before: RecurrentStates, tries: Sequence[Trie]
) -> Iterator[RecurrentStates]:
    """Make linear attention layers follow the tries. Yields their states after the last trunk.

    Such a layer is recurrent and takes no mask. A trie's trunk goes through it once, and then its
    branches go through as one batch, each from a copy of the state.
    """
    after: dict[nn.Module, Any] = {}

    def forward(layer: Any, own: Callable[..., Tensor], hidden_states: Tensor, **given: Any) -> Any:
        name = "cache" if "cache" in given else "cache_params"

        def run(tokens: Tensor, state: Any) -> Tensor:
            return own(hidden_states=tokens, **{**given, name: state})

        outputs = []
        pieces = hidden_states[0].split([len(trie.depths) for trie in tries])
        for trie, piece in zip(tries, pieces, strict=True):
            # The layer looks its state up by its own index.
            blank = [cache_utils.LinearAttentionLayer()] * (layer.layer_idx + 1)
            after[layer] = deepcopy(before[layer]) if before else cache_utils.Cache(layers=blank)
            outputs.append(_run_trie(trie, piece, after[layer], run))
        return torch.cat(outputs)[None]

    with ExitStack() as patches:
        for layer in layers:
            replacement = partial(forward, layer, layer.forward)
            patches.enter_context(patch.object(layer, "forward", replacement))
        yield after


def _run_trie(
    trie: Trie, tokens: Tensor, state: Any, run: Callable[[Tensor, Any], Tensor]
) -> Tensor:
    """Return the layer's output for each token, and advance `state` to the end of the trunk."""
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
