"""Running parts of a transformers model without changing it or knowing its architecture."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pytest_vlmcomp.models.accelerator import attention_for_any_shape, send

Indices = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class States:
    """The last hidden states of some questions, from one forward pass."""

    hidden: Tensor
    """One row per token that was run."""
    rows: Mapping[int, Indices]
    """For each question, by index, the rows of its tokens in order."""
    stem: Tensor
    """The states of the tokens that come before those rows in every question."""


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
        """Layers that carry a state from token to token, in place of attending."""
        self._stateful = [module for module in model.modules() if "rope_deltas" in vars(module)]
        self._patchers = [
            module
            for module in model.modules()
            if isinstance(module, torch.nn.Conv2d) and module.kernel_size == module.stride != (1, 1)
        ]

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        # Models with multi-axis positions note their last prompt's offsets on themselves.
        offsets = [module.rope_deltas for module in self._stateful]
        try:
            with torch.no_grad(), attention_for_any_shape():
                yield
        finally:
            for module, offset in zip(self._stateful, offsets, strict=True):
                module.rope_deltas = offset

    @contextmanager
    def patch_by_patch(self) -> Iterator[None]:
        """Keep each patch's values together in memory.

        SigLIP's towers transpose their patches without a copy, and every layer then pays for one.
        """
        with ExitStack() as hooks:
            for module in self._patchers:
                hooks.enter_context(module.register_forward_hook(_channels_last))
            yield

    def hidden_states(self, inputs: Mapping[str, Any]) -> Tensor:
        """What the output head would be given. It does not run."""
        states: Tensor = self.arguments_of(self.model.get_output_embeddings(), inputs)[0][0]
        return states

    @contextmanager
    def adding_to_early_layers(self, additions: Sequence[Tensor]) -> Iterator[None]:
        """Qwen3-VL's DeepStack: for each of the first layers, what to add to every token."""

        def hand_over(_: object, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            if additions:
                every = torch.ones_like(additions[0][None, :, 0], dtype=torch.bool)
                kwargs = kwargs | {"visual_pos_masks": every, "deepstack_visual_embeds": additions}
            return args, kwargs

        with self.model.get_decoder().register_forward_pre_hook(hand_over, with_kwargs=True):
            yield

    def arguments_of(
        self, module: torch.nn.Module, inputs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Run the model until it calls one of its modules."""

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


def _channels_last(_module: object, _inputs: object, output: Tensor) -> Tensor:
    return output.contiguous(memory_format=torch.channels_last)
