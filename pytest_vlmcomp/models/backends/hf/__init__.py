"""`hf:ID` and `hf:FOLDER`: a transformers checkpoint. Completing a spec imports no torch."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.backends.hf import files
from pytest_vlmcomp.models.checkpoints import Checkpoint, id_or_path
from pytest_vlmcomp.models.spec import Backend, Identity, Kind, ModelSpec, Runtime, versions

_WEIGHT_SETTINGS = "revision", "adapter", "quantize", "ignore_weights"
_QUANTIZERS = "torchao", "bitsandbytes", "optimum-quanto", "compressed-tensors", "gptqmodel", "hqq"


def _with_weights(spec: ModelSpec, weights: str, folder: Path) -> ModelSpec:
    file = Path(location := id_or_path(weights, folder))
    spec = replace(spec, adapter=None)  # The preset's adapter is part of the weights to replace.
    if not file.is_file():
        # The other weights need not be of the preset's kind, so their config decides.
        return replace(spec, source=location, kind=None, weights_file=None)
    beside = Checkpoint(str(file.parent))
    config = beside.first(("config.json", "adapter_config.json"))
    if ignored := [config.name] if config else files.processor_parts(beside):
        raise UsageError(
            f"{file} is a file, and the {ignored[0]} beside it would be ignored. Name the "
            "checkpoint's folder, or move the file away to use the preset's config and processor."
        )
    return replace(spec, weights_file=location, revision=(spec.original or spec).revision)


def _complete(spec: ModelSpec) -> list[ModelSpec]:
    """Fill in the kind, an adapter's base model, and where the processor is."""
    if spec.kind and not spec.adapter and not files.weights_of(spec).is_local:
        return [spec]
    spec = _inside_sentence_transformer(spec)
    if adapter_config := _adapter_config(files.weights_of(spec)):
        spec = _adapter_on_base(spec, adapter_config)
    kind = files.kind_of(files.config_of(spec))
    return [replace(spec, kind=kind, processor=_processor_source(spec, kind))]


def _processor_source(spec: ModelSpec, kind: Kind) -> Checkpoint:
    """The adapter or the weights if either has a whole processor, and otherwise the preset."""
    without_template = []
    for checkpoint in reversed(files.checkpoints_of(spec)):
        parts = files.processor_parts(checkpoint)
        if "tokenizer" in parts and "image_processor" in parts:
            if kind == "contrastive" or files.has_processor_template(checkpoint):
                return checkpoint
            without_template.append(checkpoint)
    if spec.original:
        return files.processor_of(_complete(spec.original)[0])
    if without_template:  # Its tokenizer may have one, and the paper's prompts need none.
        return without_template[0]
    raise UsageError(
        f"{spec.source} has no processor files. Save them there with "
        "`processor.save_pretrained`, or borrow a preset's with `PRESET@FOLDER`."
    )


def _inside_sentence_transformer(spec: ModelSpec) -> ModelSpec:
    """Point the spec at the transformers model inside a sentence-transformers folder."""
    weights = files.weights_of(spec)
    if (listing := weights.file("modules.json")) is None:
        return spec
    try:
        (_, folder), *rest = [(m["type"], m["path"]) for m in json.loads(listing.read_bytes())]
    except (ValueError, LookupError, TypeError) as error:
        raise UsageError(f"Cannot read {listing}: it is not a list of modules.") from error
    if others := [name for name, _ in rest if not name.endswith(".Normalize")]:
        raise UsageError(
            f"{weights} is a sentence-transformers model whose {others[0].rpartition('.')[2]} "
            "module would be left out. Run it whole with py:MODULE:FACTORY."
        )
    if folder and not weights.is_local:
        raise UsageError(
            f"{weights} keeps its model in {folder}/. Fetch it with "
            f"`hf download {spec.source} --local-dir FOLDER`, and name that folder."
        )
    return replace(spec, source=str(Path(spec.source, folder))) if folder else spec


def _adapter_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
    if files.read_config(checkpoint) and not checkpoint.is_local:
        return None
    adapter_config = checkpoint.read_json("adapter_config.json")
    if adapter_config and checkpoint.is_local and checkpoint.first(checkpoint.names):
        raise UsageError(
            f"{checkpoint.location} holds both whole weights and an adapter, which may or may "
            "not be merged into them. Move the adapter to a folder of its own."
        )
    return adapter_config


