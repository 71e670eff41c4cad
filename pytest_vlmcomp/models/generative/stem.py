"""The beginning that a mode's prompts share, and forward passes that go on from it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import cache_utils

from pytest_vlmcomp.models.accelerator import send
from pytest_vlmcomp.models.generative.attention import Block, Memory, attending
from pytest_vlmcomp.models.generative.codec import Tokens
from pytest_vlmcomp.models.generative.features import Features
from pytest_vlmcomp.models.generative.network import Indices, Network
from pytest_vlmcomp.models.generative.trie import Trie, build_trie, common_length, width_of

Carried = Mapping[nn.Module, Any]
"""Each layer's state after some tokens, in a transformers cache that is never changed."""


class Stem:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._config = network.model.get_decoder().config
        self._memory = Memory()
        self._carried: Carried = {}
        self._items: Tokens = ()
        self.hidden = torch.empty(0)
        """The last hidden state of each of its tokens."""
        self.next_position = 0

    def become(
        self, items: Tokens, pictures: Mapping[int, Features], others: Iterable["Stem"]
    ) -> None:
        """Run only the part of `items` that it, or a stem with the same first pictures, lacks."""
        closest = max((self, *others), key=lambda stem: len(stem._usable(items)))
        source = closest if any(item < 0 for item in closest._usable(items)) else self
        kept = source._usable(items)
        length = width_of(kept, pictures)
        if source is not self:
            self._memory = source._memory.start(length)
        self._items, self._memory.length, self.hidden = kept, length, source.hidden[:length]
        self._carried = source._carried if kept else {}
        self.next_position = _advance(kept, pictures)
        if rest := items[len(kept) :]:
            hidden = self.run([build_trie([rest], pictures)], pictures, keep=True)
            self.hidden = torch.cat([self.hidden, hidden]) if kept else hidden
            self._items, self.next_position = items, _advance(items, pictures)

    def run(self, tries: Sequence[Trie], pictures: Mapping[int, Features], keep: bool) -> Tensor:
        """The hidden states of the tries' tokens, each trie following the stem."""
        embeddings = self._embed([item for trie in tries for item in trie.items], pictures)
        axes = max(len(trie.positions) for trie in tries)
        positions = np.hstack([np.resize(t.positions, (axes, len(t.depths))) for t in tries])
        blocks = [self._block(trie) for trie in tries]
        with recurring(self._network.recurrent, self._carried, tries) as carried:
            hidden = self._forward(embeddings, positions + self.next_position, blocks, keep)
        if keep:
            self._carried = carried
        return hidden

    def step(self, tokens: Sequence[int], positions: Indices, block: Block) -> Tensor:
        """The hidden states of one more token for each reply, which the memory keeps."""
        return self._forward(self._embed(tokens, {}), positions[None], [block], keep=True)

    def forget_replies(self) -> None:
        self._memory.length = len(self.hidden)
        self._memory.release_room()

    def _usable(self, items: Tokens) -> Tokens:
        """The start of `items` that it holds. A carried state cannot be wound back."""
        common = items[: common_length(self._items, items)]
        return () if self._carried and common != self._items else common

    def _forward(
        self, embeddings: Tensor, positions: Indices, blocks: Sequence[Block], keep: bool
    ) -> Tensor:
        ids = send(positions if len(positions) == 1 else positions[:, None], self._network.device)
        first, *additions = embeddings.unbind(1)
        inputs = {"inputs_embeds": first[None].contiguous(), "position_ids": ids}
        with (
            attending(self._config, self._memory, blocks, keep),
            self._network.adding_to_early_layers(additions),
        ):
            return self._network.hidden_states(inputs)[0]

    def _embed(self, items: Sequence[int], pictures: Mapping[int, Features]) -> Tensor:
        device = self._network.device
        words = send(np.array([max(item, 0) for item in items]), device)
        embedded = self._network.model.get_input_embeddings()(words).to(device)
        layers = max((pictures[item].embeddings.shape[1] for item in items if item < 0), default=1)
        embedded = torch.nn.functional.pad(embedded[:, None], (0, 0, 0, layers - 1))
        pieces, start = [], 0
        for is_picture, group in groupby(items, lambda item: item < 0):
            run = list(group)
            if is_picture:
                pieces += [pictures[item].embeddings for item in run]
            else:
                pieces.append(embedded[start : start + len(run)])
            start += len(run)
        return torch.cat(pieces)

    def _block(self, trie: Trie) -> Block:
        past, device = self._memory.length, self._network.device
        first, end, depths = send(np.stack([trie.first, trie.end, trie.depths]), device)
        places = torch.arange(len(first), device=device)[:, None]
        visible = torch.nn.functional.pad((first <= places) & (places < end), (past, 0), value=True)
        return Block(visible, torch.cat([torch.arange(past, device=device), past + depths]))


def _advance(items: Tokens, pictures: Mapping[int, Features]) -> int:
    return len(items) + sum(int(pictures[item].positions.max()) for item in items if item < 0)


@contextmanager
def recurring(
    layers: Sequence[nn.Module], before: Carried, tries: Sequence[Trie]
) -> Iterator[Carried]:
    """Linear attention over tries. Yields the states after the last trunk.

    Such a layer carries a state along the tokens, and takes no mask. A trie's trunk goes through it
    once. Each branch then goes on from a copy of that state, side by side in one batch.
    """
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
