"""The beginning that a mode's prompts share, and forward passes that go on from it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from pytest_vlmcomp.models.accelerator import send
from pytest_vlmcomp.models.generative.attention import Block, Memory, attending
from pytest_vlmcomp.models.generative.encoding import Tokens
from pytest_vlmcomp.models.generative.features import Features
from pytest_vlmcomp.models.generative.network import Indices, Network
from pytest_vlmcomp.models.generative.recurrence import Carried, recurring
from pytest_vlmcomp.models.generative.trie import Trie, build_trie, common_length, width_of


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
