"""Attention over cached keys and values, one block of tokens at a time.

It replaces the language model's attention function during a forward pass. The other layers see
all the blocks as one long sequence, but no token attends to another block.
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
_SPARE_TOKENS = 512
_TILE_ROWS = 64
_MASK_ALIGNMENT = 16
"""CUDA's kernel copies a mask whose rows are not aligned, once for each layer."""
Tile = tuple[slice, slice | Tensor, Tensor]
"""A range of query rows, the key columns that any of them attends to, and the mask for those."""


class KeyValueCache:
    """Each layer's keys and values, with spare room so that adding tokens copies no old ones."""

    def __init__(self) -> None:
        self.length = 0
        self._layers: dict[torch.nn.Module, Tensor] = {}

    def with_new(self, layer: torch.nn.Module, keys: Tensor, values: Tensor) -> Tensor:
        """Return the cached keys and values, then the new ones. Add to `length` to keep those."""
        heads, count, size = keys.shape
        end = self.length + count
        store = self._layers.get(layer)
        if store is None or store.shape[2] < end:
            grown = keys.new_empty((2, heads, end + _SPARE_TOKENS, size))
            if store is not None:
                grown[:, :, : self.length] = store[:, :, : self.length]
            store = self._layers[layer] = grown
        store[0, :, self.length : end] = keys
        store[1, :, self.length : end] = values
        return store[:, :, :end]

    def truncated(self, length: int) -> "KeyValueCache":
        """Return a copy of its first tokens, without spare room."""
        copy = KeyValueCache()
        copy.length = length
        copy._layers = {
            layer: store[:, :, :length].clone() for layer, store in self._layers.items()
        }
        return copy


@dataclass(frozen=True, slots=True)
class Block:
    """Neighbouring tokens that attend to the cache and to each other."""

    visible: Tensor
    """Two masks, for full layers and sliding ones. Columns are the cached tokens, then its own."""
    depths: Tensor
    """For each column, how many tokens precede it in its own prompt."""
    _tiles: dict[object, list[Tile]] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.visible.shape[1]

    def tiles(self, window: int | None, like: Tensor) -> list[Tile]:
        """Its masks for a layer with this sliding window, in the dtype and device of `like`."""
        if (window, like.device) not in self._tiles:
            visible, sliding = self.visible
            if window is not None:
                visible = sliding & (self.depths > self.depths[-self.size :, None] - window)
            self._tiles[window, like.device] = list(_tiles_of(visible.to(like.device), like))
        return self._tiles[window, like.device]


def _tiles_of(visible: Tensor, like: Tensor) -> Iterator[Tile]:
    """On a CPU, masked columns cost as much as others, so each tile leaves out what it can."""
    if not like.is_cpu or len(visible) <= _TILE_ROWS:
        yield slice(None), slice(None), _mask(visible, like)
        return
    for start in range(0, len(visible), _TILE_ROWS):
        rows = slice(start, start + _TILE_ROWS)
        columns = visible[rows].any(0).nonzero()[:, 0]
        yield rows, columns, _mask(visible[rows, columns], like)


def _mask(visible: Tensor, like: Tensor) -> Tensor:
    rows, columns = visible.shape
    mask = like.new_zeros((rows, columns + -columns % _MASK_ALIGNMENT))[:, :columns]
    return mask.masked_fill_(~visible, -torch.inf)[None, None]


_current: ContextVar[tuple[KeyValueCache, Sequence[Block], bool]] = ContextVar(_NAME)


@contextmanager
def block_attention(
    config: Any, cache: KeyValueCache, blocks: Sequence[Block], keep: bool
) -> Iterator[None]:
    """Treat the model's input as these blocks. With `keep`, add their tokens to the cache."""
    usual, token = config._attn_implementation, _current.set((cache, blocks, keep))
    config._attn_implementation = _NAME
    try:
        yield
    finally:
        config._attn_implementation = usual
        _current.reset(token)
    if keep:
        cache.length += sum(block.size for block in blocks)


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: object = None,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    # Refuse options whose effect may show only in prompts longer than the probe's.
    for name in ("softcap", "s_aux", "position_bias"):
        if options.get(name) is not None:
            raise NotImplementedError(f"its attention uses {name}")
    config = getattr(module, "config", None)
    if getattr(config, "sliding_window", None) and "sliding_window" not in options:
        raise NotImplementedError("its attention layers do not state their windows")

    cache, blocks, keep = _current.get()
    _, heads, count, size = query.shape
    # Query heads that share a key head go to different batch entries, so that keys are not copied.
    # Broadcasting keys over heads instead trips a fault in some versions of CUDA's kernel, which
    # then masks the last row wrongly: https://github.com/pytorch/pytorch/issues/191937
    grouped = query[0].unflatten(0, (key.shape[1], -1)).transpose(0, 1)
    output = query.new_empty((1, count, heads, size))
    rows = slice(0, 0)
    for block in blocks:
        rows = slice(rows.stop, rows.stop + block.size)
        seen = cache.with_new(module, key[0, :, rows], value[0, :, rows])
        queries, results = grouped[:, :, rows], output[0, rows].unflatten(1, (key.shape[1], -1))
        for part, columns, mask in block.tiles(options.get("sliding_window"), query):
            keys, values = seen[:, None, :, columns].expand(-1, len(grouped), -1, -1, -1)
            attended = scaled_dot_product_attention(
                queries[:, :, part], keys, values, mask, scale=scaling
            )
            results[part] = attended.permute(2, 1, 0, 3)
    if keep and len(blocks) > 1:
        cache.with_new(module, key[0], value[0])
    return output, None


AttentionInterface.register(_NAME, _attend)
