"""Running prompts as prefix trees (tries) after a cached prefix, so shared tokens run once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass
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
from pytest_vlmcomp.models.generative.features import Pictures
from pytest_vlmcomp.models.generative.network import Indices, Network

_States = Mapping[nn.Module, Any]
"""Each recurrent layer's state after some tokens, in a transformers cache that is never changed."""


@dataclass(frozen=True, slots=True)
class Trie:
    """Tokens in depth-first order. Token k is visible to those from `first[k]` up to `end[k]`."""

    items: Tokens
    """Text tokens and picture ids. A picture fills as many places as it has tokens."""
    first: Indices
    """One row for full attention layers, and one for sliding ones."""
    end: Indices
    depths: Indices
    """How many tokens precede each in its own sequence."""
    positions: Indices
    """One row per axis. They differ from the depths only with multi-axis positions."""
    paths: tuple[Indices, ...]
    """For each sequence, the places of its tokens."""


def common_length(left: Tokens, right: Tokens) -> int:
    pairs = enumerate(zip(left, right, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(left), len(right)))


def build_trie(sequences: Sequence[Tokens], pictures: Pictures) -> Trie:
    """Neighbours share their common beginning, so sorted sequences share the most."""
    items: list[int] = []
    item_paths: list[list[int]] = []
    previous: Tokens = ()
    for sequence in sequences:
        common = common_length(previous, sequence)
        shared = item_paths[-1][:common] if item_paths else []
        item_paths.append([*shared, *range(len(items), len(items) + len(sequence) - common)])
        items += sequence[common:]
        previous = sequence

    shown = {index: pictures[item] for index, item in enumerate(items) if item < 0}
    widths, advances = np.ones((2, len(items)), dtype=np.int64)
    for index, picture in shown.items():
        widths[index], advances[index] = picture.width, int(picture.positions.max()) + 1
    starts = np.cumsum(widths) - widths
    size = int(widths.sum())

    item_positions = np.zeros(len(items), dtype=np.int64)
    end, depths = np.zeros((2, size), dtype=np.int64)
    paths, filled = [], 0
    for item_path in item_paths:
        on_path = np.zeros(len(items), dtype=bool)
        on_path[item_path] = True
        item_positions[on_path] = np.cumsum(advances[on_path]) - advances[on_path]
        path = np.flatnonzero(np.repeat(on_path, widths))
        filled = max(filled, path[-1] + 1)
        end[path], depths[path] = filled, np.arange(len(path))
        paths.append(path)

    axes = max((len(picture.positions) for picture in pictures.values()), default=1)
    positions = np.tile(np.repeat(item_positions, widths), (axes, 1))
    first = np.tile(np.arange(size), (2, 1))
    for index, picture in shown.items():
        span = slice(starts[index], starts[index] + picture.width)
        positions[:, span] += picture.positions.numpy()
        seen_by_previous = np.roll(picture.sees_next.numpy(), 1, axis=1)
        first[:, span] = np.maximum.accumulate(np.where(seen_by_previous, 0, first[:, span]), 1)
    return Trie(tuple(items), first, end, depths, positions, tuple(paths))


class Prefix:
    """The cached keys, values and hidden states of `items`."""

    def __init__(
        self, network: Network, items: Tokens, pictures: Pictures, others: Iterable["Prefix"]
    ) -> None:
        self._network, self._cache, self._hidden = network, KeyValueCache(), torch.empty(0)
        self._recurrent: _States = {}
        self._items: Tokens = ()
        # Start from a copy of the closest other prefix, if that saves running a picture.
        source = max((self, *others), key=lambda prefix: len(prefix._reusable(items)))
        kept = source._reusable(items)
        if any(item < 0 for item in kept):
            length = pictures.width_of(kept)
            self._cache, self._hidden = source._cache.truncated(length), source._hidden[:length]
            self._items, self._recurrent = kept, source._recurrent
        if rest := items[len(self._items) :]:
            self._hidden, _ = self.run([build_trie([rest], pictures)], pictures, keep=True)
            self._items = items

    def run(
        self, tries: Sequence[Trie], pictures: Pictures, keep: bool = False
    ) -> tuple[Tensor, list[Indices]]:
        """Run tries that each follow the prefix. With `keep`, their tokens stay in the cache.

        Return the hidden states of the prefix and the tries, and the rows of each sequence in them.
        """
        past = start = self._cache.length
        rows = []
        for trie in tries:
            rows += [np.concatenate([np.arange(past), start + path]) for path in trie.paths]
            start += len(trie.depths)
        items = [item for trie in tries for item in trie.items]
        axes = max(len(trie.positions) for trie in tries)
        positions = np.hstack([np.resize(t.positions, (axes, len(t.depths))) for t in tries])
        positions += pictures.position_after(self._items)
        blocks = [self._block(trie) for trie in tries]
        with _linear_attention(self._network.recurrent, self._recurrent, tries) as states:
            hidden = self.forward(items, pictures, positions, blocks, keep)
        if keep:
            self._recurrent = states
        return torch.cat([self._hidden, hidden]) if past else hidden, rows

    def drop_replies(self) -> None:
        self._cache = self._cache.truncated(len(self._hidden))

    def forward(
        self,
        items: list[int],
        pictures: Pictures,
        positions: Indices,
        blocks: list[Block],
        keep: bool,
    ) -> Tensor:
        """Run tokens after all that the cache holds, and return their hidden states."""
        network = self._network
        words = np.hstack([pictures[item].words if item < 0 else item for item in items])
        shown = [pictures[item].embeddings for item in items if item < 0]
        embedded = network.embed_words(words.clip(0))[:, None]
        if shown:
            widths = [pictures[item].width if item < 0 else 1 for item in items]
            places = np.flatnonzero(np.repeat(np.less(items, 0), widths))
            embedded = pad(embedded, (0, 0, 0, shown[0].shape[1] - 1))
            embedded[send(places, network.device)] = torch.cat(shown)
        with block_attention(network.model.get_decoder().config, self._cache, blocks, keep):
            return network.run_embedded(embedded, words, positions)

    def _reusable(self, items: Tokens) -> Tokens:
        """The start of `items` that this prefix holds. A recurrent state cannot be cut short."""
        common = items[: common_length(self._items, items)]
        return () if self._recurrent and common != self._items else common

    def _block(self, trie: Trie) -> Block:
        past, device = self._cache.length, self._network.device
        first, end, depths = (send(x, device) for x in (trie.first[:, None], trie.end, trie.depths))
        places = torch.arange(len(end), device=device)[:, None]
        visible = pad((first <= places) & (places < end), (past, 0), value=True)
        return Block(visible, torch.cat([torch.arange(past, device=device), past + depths]))


@contextmanager
def _linear_attention(
    layers: Sequence[nn.Module], before: _States, tries: Sequence[Trie]
) -> Iterator[_States]:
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
