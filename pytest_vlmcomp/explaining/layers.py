"""Pairing the layers of two networks of one architecture, and swapping them for a while."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

Swap = tuple[Any, str, Any]
"""An object, one of its attributes, and a value for it."""

_UNRELATED = 0.9
"""Weights that are this far apart, relative to their size, are not copies of each other."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A module without children, or a bare weight, that differs between the two networks."""

    name: str
    tower: str
    put_back: Swap
    distance: float
    """Between the two sets of weights, relative to the base's. 1 if they cannot be compared."""
    is_quantised: bool

    @property
    def block(self) -> str:
        """The numbered block that holds it, or else its own name."""
        numbered = re.match(r".*?\.\d+(?=\.)", self.name)
        return numbered[0] if numbered else self.name


class Skipped(nn.Module):
    def forward(self, hidden_states: Tensor, *_: object, **__: object) -> Tensor:
        return hidden_states


@contextmanager
def swapped(swaps: Iterable[Swap]) -> Iterator[list[Any]]:
    """Yields the values that were displaced."""
    with ExitStack() as stack:
        displaced = []
        for owner, name, value in swaps:
            displaced.append(getattr(owner, name, None))
            stack.callback(setattr, owner, name, displaced[-1])
            setattr(owner, name, value)
        yield displaced


def stacks_in(module: nn.Module, path: str = "") -> Iterator[tuple[str, nn.ModuleList]]:
    """The outermost lists of blocks. A tower has one."""
    for name, child in module.named_children():
        if isinstance(child, nn.ModuleList):
            yield path + name, child
        else:
            yield from stacks_in(child, f"{path}{name}.")


def _tower_of(name: str, network: nn.Module) -> str:
    """The largest module around `name` that holds at most one list of blocks."""
    stacks, parts = [f"{path}." for path, _ in stacks_in(network)], name.split(".")
    paths = (".".join(parts[:end]) for end in range(1, len(parts) + 1))
    return next(p for p in paths if sum(stack.startswith(f"{p}.") for stack in stacks) <= 1)


def missing_blocks(base: nn.ModuleList, candidate: nn.ModuleList) -> list[int]:
    """The indices of the base's blocks that a shorter list has no copy of."""
    missing: list[int] = []
    for index, block in enumerate(base):
        if len(base) - len(missing) > len(candidate):
            kept = index - len(missing)
            if kept == len(candidate) or _distance(block, candidate[kept]) > _UNRELATED:
                missing.append(index)
    return missing


def changed_layers(base: nn.Module, candidate: nn.Module) -> Iterator[Layer]:
    """A layer of another shape is left out, since the base's would not fit."""
    for path, (owner, name, old) in _counterparts(base, candidate):
        new = getattr(owner, name)
        if _differs(old, new):
            tower, distance = _tower_of(path, candidate), _distance(old, new)
            yield Layer(path, tower, (owner, name, old), distance, _is_quantised(old, new))


def _counterparts(base: Any, candidate: Any, path: str = "") -> Iterator[tuple[str, Swap]]:
    """The path of each of the candidate's layers, and the swap that puts the base's there."""
    children = dict(base.named_children())
    if isinstance(base, nn.ModuleList) and (missing := missing_blocks(base, candidate)):
        kept = [block for index, block in enumerate(base) if index not in missing]
        children = {str(index): block for index, block in enumerate(kept)}
    for name, old in (children | dict(base.named_parameters(recurse=False))).items():
        new = getattr(candidate, name, None)
        if new is not None and isinstance(old, nn.Module) and list(old.children()):
            yield from _counterparts(old, new, f"{path}{name}.")
        elif new is not None:
            yield path + name, (candidate, name, old)


def _weights(layer: Any) -> list[Tensor]:
    tensors = [layer] if isinstance(layer, Tensor) else [*layer.parameters(), *layer.buffers()]
    # torchao's quantised weights are tensors made of several others.
    return [t.dequantize() if hasattr(t, "__tensor_flatten__") else t.data for t in tensors]


def _sample(layer: Any) -> Tensor:
    """The start of its first matrix."""
    matrix = max(_weights(layer), key=lambda t: t.ndim, default=torch.ones(1))
    return matrix.flatten()[: 2**16].float().cpu()


def _differs(old: Any, new: Any) -> bool:
    before, after = _weights(old), _weights(new)
    if type(old) is not type(new) or len(before) != len(after):
        return True
    pairs = list(zip(before, after, strict=True))
    if any(a.shape != b.shape or a.is_meta or b.is_meta for a, b in pairs):
        return False
    has_other_settings = isinstance(old, nn.Module) and repr(old) != repr(new)
    return has_other_settings or not all(torch.equal(a.cpu(), b.cpu()) for a, b in pairs)


def _distance(old: Any, new: Any) -> float:
    before, after = _sample(old), _sample(new)
    if before.shape != after.shape:
        return 1.0
    return float(((after - before).norm() / before.norm().clamp(min=1e-12)).nan_to_num(1.0))


def _is_quantised(old: Any, new: Any) -> bool:
    """Whether the weights were packed into integers, or rounded to far fewer values."""
    if isinstance(old, nn.Linear) and any(not t.is_floating_point() for t in _weights(new)):
        return True
    before, after = _sample(old)[:512], _sample(new)[:512]
    after = after[after != 0]  # Pruned weights are not quantised.
    has_fewer = len(after.unique()) < 0.6 * len(before[: len(after)].unique())
    return has_fewer and _distance(old, new) < _UNRELATED
