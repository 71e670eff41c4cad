"""Running parts of a transformers model without changing it or knowing its architecture."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import linear

from pytest_vlmcomp.models.accelerator import attention_for_any_shape, send
from pytest_vlmcomp.models.generative.codec import Question

Indices = NDArray[np.int64]
States = tuple[Tensor, dict[Question, Indices]]
"""The last hidden states of one forward pass, and the rows of each question's tokens in them."""
_ROWS = 256
"""Positions whose logits over the whole vocabulary are held at once."""
_CPU_WEIGHTS, _GPU_WEIGHTS = 2**19, 2**26
"""Weights that are held in float32 at once. On a CPU, few enough to stay in its cache."""


class _Reached(Exception):
    """Ends a forward pass early."""


class Network:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.dtype: torch.dtype = model.dtype
        device = model.get_input_embeddings().weight.device
        # Offloaded weights are on `meta`, and accelerate moves the inputs to where they run.
        self.device: torch.device = torch.device("cpu") if device.type == "meta" else device
        self.token_budget = 4096 if self.device.type == "cuda" else 1024
        """Tokens in one forward pass: enough to fill the device's matrix units."""
        self.generation_budget = self.token_budget + 4096
        """Tokens whose keys and values are held while generating, beside the shared prefix."""
        self.recurrent: list[Any] = [
            module
            for module in model.get_decoder().modules()
            if getattr(module, "layer_type", None) == "linear_attention"
            and hasattr(module, "conv1d")
        ]
        """Linear attention layers, which carry a state from token to token."""
        self._with_offsets = [module for module in model.modules() if "rope_deltas" in vars(module)]
        self.head = OutputHead(self)

    @contextmanager
    def inference(self) -> Iterator[None]:
        """Set the model up for scoring, and afterwards leave it as it was."""
        with torch.no_grad(), attention_for_any_shape(), ExitStack() as undo:
            # Models with multi-axis positions keep their last prompt's offsets.
            for module in self._with_offsets:
                undo.callback(setattr, module, "rope_deltas", module.rope_deltas)
            yield

    def hidden_states(self, inputs: Mapping[str, Any]) -> Tensor:
        """Run the model up to its output head, and return what the head would be given."""
        states: Tensor = self.arguments_of(self.model.get_output_embeddings(), inputs)[0][0]
        return states

    def embed_words(self, ids: Tensor | Indices) -> Tensor:
        embedded: Tensor = self.model.get_input_embeddings()(send(ids, self.device))
        return embedded.to(self.device)

    def run_embedded(self, embeddings: Tensor, words: Indices, positions: Indices) -> Tensor:
        """Return the hidden states of one sequence. `Features` describes the arguments."""
        decoder, (first, *additions) = self.model.get_decoder(), embeddings.unbind(1)
        ids = send(positions if len(positions) == 1 else positions[:, None], self.device)
        inputs = {"inputs_embeds": first[None].contiguous(), "position_ids": ids}
        # Gemma 4 embeds each token again for every layer, taking an image's tokens as padding.
        if getattr(decoder.config, "hidden_size_per_layer_input", None):
            padded = send(np.where(words < 0, decoder.config.pad_token_id, words), self.device)
            inputs["per_layer_inputs"] = decoder.get_per_layer_inputs(padded[None], None)

        # Qwen3-VL's DeepStack adds image features after each of the first layers.
        def add(_: object, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            if additions:
                every = torch.ones_like(first[None, :, 0], dtype=torch.bool)
                kwargs = kwargs | {"visual_pos_masks": every, "deepstack_visual_embeds": additions}
            return args, kwargs

        with decoder.register_forward_pre_hook(add, with_kwargs=True):
            return self.hidden_states(inputs)[0]

    def arguments_of(
        self, module: torch.nn.Module, inputs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Run the model until it calls `module`, and return the arguments of that call."""

        def stop(_: object, args: object, kwargs: object) -> None:
            raise _Reached(args, kwargs)

        with module.register_forward_pre_hook(stop, with_kwargs=True):
            try:
                self.model(**inputs, use_cache=False)
            except _Reached as reached:
                return reached.args[0], reached.args[1]
        raise RuntimeError(f"the model never called its {type(module).__name__}")

    def place(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Move a processor's output to the model."""
        placed = dict(inputs)
        for name, value in inputs.items():
            if isinstance(value, Tensor):
                moved = send(value, self.device)
                placed[name] = moved.to(self.dtype) if moved.is_floating_point() else moved
        return placed


class OutputHead:
    """Computes logits in float32, and only at the positions that are read."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._module = module = network.model.get_output_embeddings()
        # Quantisers and adapters replace the layer or its weight, and offloading empties it.
        self._is_plain = (
            type(module) is torch.nn.Linear
            and type(module.weight) is torch.nn.Parameter
            and not module.weight.is_meta
            and not (module._forward_hooks or module._forward_pre_hooks)
        )
        # Test whether the model caps or scales its logits. Its config is no guide to that.
        words = network.model.config.get_text_config().vocab_size
        ramp = torch.linspace(-50, 50, words, device=network.device)[None]
        with network.inference():
            self._changes_logits = not torch.equal(self._capped(ramp), ramp)

    def log_probs(self, hidden: Tensor, rows: Indices, tokens: Indices) -> Tensor:
        """For each k, log P(tokens[k]) after hidden[rows[k]]."""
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
        logits = self._project(hidden)
        return self._capped(logits) if self._changes_logits else logits

    def logit(self, hidden: Tensor, token: int) -> Tensor:
        """One token's logit at each position."""
        word = slice(token, token + 1)
        if self._is_plain:
            column = self._linear(hidden, word)
        else:
            column = torch.cat([self._project(x)[:, word].clone() for x in hidden.split(_ROWS)])
        return (self._capped(column) if self._changes_logits else column)[:, 0]

    def in_float32(self) -> AbstractContextManager[object]:
        """Make the model's own forward pass compute its logits in float32."""
        if not self._is_plain:
            return nullcontext()
        module: torch.nn.Module = self._module
        return module.register_forward_hook(lambda _, args, __: self._project(args[0]))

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

    def _capped(self, logits: Tensor) -> Tensor:
        """Apply the model's cap or scale, by running one token with these as the head's output."""
        token = torch.zeros((1, 1), dtype=torch.long, device=self._network.device)
        with self._module.register_forward_hook(lambda *_: logits[None].clone()):
            output = self._network.model(
                input_ids=token, attention_mask=torch.ones_like(token), use_cache=False
            )
        capped: Tensor = output.logits[0]
        return capped.to(logits.device, torch.float32)
