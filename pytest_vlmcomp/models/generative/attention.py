"""Attention over remembered keys and values, one block of tokens at a time.

It stands in for the language model's attention function during a forward pass. The other layers
see all blocks as one long sequence, while attention never spans two of them.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

_NAME = "vlmcomp_blocks"
_GROWTH = 512
_TILE_ROWS = 64
_MASK_ALIGNMENT = 16
"""CUDA's kernel copies a mask whose rows are not aligned, once for each layer."""


class Memory:
    """Each layer's keys and values, with room after them so that they are not copied to be used."""

    def __init__(self) -> None:
        self.length = 0
        self._layers: dict[torch.nn.Module, Tensor] = {}

    def followed_by(self, layer: torch.nn.Module, keys: Tensor, values: Tensor) -> Tensor:
        """Keys and values by head, remembered then new. Raise `length` to remember the new."""
        heads, count, size = keys.shape
        end = self.length + count
        store = self._layers.get(layer)
        if store is None or store.shape[2] < end:
            grown = keys.new_empty((2, heads, end + _GROWTH, size))
            if store is not None:
                grown[:, :, : self.length] = store[:, :, : self.length]
            store = self._layers[layer] = grown
        store[0, :, self.length : end] = keys
        store[1, :, self.length : end] = values
        return store[:, :, :end]

    def start(self, length: int) -> "Memory":
        """A copy of its first tokens."""
        copy = Memory()
        copy.length, copy._layers = length, dict(self._layers)
        copy.release_room()
        return copy

    def release_room(self) -> None:
        for layer, store in self._layers.items():
            self._layers[layer] = store[:, :, : self.length].clone()


@dataclass(frozen=True, slots=True)
class Tile:
    """Some of a block's rows, and the columns that any of them sees."""

    rows: slice
    columns: slice | Tensor
    mask: Tensor


@dataclass(frozen=True, slots=True)
class Block:
    """Neighbouring tokens that attend to the memory and to each other."""

    visible: Tensor
    """One row per token, and one column per remembered token and then per token."""
    depths: Tensor
    """For each column, how many tokens precede it in its own prompt."""
    _tiles: dict[object, list[Tile]] = field(default_factory=dict)

    def tiles(self, window: int | None, like: Tensor) -> list[Tile]:
        if (window, like.device) not in self._tiles:
            visible = self.visible
            if window is not None:
                visible = visible & (self.depths > self.depths[-len(visible) :, None] - window)
            self._tiles[window, like.device] = list(_cut(visible.to(like.device), like))
        return self._tiles[window, like.device]


def _cut(visible: Tensor, like: Tensor) -> Iterator[Tile]:
    """A CPU spends as long on a hidden column as on a visible one, and a trie hides most."""
    if not like.is_cpu or len(visible) <= _TILE_ROWS:
        yield Tile(slice(None), slice(None), _mask(visible, like))
        return
    for start in range(0, len(visible), _TILE_ROWS):
        rows = slice(start, start + _TILE_ROWS)
        columns = visible[rows].any(0).nonzero()[:, 0]
        yield Tile(rows, columns, _mask(visible[rows, columns], like))


def _mask(visible: Tensor, like: Tensor) -> Tensor:
    rows, columns = visible.shape
    mask = like.new_zeros((rows, columns + -columns % _MASK_ALIGNMENT))[:, :columns]
    return mask.masked_fill_(~visible, -torch.inf)[None, None]


_current: ContextVar[tuple[Memory, Sequence[Block], bool]] = ContextVar(_NAME)


@contextmanager
def attending(config: Any, memory: Memory, blocks: Sequence[Block], keep: bool) -> Iterator[None]:
    """Within this, the model's tokens are those of the blocks. `keep` adds them to the memory."""
    usual, token = config._attn_implementation, _current.set((memory, blocks, keep))
    config._attn_implementation = _NAME
    try:
        yield
    finally:
        config._attn_implementation = usual
        _current.reset(token)
    if keep:
        memory.length += sum(len(block.visible) for block in blocks)


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: object = None,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    _refuse_unknown(module, options)
    memory, blocks, keep = _current.get()
    _, heads, count, size = query.shape
    # Query heads that share a key head go to different batch entries, so that keys are not copied.
    # Broadcasting keys over heads instead trips a fault in some versions of CUDA's kernel, which
    # then masks the last row wrongly: https://github.com/pytorch/pytorch/issues/191937
    grouped = query[0].unflatten(0, (key.shape[1], -1)).transpose(0, 1)
    output = query.new_empty((1, count, heads, size))
    rows = slice(0, 0)
    for block in blocks:
        rows = slice(rows.stop, rows.stop + len(block.visible))
        seen = memory.followed_by(module, key[0, :, rows], value[0, :, rows])
        asking, answers = grouped[:, :, rows], output[0, rows].unflatten(1, (key.shape[1], -1))
        for tile in block.tiles(options.get("sliding_window"), query):
            keys, values = seen[:, None, :, tile.columns].expand(-1, len(grouped), -1, -1, -1)
            attended = scaled_dot_product_attention(
                asking[:, :, tile.rows], keys, values, tile.mask, scale=scaling
            )
            answers[tile.rows] = attended.permute(2, 1, 0, 3)
    if keep and len(blocks) > 1:
        memory.followed_by(module, key[0], value[0])
    return output, None


def _refuse_unknown(module: torch.nn.Module, options: dict[str, Any]) -> None:
    """These may show only in long prompts, where the probe would miss them."""
    for name in ("softcap", "s_aux", "position_bias"):
        if options.get(name) is not None:
            raise NotImplementedError(f"its attention uses {name}")
    config = getattr(module, "config", None)
    if getattr(config, "sliding_window", None) and "sliding_window" not in options:
        raise NotImplementedError("its attention layers do not state their windows")


AttentionInterface.register(_NAME, _attend)
