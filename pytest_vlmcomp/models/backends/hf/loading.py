"""Loading a transformers checkpoint and its adapter, exactly as they were saved or not at all."""

import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from pytest_vlmcomp.errors import UsageError, needing
from pytest_vlmcomp.models.accelerator import int8_weights, quantize_in_place
from pytest_vlmcomp.models.backends.hf import files
from pytest_vlmcomp.models.backends.hf.processors import load_processor
from pytest_vlmcomp.models.checkpoints import Checkpoint
from pytest_vlmcomp.models.in_memory import adapted_model
from pytest_vlmcomp.models.spec import ModelSpec, Runtime
from pytest_vlmcomp.models.weight_files import (
    read_weights,
    refuse_stale_weights,
    refuse_unused,
    unpickled,
)
from pytest_vlmcomp.wording import some

# Removes what data parallelism and torch.compile add to the names of weights.
_WRAPPER_NAMES = {r"^(?:module\.|_orig_mod\.)+": "", r"\._orig_mod\.": "."}
_GENERATIVE_CLASSES = ("AutoModelForImageTextToText", "AutoModelForCausalLM", "AutoModel")
# Options with which the user chooses among a folder's files of weights.
_FILE_OPTIONS = {"variant", "use_safetensors", "gguf_file"}
# Parts of a model that transformers does not read: NVIDIA ModelOpt's quantisers, and the layers
# that LLaVA's and Qwen-VL's training scripts tune beside an adapter.
_UNREAD_FILES = ("modelopt_state.pth", "non_lora_trainables.bin", "non_lora_state_dict.bin")


def load_network(spec: ModelSpec, runtime: Runtime) -> tuple[Any, Any]:
    """The model and its processor."""
    auto_class = _auto_class(spec)
    processor = load_processor(spec)
    for checkpoint in files.checkpoints_of(spec):
        _refuse_unread_files(checkpoint, spec)
    model = _load_weights(spec, runtime, auto_class)
    if spec.weights_file:
        _replace_weights(model, spec, Path(spec.weights_file))
    if adapter := files.adapter_of(spec):
        model = _load_adapter(model, adapter, runtime)
    # transformers cannot quantise CLIP itself, nor weights that it did not read.
    if spec.quantize and (spec.kind == "contrastive" or spec.weights_file):
        quantize_in_place(model)
    return model.eval().requires_grad_(False), processor


def _auto_class(spec: ModelSpec) -> Any:
    config = files.config_of(spec)
    model_type, is_contrastive = config["model_type"], files.kind_of(config) == "contrastive"
    if is_contrastive and model_type in modeling_auto.MODEL_MAPPING_NAMES:
        return transformers.AutoModel
    if model_type in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        return transformers.AutoModelForImageTextToText
    own = [name for name in _GENERATIVE_CLASSES if name in config.get("auto_map", {})]
    if not own:
        raise UsageError(
            f"{spec.source} has the model type {model_type!r}, which is neither a dual encoder "
            f"nor an image-text-to-text model of transformers {transformers.__version__}. "
            "Use py:MODULE:FACTORY for any other model."
        )
    if not spec.trust_remote_code:
        raise UsageError(
            f"{spec.source} runs its own code. If you trust it, use --vlm-trust-remote-code, "
            "or `trust_remote_code: true` in a preset."
        )
    return getattr(transformers, own[0])


def _refuse_unread_files(checkpoint: Checkpoint, spec: ModelSpec) -> None:
    for file in filter(None, map(checkpoint.file, _UNREAD_FILES)):
        if unpickled(file):  # The scripts save an empty dictionary if they tuned nothing more.
            raise UsageError(
                f"{checkpoint} keeps part of its model in {file.name}, which transformers cannot "
                "apply. Export a whole checkpoint, or load this one with py:MODULE:FACTORY."
            )
    if not _FILE_OPTIONS.isdisjoint(spec.load_options):
        return
    if checkpoint.is_local:
        refuse_stale_weights(checkpoint, checkpoint.names)
    elif checkpoint.file("model.safetensors.index.json"):
        # A repository's .bin files are usually a second copy, and not worth a second download.
        refuse_stale_weights(checkpoint, ["model.safetensors", "model.safetensors.index.json"])


