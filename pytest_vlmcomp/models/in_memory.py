"""Scoring a model that is already loaded, as in a training loop, and leaving it as it was."""

import copy
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.spec import Kind

_CONTRASTIVE = ("encode_images", "encode_texts")
_GENERATIVE = ("answer_log_probs", "generate", "reply_log_probs", "mean_logits")
NO_PROTOCOL = (
    f"A model needs both {' and '.join(_CONTRASTIVE)}, or one of {', '.join(_GENERATIVE)}."
)


def kind_of(model: object) -> Kind | None:
    """The kind that an instance's or a class's methods show, or None."""
    if all(hasattr(model, method) for method in _CONTRASTIVE):
        return "contrastive"
    return "generative" if any(hasattr(model, method) for method in _GENERATIVE) else None


@contextmanager
def wrap_in_memory(model: object, processor: object = None) -> Iterator[object]:
    """As `wrap`, but the model's modes and the random state are put back at the exit."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        if torch := sys.modules.get("torch"):
            cards = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
            stack.enter_context(torch.random.fork_rng(cards))
            stack.enter_context(torch.no_grad())
            for root in _modules_in(model):
                _eval_mode(root, stack, without_autocast=processor is not None)
            if processor is not None:  # This package runs the layers, not the user's methods.
                # Each new shape would otherwise recompile the trainer's layers.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
                stack.enter_context(autocast_if_mixed(model))
            if isinstance(model, torch.nn.Module) and (processor is not None or not kind_of(model)):
                model = unwrapped(model)
        # A transformers tokenizer remembers its last padding and truncation, and saves them.
        is_transformers = hasattr(processor, "tokenizer")
        yield wrap(model, copy.deepcopy(processor) if is_transformers else processor)


def wrap(
    model: Any, processor: Any, probe_key: str | None = None, notes: Sequence[str] = ()
) -> object:
    """Return an object that meets the model Protocols.

    Takes a transformers model and its processor, an OpenCLIP model and `(transform, tokenizer)`,
    or the user's own object and None.
    """
    from pytest_vlmcomp.models.contrastive.embedder import Embedder, embedder_of

    if processor is None and hasattr(model, "save_pretrained") and hasattr(model, "config"):
        raise UsageError("A transformers model needs its processor.")
    if processor is None and kind_of(model):
        return embedder_of(model) if kind_of(model) == "contrastive" else model
    if isinstance(processor, tuple | list) and len(processor) == 2 and hasattr(model, "visual"):
        from pytest_vlmcomp.models.contrastive.open_clip_encoder import open_clip_encoder

        return Embedder(open_clip_encoder(model, *processor), notes)
    if not (hasattr(model, "config") and hasattr(processor, "tokenizer")):
        given = "" if processor is None else f" with a {type(processor).__name__}"
        raise UsageError(
            f"Cannot score a {type(model).__name__}{given}. Pass a transformers model with its "
            f"processor, an OpenCLIP model with (transform, tokenizer), or your own. {NO_PROTOCOL}"
        )
    if hasattr(model, "generate"):
        from pytest_vlmcomp.models.generative.model import HfGenerative

        return HfGenerative(model, processor, probe_key=probe_key)
    from pytest_vlmcomp.models.contrastive.hf_encoder import hf_encoder

    return Embedder(hf_encoder(model, processor))


def unwrapped(model: Any) -> Any:
    """Look through torch.compile, data parallelism and PEFT, whose layers stay in place."""
    from accelerate.utils import extract_model_from_parallel

    inner = extract_model_from_parallel(model, keep_torch_compile=False)
    if hasattr(inner, "get_base_model") and hasattr(inner, "active_peft_config"):
        inner = adapted_model(inner)
    return model if inner is model else unwrapped(inner)


def adapted_model(peft_model: Any) -> Any:
    """The transformers model inside a PEFT model, whose layers carry the adapter.

    They stay unmerged, because merging into 16-bit or quantised weights rounds the change away.
    """
    config = peft_model.active_peft_config
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise UsageError(
            "This adapter works on the prompt, which is not supported. "
            "Use one that changes weights, such as LoRA, or py:MODULE:FACTORY."
        )
    return peft_model.get_base_model()


def autocast_if_mixed(model: object) -> AbstractContextManager[object]:
    """A model with both 16-bit and float32 layers can run only under autocast, as it was trained.

    Any other runs in its own dtype, so that its scores are those of its saved checkpoint.
    """
    import torch

    devices = {
        weight.dtype: weight.device.type
        for module in _modules_in(model)
        for name, weight in module.named_parameters()
        if weight.ndim and "lora_" not in name  # PEFT casts the inputs of its own layers.
    }
    for half in (torch.bfloat16, torch.float16):
        if half in devices and torch.float32 in devices:
            # Casts that were cached without gradients must not reach the next training step.
            return torch.autocast(devices[half], half, cache_enabled=False)
    return nullcontext()


def _modules_in(model: object) -> list[Any]:
    """The model if it is a torch module, and those that it holds as attributes."""
    import torch

    held = [model, *getattr(model, "__dict__", {}).values()]
    return [module for module in held if isinstance(module, torch.nn.Module)]


def _eval_mode(root: Any, stack: ExitStack, *, without_autocast: bool) -> None:
    """Put the module in eval mode until the stack closes."""
    for module in root.modules():
        stack.callback(setattr, module, "training", module.training)
        # accelerate's autocast wraps only the top-level forward(), which the fast paths skip.
        if without_autocast and "_original_forward" in vars(module):
            stack.callback(setattr, module, "forward", module.forward)
            module.forward = module._original_forward
    stack.callback(root.train, root.training)  # Some modules do more than set the flag.
    root.eval()
