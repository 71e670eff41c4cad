"""Loading a transformers checkpoint, with its adapter and processor."""

import inspect
import json
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
import transformers

from pytest_vlmcomp.errors import UsageError, needing, unknown_name
from pytest_vlmcomp.models.accelerator import fuse_in_place, int8_weights, quantize_in_place
from pytest_vlmcomp.models.backends.hf import files
from pytest_vlmcomp.models.checkpoints import Checkpoint, require_vocabulary
from pytest_vlmcomp.models.contrastive.embedder import Embedder
from pytest_vlmcomp.models.contrastive.hf_encoder import hf_encoder
from pytest_vlmcomp.models.spec import ModelSpec, Runtime
from pytest_vlmcomp.models.trainer_files import read_weights
from pytest_vlmcomp.wording import some

_WRAPPER_NAMES = {r"^(?:module\.|_orig_mod\.)+": "", r"\._orig_mod\.": "."}
"""What data parallelism and torch.compile add to the names of weights."""
_GENERATIVE_CLASSES = ("AutoModelForImageTextToText", "AutoModelForCausalLM", "AutoModel")


def load_hf(spec: ModelSpec, runtime: Runtime, probe_key: str | None) -> object:
    auto_class = _auto_class(spec)
    processor = _load_processor(spec)
    model = _load_weights(spec, runtime, auto_class)
    if spec.weights_file:
        _replace_weights(model, Path(spec.weights_file))
    if adapter := files.adapter_of(spec):
        model = _load_adapter(model, adapter, runtime)
    # transformers cannot quantise CLIP itself, nor weights that it did not read.
    if spec.quantize and (spec.kind == "contrastive" or spec.weights_file):
        quantize_in_place(model)
    fuse_in_place(model)
    return wrap_hf(model.eval().requires_grad_(False), processor, probe_key)


def wrap_hf(model: Any, processor: Any, probe_key: str | None) -> object:
    if model.config.model_type in files.CONTRASTIVE_TYPES:
        return Embedder(hf_encoder(model, processor))
    if not hasattr(model, "generate"):
        raise _unsupported(type(model).__name__, model.config.model_type)
    from pytest_vlmcomp.models.generative.model import HfGenerative

    return HfGenerative(model, processor, probe_key=probe_key)


def adapted_model(peft_model: Any) -> Any:
    """The transformers model inside, whose layers carry the adapter.

    They stay unmerged, because merging into 16-bit or quantised weights rounds the change away.
    """
    config = peft_model.active_peft_config
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise UsageError(
            "This adapter works on the prompt, which is not supported. "
            "Use one that changes weights, such as LoRA, or py:MODULE:FACTORY."
        )
    return peft_model.get_base_model()


def _auto_class(spec: ModelSpec) -> Any:
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

    config = files.config_of(spec)
    if config["model_type"] in files.CONTRASTIVE_TYPES:
        return transformers.AutoModel
    if config["model_type"] in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        return transformers.AutoModelForImageTextToText
    own = [name for name in _GENERATIVE_CLASSES if name in config.get("auto_map", {})]
    if not own:
        raise _unsupported(spec.source, config["model_type"])
    if not spec.trust_remote_code:
        raise UsageError(
            f"{spec.source} runs its own code. If you trust it, use --vlm-trust-remote-code, "
            "or `trust_remote_code: true` in a preset."
        )
    return getattr(transformers, own[0])


def _unsupported(name: str, model_type: str) -> UsageError:
    return UsageError(
        f"{name} has the model type {model_type!r}, which is not CLIP, SigLIP or an "
        f"image-text-to-text model of transformers {transformers.__version__}. "
        "Use py:MODULE:FACTORY for any other model."
    )


def _load_processor(spec: ModelSpec) -> Any:
    source, settings = files.processor_of(spec), spec.processor_options
    processor = _from(source, transformers.AutoProcessor, spec, **settings)
    if not (hasattr(processor, "tokenizer") and hasattr(processor, "image_processor")):
        raise UsageError(f"{source.location} has no processor for both images and text.")
    # transformers passes over an option that it does not know.
    declared = getattr(processor.image_processor, "valid_kwargs", object)
    known = {"backend", "use_fast", *inspect.get_annotations(declared)}
    for part in (processor, processor.image_processor, processor.tokenizer):
        known.update(name for name in dir(part) if not name.startswith("_"))
    for key in settings.keys() - known:
        raise unknown_name("processor option", key, known)
    replaced = files.replaced_parts(spec)
    for name, own in replaced.items():
        setattr(processor, name, _load_part(spec, processor, name, own))
    require_vocabulary(processor.tokenizer, replaced.get("tokenizer", source).location)
    is_borrowed = spec.original and source not in files.layers_of(spec)
    if is_borrowed and "tokenizer" not in replaced and source.file("config.json"):
        _require_same_words(spec, source)
    return processor


