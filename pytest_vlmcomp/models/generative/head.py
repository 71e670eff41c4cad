"""The output head, in float32 and only where it is read."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from pytest_vlmcomp.models.accelerator import send
from pytest_vlmcomp.models.generative.network import Indices, Network

_ROWS = 256
"""Positions whose logits over the whole vocabulary are held at once."""
_CPU_WEIGHTS, _GPU_WEIGHTS = 2**19, 2**26
"""Weights that are held in float32 at once. On a CPU, few enough to stay in its cache."""
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
"""Private to torch. Without them, the head is taken to have hooks, and runs as it is."""


class Head:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._module = module = network.model.get_output_embeddings()
        # Quantisers and adapters replace the layer or its weight, and offloading empties it.
        self._is_plain = (
            type(module) is torch.nn.Linear
            and type(module.weight) is torch.nn.Parameter
            and not module.weight.is_meta
            and not any(getattr(module, hooks, True) for hooks in _HOOKS)
        )
        with network.borrowed():
            self._model_changes_logits = self._find_whether_logits_change()

    def log_probs(self, hidden: Tensor, rows: Indices, tokens: Indices) -> Tensor:
        """log P(tokens[k]) after hidden[rows[k]]."""
        distinct, places = np.unique(rows, return_inverse=True)
        values = torch.empty(len(rows), device=hidden.device)
        for start in range(0, len(distinct), _ROWS):
            chunk = hidden[send(distinct[start : start + _ROWS], hidden.device)]
            table = self.logits(chunk).log_softmax(-1)
            (here,) = np.nonzero(places // _ROWS == start // _ROWS)
            index = send(np.stack([here, places[here] - start, tokens[here]]), hidden.device)
            values[index[0]] = table[index[1], index[2]]
        return values

    def logits(self, hidden: Tensor) -> Tensor:
        return self._finish(self._project(hidden))

    def logit(self, hidden: Tensor, token: int) -> Tensor:
        """One token's logit at each position."""
        word = slice(token, token + 1)
        if self._is_plain:
            column = self._linear(hidden, word)
        else:
            column = torch.cat([self._project(x)[:, word].clone() for x in hidden.split(_ROWS)])
        return self._finish(column)[:, 0]

    @contextmanager
    def in_float32(self) -> Iterator[None]:
        """Make the model's own forward pass use this head's precision."""
        if not self._is_plain:
            yield
            return
        with self._module.register_forward_hook(lambda _, args, __: self._project(args[0])):
            yield

    def _project(self, hidden: Tensor) -> Tensor:
        if not self._is_plain:
            logits: Tensor = self._module(hidden)
            return logits.to(hidden.device, torch.float32)
        weight = self._module.weight
        step = max(1, (_CPU_WEIGHTS if weight.is_cpu else _GPU_WEIGHTS) // weight.shape[1])
        hidden, starts = hidden.float(), range(0, len(weight), step)
        return torch.cat([self._linear(hidden, slice(at, at + step)) for at in starts], dim=-1)

    def _linear(self, hidden: Tensor, words: slice) -> Tensor:
        weight, bias = self._module.weight, self._module.bias
        with torch.autocast(weight.device.type, enabled=False):
            logits = linear(
                hidden.to(weight.device, torch.float32),
                weight[words].float(),
                None if bias is None else bias[words].float(),
            )
        return logits.to(hidden.device)

    def _finish(self, logits: Tensor) -> Tensor:
        return self._through_model(logits) if self._model_changes_logits else logits

    def _find_whether_logits_change(self) -> bool:
        """Whether the model caps or scales them. Configs name such settings that code ignores."""
        words = self._network.model.config.get_text_config().vocab_size
        ramp = torch.linspace(-50, 50, words, device=self._network.device)[None]
        return not torch.equal(self._through_model(ramp), ramp)

    def _through_model(self, logits: Tensor) -> Tensor:
        """Run one token, with these logits in place of the head's."""
        token = torch.zeros((1, 1), dtype=torch.long, device=self._network.device)
        with self._module.register_forward_hook(lambda *_: logits[None].clone()):
            output = self._network.model(
                input_ids=token, attention_mask=torch.ones_like(token), use_cache=False
            )
        finished: Tensor = output.logits[0]
        return finished.to(logits.device, torch.float32)
