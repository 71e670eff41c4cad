"""Token sequences laid out as one sequence, with each common beginning written once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_vlmcomp.models.generative.codec import Tokens
from pytest_vlmcomp.models.generative.features import Features
from pytest_vlmcomp.models.generative.network import Indices


@dataclass(frozen=True, slots=True)
class Trie:
    """Tokens in depth-first order, so a range of tokens, from `first` to `end`, sees each one."""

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


def width_of(items: Tokens, pictures: Mapping[int, Features]) -> int:
    return len(items) + sum(pictures[item].width - 1 for item in items if item < 0)


def build_trie(sequences: Sequence[Tokens], pictures: Mapping[int, Features]) -> Trie:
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
