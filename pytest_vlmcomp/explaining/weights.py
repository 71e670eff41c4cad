"""Finding faults in the weights: which of the base's layers undo the change when put back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from pytest_vlmcomp.explaining.layers import Layer

Layers = frozenset[Layer]
Left = Callable[[Layers], float]
"""Gives the squared distance that is left with some layers put back."""

_MOST_BLOCKS = 3
_LEAST_SHARE = 0.2  # Of what is left of the change, for a tower or a block to be named.
_BLOCKS_SHARE = 0.7  # Of a tower's change, for its blocks to be named in its place.
_LAYER_SHARE = 0.9  # Of a block's change, for one layer to be named in its place.


@dataclass(frozen=True)
class Finding:
    name: str
    layers: Layers
    gain: float
    """How much putting it back lowers the squared distance."""
    is_spread: bool = False
    """It is a tower in which no few blocks account for the change."""


def weight_faults(left: Left, layers: Sequence[Layer], negligible: float) -> Iterator[Finding]:
    towers, restored = _grouped(layers, lambda layer: layer.tower), Layers()
    # Twice, because a tower that is ruined hides any lesser damage to another.
    for name, tower in [*towers.items()] * 2:
        if left(restored) <= negligible:
            return
        gain = left(restored) - left(restored | tower)
        if gain < max(_LEAST_SHARE * left(restored), negligible):
            continue
        found = list(_blocks(left, restored, tower, negligible))
        if sum(finding.gain for finding in found) < _BLOCKS_SHARE * gain:
            found = [Finding(name, tower, gain, is_spread=True)]
        yield from found
        restored |= tower


def _blocks(left: Left, restored: Layers, tower: Layers, negligible: float) -> Iterator[Finding]:
    floor = left(restored | tower)
    for _ in range(_MOST_BLOCKS):
        rest = left(restored) - floor
        blocks = _grouped(tower - restored, lambda layer: layer.block)
        name = None if rest < negligible else _bisect(left, restored, blocks, _LEAST_SHARE * rest)
        if name is None:
            return
        block = blocks[name]
        gain = left(restored) - left(restored | block)
        # One layer is named only if the rest of its block could be left as it is.
        singles = _grouped(block, lambda layer: layer.name)
        if one := _bisect(left, restored, singles, max(_LAYER_SHARE * gain, gain - negligible)):
            name, block = one, singles[one]
        yield Finding(name, block, left(restored) - left(restored | block))
        restored |= block


def _bisect(left: Left, restored: Layers, groups: dict[str, Layers], needed: float) -> str | None:
    """A group that gains at least `needed`. The one whose weights moved most is tried first."""

    def gains_enough(names: Sequence[str]) -> bool:
        trial = restored.union(*(groups[name] for name in names))
        return bool(names) and left(restored) - left(trial) >= needed

    names = list(groups)
    if gains_enough(names[:1]):
        return names[0]
    while len(names) > 1:
        halves = names[: len(names) // 2], names[len(names) // 2 :]
        names = next(filter(gains_enough, halves), [])
    return names[0] if gains_enough(names) else None


def _grouped(layers: Iterable[Layer], key: Callable[[Layer], str]) -> dict[str, Layers]:
    """In order of how far their weights moved, most first."""
    groups: dict[str, Layers] = {}
    for layer in sorted(layers, key=lambda layer: (-layer.distance, layer.name)):
        groups[key(layer)] = groups.get(key(layer), Layers()) | {layer}
    return groups
