"""Borrowing a model that is already loaded, as in a training loop."""

import copy
import random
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
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        if torch := sys.modules.get("torch"):
            cards = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
            stack.enter_context(torch.random.fork_rng(cards))
            stack.enter_context(torch.no_grad())
            if processor is not None:  # Or each new shape would recompile the trainer's layers.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            held = [model, *getattr(model, "__dict__", {}).values()]
            for module in held:
                if isinstance(module, torch.nn.Module):
                    stack.enter_context(_evaluating(module, is_ours=processor is not None))
            if isinstance(model, torch.nn.Module) and (processor is not None or not kind_of(model)):
                model = _unwrapped(model)
        yield _wrap(model, processor)


@contextmanager
def _evaluating(root: Any, *, is_ours: bool) -> Iterator[None]:
    """`is_ours` if this package runs the layers, and not the user's own methods."""
    modes = [(module, module.training) for module in root.modules()]
    # Accelerate's mixed precision wraps forward() alone, which the short cuts do not call.
    mixed = [(m, m.forward) for m in root.modules() if is_ours and "_original_forward" in vars(m)]
    root.eval()
    for module, _ in mixed:
        module.forward = module._original_forward
    try:
        yield
    finally:
        root.train(modes[0][1])  # For modules that do more in train() than set the flag.
        for module, training in modes:
            module.training = training
        for module, forward in mixed:
            module.forward = forward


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
    from accelerate.utils import extract_model_from_parallel

    inner = extract_model_from_parallel(model, keep_torch_compile=False)
    if hasattr(inner, "get_base_model") and hasattr(inner, "active_peft_config"):
        from pytest_vlmcomp.models.backends.hf.loading import adapted_model

        inner = adapted_model(inner)
    return model if inner is model else _unwrapped(inner)
