"""Borrowing a model that is already loaded, as in a training loop."""

import copy
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.backends.py import NO_PROTOCOL, kind_of


@contextmanager
def wrap_in_memory(model: object, processor: object = None) -> Iterator[object]:
    """Takes a transformers model and its processor, an OpenCLIP model and `(transform,
    tokenizer)`, or an object that meets the Protocols. Embeddings are kept only until the exit.
    """
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.no_grad())
            held = [model, *getattr(model, "__dict__", {}).values()]
            for module in held:
                if isinstance(module, torch.nn.Module):
                    stack.enter_context(_evaluating(module))
        yield _wrap(model, processor)


@contextmanager
def _evaluating(root: Any) -> Iterator[None]:
    modes = [(module, module.training) for module in root.modules()]
    root.eval()
    try:
        yield
    finally:
        root.train(modes[0][1])  # For modules that do more in train() than set the flag.
        for module, training in modes:
            module.training = training


def _wrap(model: Any, processor: Any) -> object:
    if processor is None:
        from pytest_vlmcomp.models.contrastive.embedder import embedder_of

        if hasattr(model, "save_pretrained") and hasattr(model, "config"):
            raise UsageError("A transformers model needs its processor.")
        if kind_of(model) is None:
            raise UsageError(
                f"Cannot score a {type(model).__name__}. {NO_PROTOCOL} "
                "An OpenCLIP model needs `(transform, tokenizer)` as its processor."
            )
        return embedder_of(model) if kind_of(model) == "contrastive" else model
    model = _unwrapped(model)
    if isinstance(processor, tuple | list) and len(processor) == 2 and hasattr(model, "visual"):
        from pytest_vlmcomp.models.contrastive.embedder import Embedder
        from pytest_vlmcomp.models.contrastive.open_clip_encoder import open_clip_encoder

        return Embedder(open_clip_encoder(model, *processor))
    if hasattr(model, "config") and hasattr(processor, "tokenizer"):
        from pytest_vlmcomp.models.backends.hf.loading import wrap_hf

        # Tokenizers remember their last padding and truncation, and save them.
        return wrap_hf(model, copy.deepcopy(processor), probe_key=None)
    raise UsageError(
        f"Cannot score a {type(model).__name__} with a {type(processor).__name__}. Pass a "
        "transformers model with its processor, or an OpenCLIP model with (transform, tokenizer)."
    )


def _unwrapped(model: Any) -> Any:
    """Look through torch.compile, data parallelism and PEFT, whose layers stay in place."""
    import torch

    parallel = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    while True:
        if hasattr(model, "_orig_mod"):
            model = model._orig_mod
        elif isinstance(model, parallel):
            model = model.module
        elif hasattr(model, "get_base_model") and hasattr(model, "active_peft_config"):
            from pytest_vlmcomp.models.backends.hf.loading import adapted_model

            model = adapted_model(model)
        else:
            return model