def _adapter_on_base(spec: ModelSpec, config: dict[str, Any]) -> ModelSpec:
    """The base is the one that the adapter names, or the preset's where that one is not here."""
    base, root = str(config.get("base_model_name_or_path") or ""), spec
    while root.original:
        root = root.original
    adapter = f"{spec.source}@{spec.revision}" if spec.revision else spec.source
    if base and Path(base).is_dir():
        return replace(spec, adapter=adapter, source=str(Path(base).absolute()), revision=None)
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", base):
        revision = root.revision if base == root.source else config.get("revision")
        return replace(spec, adapter=adapter, source=base, revision=revision)
    if spec.original is None:
        raise UsageError(
            f"{spec.source} is an adapter, and its base model {base!r} is not here. "
            "Use `PRESET@FOLDER`, or a preset with `model` and `adapter`."
        )
    (preset,) = _complete(spec.original)
    spec = replace(spec, adapter=adapter, weights_file=preset.weights_file)
    return replace(spec, source=preset.source, revision=preset.revision)


def _identify(spec: ModelSpec) -> Identity:
    weights, processor = files.weights_of(spec), files.processor_of(spec)
    config = files.config_of(spec)
    facts = {
        "weights": weights.fingerprint(),
        "attention": str(spec.load_options.get("attn_implementation", "sdpa where supported")),
    }
    if spec.weights_file:
        facts["weights_file"] = Checkpoint(spec.weights_file).fingerprint()
    if processor != weights:
        facts["processor"] = processor.fingerprint()
    if adapter := files.adapter_of(spec):
        facts |= {"adapter": adapter.fingerprint(), **versions("peft")}
    if spec.quantize or files.quantization_of(config) or "quantization_config" in spec.load_options:
        facts |= versions(*_QUANTIZERS)
    if not spec.trust_remote_code:
        return Identity(facts, cacheable=True)
    names = ("processor_config.json", "preprocessor_config.json", "tokenizer_config.json")
    configs = [config, *(processor.read_json(name) or {} for name in names)]
    code = [part["auto_map"] for part in configs if "auto_map" in part]
    if code:
        facts["remote_code"] = "yes"
    # `other/repository--module.Class` runs code that this checkpoint's fingerprint does not cover.
    return Identity(facts, cacheable="--" not in json.dumps(code))


def _files_used(spec: ModelSpec) -> str:
    weights = files.weights_of(spec)
    # Options such as `variant` choose another of the folder's files.
    is_known = weights.is_local and not spec.load_options
    file = spec.weights_file or (weights.first(weights.names) if is_known else None)
    used = {
        "weights": Checkpoint(str(file)) if file else weights,
        "adapter": files.adapter_of(spec),
        "processor": files.processor_of(spec),
        **files.replaced_parts(spec),
    }
    if used["weights"] == used["processor"] and not spec.adapter:
        return f"weights and processor {weights}"
    return ", ".join(f"{part.replace('_', ' ')} {where}" for part, where in used.items() if where)


def _all_weights(spec: ModelSpec) -> list[Checkpoint]:
    trainers_file = [Checkpoint(spec.weights_file)] if spec.weights_file else []
    return files.checkpoints_of(spec) + trainers_file


def _saved_dtype(spec: ModelSpec) -> str | None:
    config = files.config_of(spec)
    return config.get("dtype") or config.get("torch_dtype")


def _load(spec: ModelSpec, runtime: Runtime) -> tuple[Any, Any]:
    from pytest_vlmcomp.models.backends.hf.loading import load_network

    return load_network(spec, runtime)


BACKEND = Backend(
    load=_load,
    identify=_identify,
    settings=(*_WEIGHT_SETTINGS, "processor_options", "trust_remote_code"),
    parse=id_or_path,
    with_weights=_with_weights,
    complete=_complete,
    files_used=_files_used,
    weights=_all_weights,
    saved_dtype=_saved_dtype,
    is_saved_quantised=lambda spec: bool(files.quantization_of(files.config_of(spec))),
)
