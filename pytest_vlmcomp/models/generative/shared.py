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
from pytest_vlmcomp.models.generative.features import FeatureCache, Features
from pytest_vlmcomp.models.generative.network import Indices, Network, States
from pytest_vlmcomp.models.generative.prefix import Prefix
from pytest_vlmcomp.models.generative.trie import Trie, build_trie, common_length, width_of
from pytest_vlmcomp.prompting.prompt import Prompt, Reply

_PREFIXES = 3
"""Enough for a mode's two scorers and the prompts without demonstrations."""


@dataclass(slots=True)
class _Batch:
    """One forward pass: tries that follow the same prefix."""

    demonstrations: Prompt
    """What its prompts have in common once their queries are removed."""
    prefix: Tokens
    tries: list[Trie] = field(default_factory=list)
    pictures: dict[int, Features] = field(default_factory=dict)
    rows: dict[int, Indices] = field(default_factory=dict)
    size: int = 0

    def add(self, trie: Trie, members: Sequence[int], pictures: Mapping[int, Features]) -> None:
        self.rows |= {i: self.size + path for i, path in zip(members, trie.paths, strict=True)}
        self.tries.append(trie)
        self.pictures |= pictures
        self.size += len(trie.depths)


class SharedPath:
    def __init__(self, network: Network, codec: PromptCodec) -> None:
        self._network, self._codec = network, codec
        self.features = FeatureCache(network, codec)
        self._prefixes = FIFOCache[Prompt, Prefix](_PREFIXES)

    def states(self, questions: Sequence[Question]) -> Iterator[States]:
        for batch in self._batches(questions, self._network.token_budget, 0):
            prefix = self._prefix(batch)
            hidden = prefix.run(batch.tries, batch.pictures, keep=False)
            yield States(hidden, batch.rows, prefix.hidden if batch.prefix else hidden[:0])

    def generate(self, questions: Sequence[Question], wanted: int) -> Iterator[tuple[int, Reply]]:
        for batch in self._batches(questions, self._network.generation_budget, wanted):
            prefix = self._prefix(batch)
            try:
                replies = self._decode(prefix, batch, wanted)
            finally:
                prefix.drop_replies()
            yield from zip(batch.rows, map(self._codec.reply, replies), strict=True)

    def _decode(self, prefix: Prefix, batch: _Batch, wanted: int) -> list[list[int]]:
        """Decode greedily, one token of every reply in each pass, until each stops or is full."""
        past, device, paths = len(prefix.hidden), self._network.device, list(batch.rows.values())
        leaves = np.array([path[-1] for path in paths])
        lengths = np.array([past + len(path) for path in paths])
        rooms = [self._codec.room(length, wanted) for length in lengths]
        starts = prefix.next_position + np.concatenate([t.positions.max(0) for t in batch.tries])
        ancestors = np.zeros((len(paths), past + batch.size), dtype=bool)
        for row, path in enumerate(paths):
            ancestors[row, :past] = ancestors[row, past + path] = True
        visible = send(ancestors, device)
        depths = send(np.hstack([np.arange(past), *(past + t.depths for t in batch.tries)]), device)

        hidden = prefix.run(batch.tries, batch.pictures, keep=True)
        hidden = hidden[send(leaves, hidden.device)]
        replies: list[list[int]] = [[] for _ in paths]
        active, stops = np.arange(len(paths)), self._codec.stops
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
            hidden = prefix.step(tokens, starts[leaves[active]] + step + 1, block)
        return replies

    def _prefix(self, batch: _Batch) -> Prefix:
        prefixes = list(self._prefixes.values())
        prefix = self._prefixes.setdefault(batch.demonstrations, Prefix(self._network))
        prefix.set_tokens(batch.prefix, batch.pictures, prefixes)
        return prefix

    def _batches(self, questions: Sequence[Question], budget: int, extra: int) -> Iterator[_Batch]:
        """Batches of at most `budget` tokens, counting `extra` more for each question."""
        groups = _by_pictures(questions)
        firsts = [questions[members[0]] for members in groups]
        batch = _Batch(Prompt((), ()), ())
        with closing(self.features.stream([first.views for first in firsts])) as stream:
            for members, first, pictures in zip(groups, firsts, stream, strict=True):
                prefix, branches = self._split({i: questions[i] for i in members}, pictures)
                demonstrations = replace(first.prompt, query=())
                for part in _within_budget(branches, pictures, budget, extra):
                    trie = build_trie([branches[index] for index in part], pictures)
                    size = batch.size + len(trie.depths) + extra * (len(batch.rows) + len(part))
                    same_start = batch.demonstrations == demonstrations and batch.prefix == prefix
                    if size > budget or not same_start:
                        if batch.tries:
                            yield batch
                        batch = _Batch(demonstrations, prefix)
                    batch.add(trie, part, pictures)
        if batch.tries:
            yield batch

    def _split(
        self, group: Mapping[int, Question], pictures: Mapping[int, Features]
    ) -> tuple[Tokens, dict[int, Tokens]]:
        """Split questions on the same pictures into a common prefix and each one's remainder."""
        first = next(iter(group.values()))
        edges = [pictures[view.id].edges for view in first.views]
        prompts = {i: self._codec.with_edges(question, edges) for i, question in group.items()}
        sample = min(prompts.values())
        places = [place for place, item in enumerate(sample) if item < 0]
        own = places[sum(not isinstance(part, str) for part in first.prompt.prefix) :]
        # The prefix ends before the query's first picture, and before the token that is read.
        length = min(common_length(sample, max(prompts.values())), len(sample) - 1, *own)
        picture_tokens = width_of(sample, pictures) - len(sample)
        for index, question in group.items():
            total = len(prompts[index]) + picture_tokens + len(question.forced)
            self._codec.require_fit(question, total)
        return sample[:length], {i: prompts[i][length:] + group[i].forced for i in group}


def _by_pictures(questions: Sequence[Question]) -> list[list[int]]:
    """Group the indices of questions that have the same demonstrations and pictures."""
    groups: dict[Prompt, dict[Tokens, list[int]]] = {}
    for index, question in enumerate(questions):
        alike = groups.setdefault(replace(question.prompt, query=()), {})
        alike.setdefault(tuple(view.id for view in question.views), []).append(index)
    # Sets drawn from one pool often start alike. Sorting puts those next to each other.
    ordered = sorted(groups.values(), key=lambda alike: questions[min(alike.values())[0]].tokens)
    return [members for alike in ordered for members in alike.values()]


def _within_budget(
    branches: Mapping[int, Tokens], pictures: Mapping[int, Features], budget: int, extra: int
) -> Iterator[list[int]]:
    """Sort the branches, and cut them where their trie would outgrow the budget."""
    part: list[int] = []
    size = 0
    for index in sorted(branches, key=branches.__getitem__):
        branch = branches[index]
        common = common_length(branches[part[-1]], branch) if part else 0
        whole, new = width_of(branch, pictures) + extra, width_of(branch[common:], pictures) + extra
        # A picture that fills the budget by itself is still worth sharing.
        if part and size + new > max(budget, 2 * whole):
            yield part
            part, size, new = [], 0, whole
        part.append(index)
        size += new
    yield part
