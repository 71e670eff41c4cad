"""Running a transformer tower with no arithmetic that its pooled output does not need.

A tower is read at one position, so its last layer computes only that one. A causal tower also
skips the padding, and computes the tokens that captions start with in common only once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import MethodType

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pytest_vlmcomp.models.accelerator import send

Step = Callable[[Tensor], Tensor]
Ids = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Layer:
    """A pre-norm block, as calls to the model's own modules, so that adapters still apply."""

    norm: Step
    query: Step
    key: Step
    value: Step
    heads: int
    scale: float
    project: Step
    feed_forward: Step
    """With its own norm."""

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.project(attended)
        return x + self.feed_forward(x)

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        q, k, v = (t.unflatten(-1, (self.heads, -1)).transpose(1, 2) for t in (q, k, v))
        out = scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=self.scale)
        return out.transpose(1, 2).flatten(2)


@dataclass(frozen=True, slots=True)
class TextTower:
    embed: Callable[[Tensor, Tensor], Tensor]
    """From token ids and their positions."""
    layers: Sequence[Layer]
    head: Step
    causal: bool
    pooled_position: Callable[[Ids], int]

    def size(self, ids: Ids) -> int:
        return self.pooled_position(ids) + 1 if self.causal else len(ids)

    def __call__(self, rows: Sequence[Ids], device: torch.device) -> Tensor:
        if self.causal:
            return self.head(self._run_trie([ids[: self.size(ids)] for ids in rows], device))
        tokens = send(torch.tensor(rows), device)
        x = self.embed(tokens, torch.arange(tokens.shape[1], device=device)[None])
        pooled = send(torch.tensor([self.pooled_position(ids) for ids in rows]), device)
        return self.head(run_pooled(self.layers, x, pooled))

    def _run_trie(self, rows: Sequence[Ids], device: torch.device) -> Tensor:
        """Each distinct prefix is one node. Only attention sees the nodes laid out as rows."""
        width = max(map(len, rows))
        nodes: dict[tuple[int, int], int] = {}
        first_cells: list[int] = []
        paths = []
        for row, ids in enumerate(rows):
            path, node = [], -1
            for position, token in enumerate(ids):
                node = nodes.setdefault((node, token), len(nodes))
                if node == len(first_cells):
                    first_cells.append(row * width + position)
                path.append(node)
            paths.append(path + [node] * (width - len(ids)))  # Causality hides the filler.
        tokens, cells, grid, lengths = (
            send(torch.tensor(values), device)
            for values in ([t for _, t in nodes], first_cells, paths, [len(ids) for ids in rows])
        )

        def as_rows(values: Tensor) -> Tensor:
            return values.index_select(0, grid.flatten()).view(*grid.shape, -1)

        # One row a node, because embedding layers refuse a row longer than the context.
        x = self.embed(tokens[:, None], (cells % width)[:, None])[:, 0]
        *earlier, last = self.layers
        for layer in earlier:
            h = layer.norm(x)
            q, k, v = (as_rows(step(h)) for step in (layer.query, layer.key, layer.value))
            attended = layer.attend(q, k, v, causal=True)
            x = layer.finish(x, attended.flatten(0, 1).index_select(0, cells))
        h, ends = last.norm(x), grid[:, -1]
        mask = torch.arange(width, device=device) < lengths[:, None, None, None]
        attended = last.attend(
            last.query(h[ends])[:, None], as_rows(last.key(h)), as_rows(last.value(h)), mask
        )
        return last.finish(x[ends], attended[:, 0])


def run_pooled(layers: Sequence[Layer], x: Tensor, position: Tensor | int) -> Tensor:
    """A two-way tower's last hidden state at one position of each row."""
    *earlier, last = layers
    for layer in earlier:
        h = layer.norm(x)
        x = layer.finish(x, layer.attend(layer.query(h), layer.key(h), layer.value(h)))
    h, rows = last.norm(x), torch.arange(len(x), device=x.device)
    attended = last.attend(last.query(h[rows, position])[:, None], last.key(h), last.value(h))
    return last.finish(x[rows, position], attended[:, 0])


def are_stock(*methods: object) -> bool:
    """Whether methods that a lean tower bypasses are the library's own, on unhooked modules.

    A small adapter put there would be lost, and could pass the probe as 16-bit rounding.
    """
    return all(
        isinstance(method, MethodType)
        and method.__module__.startswith(("transformers.", "open_clip."))
        and isinstance(module := method.__self__, torch.nn.Module)
        and not (module._forward_hooks or module._forward_pre_hooks)
        for method in methods
    )
