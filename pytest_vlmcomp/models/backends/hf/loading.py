"""Loading a transformers checkpoint, its adapter and its processor exactly as they were saved."""

import inspect
import json
import warnings
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoImageProcessor, AutoProcessor, AutoTokenizer
from transformers.models.auto import modeling_auto

from pytest_vlmcomp.errors import UsageError, needing, unknown_name
from pytest_vlmcomp.models import saved_weights
from pytest_vlmcomp.models.accelerator import int8_weights, quantize_in_place
from pytest_vlmcomp.models.backends.hf import files
from pytest_vlmcomp.models.checkpoints import Checkpoint
from pytest_vlmcomp.models.in_memory import adapted_model
from pytest_vlmcomp.models.spec import ModelSpec, Runtime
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
        # The scripts save an empty dictionary if they tuned nothing more.
        if saved_weights.unpickled(file):
            raise UsageError(
                f"{checkpoint} keeps part of its model in {file.name}, which transformers cannot "
                "apply. Export a whole checkpoint, or load this one with py:MODULE:FACTORY."
            )
    if not _FILE_OPTIONS.isdisjoint(spec.load_options):
        return
    if checkpoint.is_local:
        saved_weights.refuse_stale_weights(checkpoint, checkpoint.names)
    # On the Hub, looking for a file downloads it, and .bin files are usually just a second copy.
    elif checkpoint.file("model.safetensors.index.json"):
        saved_weights.refuse_stale_weights(checkpoint, files.SAFETENSORS_FILES)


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
    model, report = _from_pretrained(auto_class, weights, spec, **options)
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
    known_name = next(name for name, weight in own.items() if weight.ndim > 1)
    saved = saved_weights.read_weights(file, known_name, spec.ignore_weights)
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
    saved_weights.refuse_unused(source, unused, spec.ignore_weights)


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
        except (KeyError, UserWarning) as error:
            raise UsageError(
                f"The adapter {adapter} is incomplete or does not fit its base model: "
                f"{error!s:.300}\nSave it again from the model that was trained."
            ) from error
    return adapted_model(adapted)


def load_processor(spec: ModelSpec) -> Any:
    """Every part that the checkpoint has of its own replaces the borrowed one."""
    source, replaced = files.processor_of(spec), files.replaced_parts(spec)
    processor = _from_pretrained(AutoProcessor, source, spec, **spec.processor_options)
    if not (hasattr(processor, "tokenizer") and hasattr(processor, "image_processor")):
        raise UsageError(f"{source.location} has no processor for both images and text.")
    _refuse_unknown_options(processor, spec)
    processor.chat_template = processor.chat_template or processor.tokenizer.chat_template
    if replaced:
        processor = _with_own_parts(processor, spec, replaced)
    tokenizer = replaced.get("tokenizer", source)
    saved_weights.require_vocabulary(processor.tokenizer, tokenizer.location)
    is_borrowed = spec.original and source not in files.checkpoints_of(spec)
    if is_borrowed and source.file("config.json") and not _has_vocabulary(replaced):
        _require_same_vocabulary_size(spec, source)
    return processor


def _refuse_unknown_options(processor: Any, spec: ModelSpec) -> None:
    """transformers silently ignores an option that it does not know."""
    declared = getattr(processor.image_processor, "valid_kwargs", object)
    known = {"backend", "use_fast", *inspect.get_annotations(declared)}
    for part in (processor, processor.image_processor, processor.tokenizer):
        known.update(name for name in dir(part) if not name.startswith("_"))
    for key in spec.processor_options.keys() - known:
        raise unknown_name("processor option", key, known)


def _with_own_parts(borrowed: Any, spec: ModelSpec, replaced: dict[str, Checkpoint]) -> Any:
    """Build the processor anew, because it works out token ids and sizes from its parts."""
    kind, options = type(borrowed), spec.processor_options

    def settings_of(checkpoint: Checkpoint) -> dict[str, Any]:
        return dict(kind.get_processor_dict(checkpoint.location, revision=checkpoint.commit)[0])

    parts = {name: getattr(borrowed, name) for name in kind.get_attributes()}
    if own := replaced.get("image_processor"):
        parts["image_processor"] = _from_pretrained(AutoImageProcessor, own, spec, **options)
    if "tokenizer" in replaced:
        parts["tokenizer"] = _own_tokenizer(borrowed.tokenizer, spec, replaced)
    settings = settings_of(files.processor_of(spec))
    if own := replaced.get("processor_settings"):
        settings |= settings_of(own)
    accepted = inspect.signature(kind).parameters
    settings = {name: value for name, value in {**settings, **options}.items() if name in accepted}
    processor = kind(**settings | parts)

    template = None
    if own := replaced.get("chat_template"):
        template = settings_of(own).get("chat_template") or processor.tokenizer.chat_template
    # A tokenizer that is saved unchanged repeats its base's template, which may be for text only.
    if template in (None, borrowed.tokenizer.chat_template):
        template = borrowed.chat_template
    processor.chat_template = options.get("chat_template", template)
    return processor


def _has_vocabulary(replaced: dict[str, Checkpoint]) -> bool:
    return "tokenizer" in replaced and bool(replaced["tokenizer"].first(files.VOCABULARY_FILES))


def _own_tokenizer(borrowed: Any, spec: ModelSpec, replaced: dict[str, Checkpoint]) -> Any:
    own, options = replaced["tokenizer"], spec.processor_options
    settings = own.read_json("tokenizer_config.json")
    if _has_vocabulary(replaced):
        return _from_pretrained(AutoTokenizer if settings else type(borrowed), own, spec, **options)
    with TemporaryDirectory() as folder:  # The checkpoint's settings, with the borrowed words.
        borrowed.save_pretrained(folder, save_jinja_files=False)
        file = Path(folder, "tokenizer_config.json")
        file.write_text(json.dumps(json.loads(file.read_bytes()) | (settings or {})))
        return _from_pretrained(type(borrowed), Checkpoint(folder), spec, **options)


def _require_same_vocabulary_size(spec: ModelSpec, borrowed_from: Checkpoint) -> None:
    own, borrowed = (
        getattr(_from_pretrained(AutoConfig, part, spec).get_text_config(), "vocab_size", None)
        for part in (files.weights_of(spec), borrowed_from)
    )
    if own != borrowed:
        raise UsageError(
            f"{spec.source} has a vocabulary of {own} but no tokenizer, and {borrowed_from}'s "
            f"has {borrowed}. Save its own there with `tokenizer.save_pretrained`."
        )


def _from_pretrained(kind: Any, source: Checkpoint, spec: ModelSpec, **options: Any) -> Any:
    """Load from the commit that was fingerprinted."""
    pinned = {"revision": source.commit, "trust_remote_code": spec.trust_remote_code}
    return kind.from_pretrained(source.location, **pinned, **options)
