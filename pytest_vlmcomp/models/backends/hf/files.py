"""Where each part of a transformers checkpoint is."""

from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.checkpoints import Checkpoint
from pytest_vlmcomp.models.spec import Kind, ModelSpec

SAFETENSORS_FILES = ("model.safetensors", "model.safetensors.index.json")
WEIGHT_FILES = (*SAFETENSORS_FILES, "pytorch_model.bin", "pytorch_model.bin.index.json")
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
VOCABULARY_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "vocab.json",
    "vocab.txt",
    "added_tokens.json",
)
_TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json")


def weights_of(spec: ModelSpec) -> Checkpoint:
    return Checkpoint(spec.source, spec.revision, WEIGHT_FILES)


def adapter_of(spec: ModelSpec) -> Checkpoint | None:
    if spec.adapter is None:
        return None
    repository, _, revision = spec.adapter.partition("@")
    if Path(spec.adapter).is_absolute():
        repository, revision = spec.adapter, ""
    return Checkpoint(repository, revision or None, ADAPTER_FILES)


def checkpoints_of(spec: ModelSpec) -> list[Checkpoint]:
    """The weights, and the adapter on top of them."""
    return list(filter(None, (weights_of(spec), adapter_of(spec))))


def processor_of(spec: ModelSpec) -> Checkpoint:
    return spec.processor or weights_of(spec)


def processor_parts(checkpoint: Checkpoint) -> list[str]:
    """The parts of a processor that a checkpoint has, wherever transformers would find them."""
    settings = checkpoint.read_json("processor_config.json") or {}
    tokenizer = checkpoint.read_json("tokenizer_config.json")
    is_present = {
        "tokenizer": tokenizer is not None or checkpoint.first(VOCABULARY_FILES),
        "image_processor": "image_processor" in settings
        or checkpoint.file("preprocessor_config.json"),
        "chat_template": has_processor_template(checkpoint)
        or (tokenizer or {}).get("chat_template"),
        "processor_settings": settings,
    }
    return [part for part in is_present if is_present[part]]


def has_processor_template(checkpoint: Checkpoint) -> bool:
    """A template that only the tokenizer has does not count, because it may be for text only."""
    settings = checkpoint.read_json("processor_config.json") or {}
    return bool(settings.get("chat_template") or checkpoint.first(_TEMPLATE_FILES))


def replaced_parts(spec: ModelSpec) -> dict[str, Checkpoint]:
    """Each part that the checkpoint has of its own, while the rest of the processor is borrowed.

    Trainers often save only a part, such as a tokenizer with new words.
    """
    checkpoints, source = checkpoints_of(spec), processor_of(spec)
    newer = checkpoints[checkpoints.index(source) + 1 :] if source in checkpoints else checkpoints
    return {part: own for own in newer for part in processor_parts(own)}


def kind_of(config: dict[str, Any]) -> Kind:
    """A dual encoder's config has the temperature of its contrastive loss, unless it is SigLIP."""
    has_temperature = config.keys() & {"logit_scale_init_value", "temperature_init_value"}
    is_known = config["model_type"] in ("clip", "siglip", "siglip2")
    return "contrastive" if has_temperature or is_known else "generative"


def quantization_of(config: dict[str, Any]) -> dict[str, Any] | None:
    """How a checkpoint says that it is quantised."""
    parts = (config, config.get("text_config") or {})
    return next(filter(None, (part.get("quantization_config") for part in parts)), None)


def read_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """Its config.json, or an empty one. Refuses the formats that cannot be scored."""
    config = checkpoint.read_json("config.json") or {}
    if "mm_vision_tower" in config and "auto_map" not in config:
        raise UsageError(
            f"{checkpoint} is a LLaVA checkpoint in the original format (its config.json has "
            "mm_vision_tower), which transformers cannot load. Use a converted copy such as "
            "llava-hf/llava-1.5-7b-hf, convert yours with convert_llava_weights_to_hf.py from "
            "the transformers repository, or serve it and use openai:NAME."
        )
    if config.get("model_type") == "paligemma":
        raise UsageError(
            f"{checkpoint} is a PaliGemma, which has no chat template and reads its prompt in "
            "both directions. That is not supported: use py:MODULE:FACTORY."
        )
    return config


def config_of(spec: ModelSpec) -> dict[str, Any]:
    weights = weights_of(spec)
    if "model_type" in (config := read_config(weights)):
        return config
    if weights.file("open_clip_config.json"):
        other = f"open_clip:{'local-dir' if weights.is_local else 'hf-hub'}:{spec.source}"
        raise UsageError(f"{weights} is an OpenCLIP checkpoint. Use {other}.")
    raise UsageError(
        f"{weights} is not a transformers checkpoint, or could not be downloaded: it has no "
        "config.json with a model_type. For a trainer's output folder, name a checkpoint in it."
    )
