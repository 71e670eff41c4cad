"""Loading a transformers checkpoint, with its adapter and processor."""

import inspect
import warnings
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
from pytest_vlmcomp.wording import some

_GENERATIVE_CLASSES = ("AutoModelForImageTextToText", "AutoModelForCausalLM", "AutoModel")


def load_hf(spec: ModelSpec, runtime: Runtime, probe_key: str | None) -> object:
    auto_class = _auto_class(spec)
    processor = _load_processor(spec)
    model = _load_weights(spec, runtime, auto_class)
    if adapter := files.adapter_of(spec):
        model = _load_adapter(model, adapter, runtime)
    if spec.quantize and spec.kind == "contrastive":  # transformers cannot quantise CLIP itself.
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
    processor = transformers.AutoProcessor.from_pretrained(
        source.location,
        revision=source.commit,
        trust_remote_code=spec.trust_remote_code,
        **settings,
    )
    if not (hasattr(processor, "tokenizer") and hasattr(processor, "image_processor")):
        raise UsageError(f"{source.location} has no processor for both images and text.")
    # transformers passes over an option that it does not know.
    declared = getattr(processor.image_processor, "valid_kwargs", object)
    known = {"backend", "use_fast", *inspect.get_annotations(declared)}
    for part in (processor, processor.image_processor, processor.tokenizer):
        known.update(name for name in dir(part) if not name.startswith("_"))
    for key in settings.keys() - known:
        raise unknown_name("processor option", key, known)
    for name, own in files.replaced_parts(spec).items():
        auto = (
            transformers.AutoTokenizer if name == "tokenizer" else transformers.AutoImageProcessor
        )
        where = {"revision": own.commit, "trust_remote_code": spec.trust_remote_code}
        setattr(processor, name, auto.from_pretrained(own.location, **where, **settings))
    require_vocabulary(processor.tokenizer, source.location)
    return processor


def _load_weights(spec: ModelSpec, runtime: Runtime, auto_class: Any) -> Any:
    options: dict[str, Any] = {"device_map": {"": runtime.device}, **spec.load_options}
    if spec.quantize:
        if "quantization_config" in {**files.config_of(spec), **options}:
            raise UsageError(f"{spec.source} is quantised already. Remove `quantize`.")
        if spec.kind == "generative":
            options["quantization_config"] = transformers.TorchAoConfig(int8_weights())
    if isinstance(limits := options.get("max_memory"), dict):  # Presets hold keys as text.
        options["max_memory"] = {int(k) if k.isdecimal() else k: v for k, v in limits.items()}
    model, report = auto_class.from_pretrained(
        spec.source,
        revision=files.weights_of(spec).commit,
        dtype=getattr(torch, runtime.dtype),
        trust_remote_code=spec.trust_remote_code,
        output_loading_info=True,
        **{**options, "ignore_mismatched_sizes": True},  # To be named below, not in a log.
    )
    if missing := sorted(report["missing_keys"]):
        raise UsageError(f"{spec.source} lacks weights that would be random: {some(missing, 3)}.")
    if misshapen := sorted(name for name, *_ in report["mismatched_keys"]):
        raise UsageError(
            f"{spec.source} has weights that do not fit its config: {some(misshapen, 3)}."
        )
    if unused := sorted(report["unexpected_keys"]):
        warnings.warn(
            f"{spec.source} has weights that its config does not use: {some(unused, 3)}.",
            stacklevel=1,
        )
    if files.weights_of(spec).is_local:
        # On a CPU the weights are a view of the file, and would change if it were overwritten.
        model._apply(lambda tensor: tensor.clone() if tensor.is_cpu else tensor)
    return model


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
        except UserWarning as warning:
            raise UsageError(
                f"The adapter {adapter.location} does not fit its base model: {warning!s:.300}"
            ) from warning
    return adapted_model(adapted)
