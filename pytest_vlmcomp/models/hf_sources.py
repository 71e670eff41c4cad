"""What a transformers checkpoint is and where its parts are, without importing transformers."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.checkpoints import Checkpoint
from pytest_vlmcomp.models.spec import Kind, ModelSpec

CONTRASTIVE_TYPES = ("clip", "siglip", "siglip2")
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
PROCESSOR_SOURCE = "pretrained_model_name_or_path"
"""The processor option that takes the processor from another checkpoint, at option `revision`."""


def complete(spec: ModelSpec, original: ModelSpec | None) -> ModelSpec:
    """Fill in the kind, and what an adapter or a bare set of weights leaves to other files."""
    if spec.kind and not spec.adapter and not weights_of(spec).is_local:
        return spec
    if adapter_config := _adapter_config(weights_of(spec)):
        spec = _onto_base(spec, adapter_config, original)
    model_type = config_of(spec).get("model_type")
    kind: Kind = "contrastive" if model_type in CONTRASTIVE_TYPES else "generative"
    if spec.kind not in (None, kind):
        raise UsageError(f"Model {spec.text!r} is {kind}, but its preset says {spec.kind}.")
    spec = replace(spec, kind=kind)
    if PROCESSOR_SOURCE in spec.processor_options:
        return spec
    candidates = [adapter_of(spec), weights_of(spec)]
    source = next((c for c in candidates if c and _has_processor(c)), None)
    if source is None and original is None:
        raise UsageError(
            f"{spec.source} has no processor files. Save them there with "
            "`processor.save_pretrained`, or borrow a preset's with `PRESET@FOLDER`."
        )
    if source is None and original is not None:
        source = processor_of(original)
    if source is None or source == weights_of(spec):
        return spec
    where = {PROCESSOR_SOURCE: source.location, "revision": source.revision}
    return replace(spec, processor_options={**spec.processor_options, **where})


def weights_of(spec: ModelSpec) -> Checkpoint:
    return Checkpoint(spec.source, spec.revision)


def adapter_of(spec: ModelSpec) -> Checkpoint | None:
    if spec.adapter is None:
        return None
    if Path(spec.adapter).is_absolute():
        return Checkpoint(spec.adapter)
    repository, _, revision = spec.adapter.partition("@")
    return Checkpoint(repository, revision or None)


def processor_of(spec: ModelSpec) -> Checkpoint:
    options = spec.processor_options
    if PROCESSOR_SOURCE in options:
        return Checkpoint(options[PROCESSOR_SOURCE], options.get("revision"))
    return weights_of(spec)


def newer_than_processor(spec: ModelSpec) -> list[Checkpoint]:
    """The checkpoints that build on the one that the processor comes from, oldest first."""
    chain = list(filter(None, (weights_of(spec), adapter_of(spec))))
    source = processor_of(spec)
    return chain[chain.index(source) + 1 :] if source in chain else chain


def processor_settings(spec: ModelSpec) -> dict[str, Any]:
    where = (PROCESSOR_SOURCE, "revision")
    return {key: value for key, value in spec.processor_options.items() if key not in where}


def config_of(spec: ModelSpec) -> dict[str, Any]:
    weights = weights_of(spec)
    config = weights.read_json("config.json")
    if config is None or "model_type" not in config:
        if weights.file("open_clip_config.json"):
            scheme = "local-dir" if weights.is_local else "hf-hub"
            raise UsageError(
                f"{spec.source} is an OpenCLIP checkpoint. Use open_clip:{scheme}:{spec.source}."
            )
        raise UsageError(
            f"{spec.source} is not a transformers checkpoint, or could not be downloaded: "
            "there is no config.json with a model_type."
        )
    _refuse_original_llava(spec.source, config)
    return config


def weight_files(spec: ModelSpec) -> list[Path]:
    """Downloads them if need be."""
    weights = weights_of(spec)
    name = next((name for name in WEIGHT_FILES if weights.file(name)), None)
    if name is None:
        return []
    index = weights.read_json(name) if name.endswith(".json") else None
    names = set(index.get("weight_map", {}).values()) if index else {name}
    return [path for name in sorted(names) if (path := weights.file(name))]


def _refuse_original_llava(location: str, config: dict[str, Any]) -> None:
    if "mm_vision_tower" in config and "auto_map" not in config:
        raise UsageError(
            f"{location} is a LLaVA checkpoint in the original format (its config.json has "
            "mm_vision_tower), which transformers cannot load. Use a converted copy such as "
            "llava-hf/llava-1.5-7b-hf, convert yours with convert_llava_weights_to_hf.py from "
            "the transformers repository, or serve it and use openai:NAME."
        )


def _adapter_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
    config = checkpoint.read_json("config.json")
    if config is not None:
        _refuse_original_llava(checkpoint.location, config)
        if not checkpoint.is_local:
            return None
    adapter_config = checkpoint.read_json("adapter_config.json")
    if adapter_config and checkpoint.is_local and checkpoint.is_on_disk(*WEIGHT_FILES):
        raise UsageError(
            f"{checkpoint.location} holds both whole weights and an adapter, which may or may "
            "not be merged into them. Move the adapter to a folder of its own."
        )
    return adapter_config


def _onto_base(spec: ModelSpec, config: dict[str, Any], original: ModelSpec | None) -> ModelSpec:
    """The base is the one that the adapter names, or the preset's where that one is not here."""
    base = str(config.get("base_model_name_or_path") or "")
    adapter = f"{spec.source}@{spec.revision}" if spec.revision else spec.source
    if base and Path(base).is_dir():
        return replace(spec, adapter=adapter, source=str(Path(base).absolute()), revision=None)
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", base) and not (original and base == original.source):
        return replace(spec, adapter=adapter, source=base, revision=config.get("revision"))
    if original is None:
        raise UsageError(
            f"{spec.source} is an adapter, and its base model {base!r} is not here. "
            "Use `PRESET@FOLDER`, or a preset with `model` and `adapter`."
        )
    return replace(spec, adapter=adapter, source=original.source, revision=original.revision)


def _has_processor(checkpoint: Checkpoint) -> bool:
    pictures = checkpoint.file("preprocessor_config.json") or checkpoint.file(
        "processor_config.json"
    )
    return bool(pictures and checkpoint.file("tokenizer_config.json"))