def _load_part(spec: ModelSpec, processor: Any, name: str, own: Checkpoint) -> Any:
    if name == "chat_template" and (file := own.first(files.PROCESSOR_FILES[name])):
        text = file.read_text(encoding="utf-8")
        return json.loads(text)[name] if file.suffix == ".json" else text
    kind = transformers.AutoImageProcessor
    if name == "tokenizer":
        says_kind = own.file("tokenizer_config.json")
        kind = transformers.AutoTokenizer if says_kind else type(processor.tokenizer)
    return _from(own, kind, spec, **spec.processor_options)


def _require_same_words(spec: ModelSpec, lender: Checkpoint) -> None:
    own, lent = (
        getattr(_from(c, transformers.AutoConfig, spec).get_text_config(), "vocab_size", None)
        for c in (files.weights_of(spec), lender)
    )
    if own != lent:
        raise UsageError(
            f"{spec.source} has {own} words but no tokenizer, and {lender} has {lent}. "
            "Save its own there with `tokenizer.save_pretrained`."
        )


def _from(source: Checkpoint, kind: Any, spec: ModelSpec, **options: Any) -> Any:
    return kind.from_pretrained(
        source.location, revision=source.commit, trust_remote_code=spec.trust_remote_code, **options
    )


def _load_weights(spec: ModelSpec, runtime: Runtime, auto_class: Any) -> Any:
    weights = files.weights_of(spec)
    options: dict[str, Any] = {
        "device_map": {"": runtime.device},
        # Mapped weights are a view of the file, and would change if it were overwritten.
        "disable_mmap": (weights.is_local and runtime.device == "cpu") or None,
        "key_mapping": _WRAPPER_NAMES,
        **spec.load_options,
    }
    if spec.quantize:
        if "quantization_config" in {**files.config_of(spec), **options}:
            raise UsageError(f"{spec.source} is quantised already. Remove `quantize`.")
        if spec.kind == "generative" and not spec.weights_file:
            options["quantization_config"] = transformers.TorchAoConfig(int8_weights())
    if isinstance(limits := options.get("max_memory"), dict):  # Presets hold keys as text.
        options["max_memory"] = {int(k) if k.isdecimal() else k: v for k, v in limits.items()}
    # Weights that do not fit are named below, not in a log.
    options |= {"ignore_mismatched_sizes": True, "output_loading_info": True}
    model, report = _from(weights, auto_class, spec, dtype=getattr(torch, runtime.dtype), **options)
    misshapen = [name for name, *_ in report["mismatched_keys"]]
    _require_fit(spec.source, report["missing_keys"], misshapen, report["unexpected_keys"])
    return model


def _replace_weights(model: Any, file: Path) -> None:
    own = model.state_dict(keep_vars=True)
    if any(weight.is_meta for weight in own.values()):
        raise UsageError(f"{file} cannot replace offloaded weights. Remove `device_map`.")
    saved = read_weights(file, next(name for name, weight in own.items() if weight.ndim > 1))
    given = {id(own[name]) for name in own.keys() & saved}  # Tied weights may be saved once.
    missing = [name for name, weight in own.items() if id(weight) not in given]
    misshapen = [name for name in own.keys() & saved if own[name].shape != saved[name].shape]
    _require_fit(str(file), missing, misshapen, saved.keys() - own.keys())
    model.load_state_dict(saved, strict=False)


def _require_fit(
    source: str, missing: Collection[str], misshapen: Collection[str], unused: Collection[str]
) -> None:
    lacking, unfit, extra = (some(sorted(names), 2) for names in (missing, misshapen, unused))
    if missing:
        raise UsageError(
            f"{source} lacks weights that would be random or untuned: {lacking}.\n"
            + (f"It has {extra} instead. " if unused else "")
            + "Save the whole model with `save_pretrained`."
        )
    if misshapen:
        raise UsageError(f"{source} has weights that do not fit its config: {unfit}.")
    if unused:
        warnings.warn(f"{source} has weights that its config does not use: {extra}.", stacklevel=1)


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
