"""The shared path: demonstrations, pictures and the common start of questions each run once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from cachetools import FIFOCache

from pytest_vlmcomp.models.accelerator import send
from pytest_vlmcomp.models.generative.attention import Block
from pytest_vlmcomp.models.generative.codec import PromptCodec, Question, Tokens
from pytest_vlmcomp.models.generative.features import FeatureCache, Pictures
from pytest_vlmcomp.models.generative.network import Network, States
from pytest_vlmcomp.models.generative.prefix import Prefix, Trie, build_trie, common_length
from pytest_vlmcomp.prompting.prompt import Prompt, Reply

_PREFIXES = 3
"""Enough for a mode's two scorers and the prompts without demonstrations."""


@dataclass(slots=True)
class _Batch:
    """One forward pass: tries that follow the same prefix."""

    prefix: Tokens
    tries: list[Trie] = field(default_factory=list)
    branches: dict[Question, Tokens] = field(default_factory=dict)
    """What follows the prefix in each question, in the order of the tries' sequences."""
    pictures: Pictures = field(default_factory=Pictures)
    size: int = 0


class SharedPath:
    """Has the methods of `PlainPath`."""

    def __init__(self, network: Network, codec: PromptCodec) -> None:
        self._network, self._codec = network, codec
        self.features = FeatureCache(network, codec)
        self._prefixes = FIFOCache[Tokens, Prefix](_PREFIXES)

    def states(self, questions: Sequence[Question]) -> Iterator[States]:
        for batch in self._batches(questions, self._network.token_budget, 0):
            hidden, rows = self._prefix(batch).run(batch.tries, batch.pictures)
            yield hidden, dict(zip(batch.branches, rows, strict=True))

    def generate(self, questions: Sequence[Question], wanted: int) -> dict[Question, Reply]:
        replies: dict[Question, Reply] = {}
        for batch in self._batches(questions, self._network.generation_budget, wanted):
            prefix = self._prefix(batch)
            try:
                written = self._decode(prefix, batch, wanted)
            finally:
                prefix.drop_replies()
            replies.update(zip(batch.branches, map(self._codec.reply, written), strict=True))
        return replies

    def _decode(self, prefix: Prefix, batch: _Batch, wanted: int) -> list[list[int]]:
        """Decode greedily, one token of every reply in each pass, until each stops or is full."""
        device, stops = self._network.device, self._codec.stops
        hidden, paths = prefix.run(batch.tries, batch.pictures, keep=True)
        lengths = np.array([len(path) for path in paths])
        rooms = [self._codec.room(length, wanted) for length in lengths]
        prompts = (batch.prefix + branch for branch in batch.branches.values())
        starts = np.array([batch.pictures.position_after(prompt) for prompt in prompts])
        ancestors = np.zeros((len(paths), len(hidden)), dtype=bool)
        token_depths = np.zeros(len(hidden), dtype=np.int64)
        for row, path in enumerate(paths):
            ancestors[row, path], token_depths[path] = True, np.arange(len(path))
        visible, depths = send(ancestors, device), send(token_depths, device)

        hidden = hidden[send([path[-1] for path in paths], hidden.device)]
        replies: list[list[int]] = [[] for _ in paths]
        active = np.arange(len(paths))
        for step in range(wanted):
            chosen = self._network.head.logits(hidden).argmax(-1).tolist()
            for row, token in zip(active.tolist(), chosen, strict=True):
                replies[row].append(token)
            going = np.flatnonzero(
                [replies[row][-1] not in stops and step + 1 < rooms[row] for row in active]
            )
            if not len(going):
                break
            active = active[going]
            itself = torch.eye(len(active), dtype=torch.bool, device=device)
            visible = torch.cat([visible[send(going, device)], itself], dim=1)
            depths = torch.cat([depths, send(lengths[active] + step, device)])
            tokens = [replies[row][-1] for row in active]
            block = Block(visible.expand(2, -1, -1), depths)
            positions = starts[None, active] + step
            hidden = prefix.forward(tokens, batch.pictures, positions, [block], keep=True)
        return replies

    def _prefix(self, batch: _Batch) -> Prefix:
        known, items = self._prefixes, batch.prefix
        if items not in known:
            known[items] = Prefix(self._network, items, batch.pictures, known.values())
        return known[items]

    def _batches(self, questions: Sequence[Question], budget: int, extra: int) -> Iterator[_Batch]:
        """Batches of at most `budget` tokens, counting `extra` more for each question."""
        groups, batch = _by_pictures(questions), _Batch(())
        with closing(self.features.stream([group[0].views for group in groups])) as stream:
            for group, pictures in zip(groups, stream, strict=True):
                prefix, branches = self._split(group, pictures)
                for part in _within_budget(branches, pictures, budget, extra):
                    trie = build_trie(list(part.values()), pictures)
                    size = len(trie.depths) + extra * len(part)
                    if batch.size + size > budget or batch.prefix != prefix:
                        if batch.tries:
                            yield batch
                        batch = _Batch(prefix)
                    batch.tries.append(trie)
                    batch.branches |= part
                    batch.pictures.update(pictures)
                    batch.size += size
        if batch.tries:
            yield batch

    def _split(
        self, group: Sequence[Question], pictures: Pictures
    ) -> tuple[Tokens, dict[Question, Tokens]]:
        """Split questions on the same pictures into a common prefix and each one's remainder."""
        edges = [pictures[view.id].edges for view in group[0].views]
        prompts = {question: self._codec.with_edges(question, edges) for question in group}
        sample = min(prompts.values())
        places = [place for place, item in enumerate(sample) if item < 0]
        own = places[sum(not isinstance(part, str) for part in group[0].prompt.prefix) :]
        # The prefix ends before the query's first picture, and before the token that is read.
        length = min(common_length(sample, max(prompts.values())), len(sample) - 1, *own)
        picture_tokens = pictures.width_of(sample) - len(sample)
        for question, tokens in prompts.items():
            self._codec.require_fit(question, len(tokens) + picture_tokens + len(question.forced))
        return sample[:length], {q: tokens[length:] + q.forced for q, tokens in prompts.items()}


def _by_pictures(questions: Sequence[Question]) -> list[list[Question]]:
    """Group the questions that have the same demonstrations and pictures."""
    groups: dict[Prompt, dict[Tokens, list[Question]]] = {}
    for question in questions:
        alike = groups.setdefault(replace(question.prompt, query=()), {})
        alike.setdefault(tuple(view.id for view in question.views), []).append(question)
    # Demonstrations drawn from one pool often start alike. Sorting puts those next to each other.
    by_set = [list(alike.values()) for alike in groups.values()]
    return [group for same in sorted(by_set, key=lambda same: same[0][0].tokens) for group in same]


def _within_budget(
    branches: Mapping[Question, Tokens], pictures: Pictures, budget: int, extra: int
) -> Iterator[dict[Question, Tokens]]:
    """Sort the branches, and cut them where their trie would outgrow the budget."""
    part: dict[Question, Tokens] = {}
    previous: Tokens = ()
    size = 0
    for question, branch in sorted(branches.items(), key=lambda item: item[1]):
        whole = pictures.width_of(branch) + extra
        size += pictures.width_of(branch[common_length(previous, branch) :]) + extra
        # A picture that fills the budget by itself is still worth sharing.
        if size > max(budget, 2 * whole):
            yield part
            part, size = {}, whole
        part[question] = previous = branch
    yield part