def _load_weights(spec: ModelSpec, runtime: Runtime, auto_class: Any) -> Any:
    weights, saved_as = files.weights_of(spec), files.quantization_of(files.config_of(spec))
    options: dict[str, Any] = {
        "dtype": getattr(torch, runtime.dtype),
        "device_map": {"": runtime.device},
        # Mapped weights are a view of the file, and would change if it were overwritten.
        "disable_mmap": (weights.is_local and runtime.device == "cpu") or None,
        "key_mapping": _WRAPPER_NAMES,
        **spec.load_options,
        # Weights that do not fit are named below, not in a log.
        "ignore_mismatched_sizes": True,
        "output_loading_info": True,
    }
    if spec.quantize:
        if saved_as or "quantization_config" in options:
            raise UsageError(f"{spec.source} is quantised already. Remove `quantize`.")
        if spec.kind == "generative" and not spec.weights_file:
            options["quantization_config"] = transformers.TorchAoConfig(int8_weights())
    if isinstance(limits := options.get("max_memory"), dict):  # Presets hold keys as text.
        options["max_memory"] = {int(k) if k.isdecimal() else k: v for k, v in limits.items()}
    model, report = files.from_pretrained(auto_class, weights, spec, **options)
    # transformers skips a method that it does not know, and undoes some that the device lacks.
    is_skipped = not getattr(model, "is_quantized", False)
    if saved_as and is_skipped and not options.get("quantization_config", {}).get("dequantize"):
        raise UsageError(
            f"{spec.source} is quantised with {saved_as.get('quant_method')!r}, which "
            f"transformers cannot apply on {runtime.device}. Use a device that supports it, "
            "serve it and use openai:NAME, or load it with py:MODULE:FACTORY."
        )
    misshapen = [name for name, *_ in report["mismatched_keys"]]
    _require_fit(spec, spec.source, report["missing_keys"], misshapen, report["unexpected_keys"])
    return model


def _replace_weights(model: Any, spec: ModelSpec, file: Path) -> None:
    own = model.state_dict(keep_vars=True)
    if any(weight.is_meta for weight in own.values()):
        raise UsageError(f"{file} cannot replace offloaded weights. Remove `device_map`.")
    landmark = next(name for name, weight in own.items() if weight.ndim > 1)
    saved = read_weights(file, landmark, spec.ignore_weights)
    given = {id(own[name]) for name in own.keys() & saved}  # Tied weights may be saved once.
    missing = [name for name, weight in own.items() if id(weight) not in given]
    misshapen = [name for name in own.keys() & saved if own[name].shape != saved[name].shape]
    # Older releases saved buffers, such as position ids, that the model now works out itself.
    unused = saved.keys() - own.keys() - dict(model.named_buffers()).keys()
    _require_fit(spec, str(file), missing, misshapen, unused)
    model.load_state_dict(saved, strict=False)


def _require_fit(
    spec: ModelSpec,
    source: str,
    missing: Collection[str],
    misshapen: Collection[str],
    unused: Collection[str],
) -> None:
    lacking, unfit, extra = (some(sorted(names), 2) for names in (missing, misshapen, unused))
    if missing:
        raise UsageError(
            f"{source} lacks weights that would be random or untuned: {lacking}.\n"
            + (f"It has {extra} instead. " if unused else "")
            + "Save the whole model, or its adapter, with `save_pretrained`."
        )
    if misshapen:
        raise UsageError(f"{source} has weights that do not fit its config: {unfit}.")
    refuse_unused(source, unused, spec.ignore_weights)


def _load_adapter(model: Any, adapter: Checkpoint, runtime: Runtime) -> Any:
    with needing("peft", "An adapter"):
        import peft
    weights = adapter.first(adapter.names)
    if weights is None or adapter.file("adapter_config.json") is None:
        raise UsageError(
            f"{adapter.location} is not a PEFT adapter: it needs adapter_config.json and "
            f"{files.ADAPTER_FILES[0]}."
        )
    with warnings.catch_warnings():
        # PEFT only warns, and would score part of the adapter, or none, under its name.
        warnings.filterwarnings("error", message="(?s).*(missing|unexpected) adapter keys")
        try:
            adapted = peft.PeftModel.from_pretrained(
                model, str(weights.parent), torch_device=runtime.device
            )
        except KeyError as error:
            raise UsageError(
                f"The adapter {adapter.location} lacks {error}, which its `modules_to_save` or "
                "`trainable_token_indices` promises. Save it again from the model that was trained."
            ) from error
        except UserWarning as warning:
            raise UsageError(
                f"The adapter {adapter.location} does not fit its base model: {warning!s:.300}"
            ) from warning
    return adapted_model(adapted)
