"""`open_clip:`: a tag, a file, a folder or a Hub repository in OpenCLIP's format."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cachetools import cached

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.files.memo import memo_file, remembered
from pytest_vlmcomp.files.storage import cache_home
from pytest_vlmcomp.models import checkpoints
from pytest_vlmcomp.models.checkpoints import WEIGHT_SUFFIXES, Checkpoint, absolute
from pytest_vlmcomp.models.in_memory import wrap
from pytest_vlmcomp.models.spec import (
    TORCH_LIBRARIES,
    TORCH_SETTINGS,
    Backend,
    Identity,
    ModelSpec,
    Runtime,
    name_of,
    versions,
)

_LOCAL_DIR, _HF_HUB = _FOLDERS = ("local-dir:", "hf-hub:")
_TAG_OPTION = "like_tag"
"""The processor option that names the tag that a checkpoint file was tuned from."""
_PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")
_PRECISIONS = {"float32": "fp32", "bfloat16": "pure_bf16", "float16": "pure_fp16"}
_WEIGHT_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_CONFIG_FILE = "open_clip_config.json"


def _parse(source: str, folder: Path) -> str:
    if source.startswith(_LOCAL_DIR):
        return _LOCAL_DIR + absolute(source.removeprefix(_LOCAL_DIR), folder)
    architecture, _, weights = source.partition("/")
    if not source.startswith(_HF_HUB) and ("/" in weights or weights.endswith(WEIGHT_SUFFIXES)):
        return f"{architecture}/{absolute(weights, folder)}"
    return source


def _with_weights(spec: ModelSpec, weights: str, folder: Path) -> ModelSpec:
    if weights.startswith(_FOLDERS):
        return replace(spec, source=_parse(weights, folder))
    location = checkpoints.id_or_path(weights, folder)
    is_file = Path(location).is_file() or weights.endswith(WEIGHT_SUFFIXES)
    if not is_file and "/" in location:
        scheme = _LOCAL_DIR if Path(location).is_absolute() else _HF_HUB
        return replace(spec, source=scheme + location)
    if spec.source.startswith(_FOLDERS):
        raise UsageError(f"Model {spec.text!r}: this preset takes an OpenCLIP folder or a Hub id.")
    architecture, _, tag = spec.source.partition("/")
    if not is_file:
        return replace(spec, source=f"{architecture}/{weights}")
    options = ({} if Path(tag).is_absolute() else {_TAG_OPTION: tag}) | {**spec.processor_options}
    source = f"{architecture}/{absolute(weights, folder)}"
    return replace(spec, source=source, processor_options=options)


def _complete(spec: ModelSpec) -> list[ModelSpec]:
    is_path = spec.source.startswith(_FOLDERS) or Path(spec.source.partition("/")[2]).is_absolute()
    if is_path or not any(mark in spec.source for mark in "*?["):
        if spec.preset is None:  # A preset's tag is checked later: listing tags can import torch.
            _text_config(spec)
            tag_of(spec)
        return [_with_config_beside_file(spec)]
    if not spec.text.startswith("open_clip:"):
        raise UsageError(f"Model {spec.text!r}: a preset names one model, not a pattern.")
    listed = (f"{name}/{tag}" for name, entry in _catalogue().items() for tag in entry["tags"])
    found = [source for source in listed if fnmatchcase(source, spec.source)]
    if not found:
        raise UsageError(f"No OpenCLIP ARCH/TAG matches {spec.source!r}.")
    return [
        replace(
            spec, text=f"open_clip:{source}", name=name_of(f"open_clip:{source}"), source=source
        )
        for source in found
        # The tag decides the activation, so ARCH-quickgelu/TAG is the same model as ARCH/TAG.
        if "-quickgelu/" not in source or source.replace("-quickgelu", "") not in found
    ]


def _with_config_beside_file(spec: ModelSpec) -> ModelSpec:
    """The preprocessing and activation that a config beside a file states win over the tag's."""
    file = Path(spec.source.partition("/")[2])
    if spec.source.startswith(_FOLDERS) or not file.is_absolute() or not file.is_file():
        return spec
    config = Checkpoint(str(file.parent)).read_json(_CONFIG_FILE) or {}
    stated = {**config.get("model_cfg", {}), **config.get("preprocess_cfg", {})}
    own = {key: stated[key] for key in (*_PREPROCESSING, "quick_gelu") if key in stated}
    return replace(spec, processor_options=own | dict(spec.processor_options))


def _architecture(spec: ModelSpec) -> str:
    """Empty for a folder, which brings its own config."""
    name = "" if spec.source.startswith(_FOLDERS) else spec.source.partition("/")[0]
    if not spec.source.startswith(_FOLDERS) and name not in _catalogue():
        raise unknown_name("OpenCLIP architecture", name, _catalogue())
    return name


def tag_of(spec: ModelSpec) -> dict[str, Any]:
    """How the weights were trained: the activation and the preprocessing. Empty if unknown."""
    if not (architecture := _architecture(spec)):
        return {}
    name, tags = spec.source.partition("/")[2], _catalogue()[architecture]["tags"]
    if Path(name).is_absolute():
        if not Path(name).is_file():
            raise UsageError(f"The checkpoint file {name} does not exist.")
        if not (name := spec.processor_options.get(_TAG_OPTION, "")):
            return {}
    if not tags:
        raise UsageError(f"{architecture} has no tags. Use open_clip:{architecture}/FILE.")
    if not name:
        raise UsageError(f"open_clip:{architecture} needs /FILE or /TAG: {', '.join(tags)}.")
    if (tag := tags.get(name.lower().replace("-", "_"))) is None:
        raise unknown_name(f"{architecture} tag", name, tags)
    return dict(tag)


def _weights(spec: ModelSpec) -> Checkpoint:
    """A folder, a repository, one file, or the URL of a tag that is not on the Hub."""
    if not _architecture(spec):
        return Checkpoint(spec.source.partition(":")[2], spec.revision, _WEIGHT_FILES)
    tag, file = tag_of(spec), spec.source.partition("/")[2]
    if Path(file).is_absolute() or not tag.get("hf_hub"):
        return Checkpoint(file if Path(file).is_absolute() else tag["url"])
    repository, _, name = tag["hf_hub"].rpartition("/")
    names = (str(Path(name).with_suffix(".safetensors")), name) if name else _WEIGHT_FILES
    return Checkpoint(repository, spec.revision, names)


def _weight_file(spec: ModelSpec) -> Path:
    """Downloads it here, not through OpenCLIP, so that it is of the fingerprinted commit."""
    weights = _weights(spec)
    if not weights.names and not weights.is_local:
        import open_clip

        return Path(open_clip.download_pretrained(tag_of(spec)))
    if not weights.names:
        return Path(weights.location)
    if found := weights.first([*weights.names, *_saved_files(weights)]):
        return found
    raise UsageError(
        f"{weights} has no weights ({weights.names[0]}), or they could not be downloaded."
    )


def _saved_files(weights: Checkpoint) -> list[str]:
    """The files in a local folder that may hold OpenCLIP weights, under any name."""
    saved = weights.saved_inside() if weights.names else []
    own = [name for name in saved if not name.startswith(("model", "pytorch_model"))]
    # Many repositories also hold the model in transformers' format, under those names.
    return own if own and weights.file("config.json") else saved


def _text_config(spec: ModelSpec) -> dict[str, Any]:
    if architecture := _architecture(spec):
        return dict(_catalogue()[architecture]["text"])
    config = _weights(spec).read_json(_CONFIG_FILE)
    if config is None or not isinstance(config.get("model_cfg"), dict):
        if config is None and not _weights(spec).file("config.json"):
            _weights(spec).refuse_a_trainers_folder()
        raise UsageError(
            f"{_weights(spec)} has no {_CONFIG_FILE} with a model_cfg. "
            "For a transformers checkpoint, use hf:ID_OR_FOLDER."
        )
    return _text_part(config["model_cfg"])


def _text_part(config: dict[str, Any]) -> dict[str, Any]:
    return dict(config.get("text_cfg") or config.get("multimodal_cfg") or {})


def _tokenizer_source(spec: ModelSpec) -> Checkpoint | None:
    """The other repository that the tokenizer comes from, if there is one."""
    name = _text_config(spec).get("hf_tokenizer_name")
    return Checkpoint(name) if name and not spec.source.startswith(_LOCAL_DIR) else None


@cached({}, key=cache_home)
def _catalogue() -> Any:
    """OpenCLIP's own list, kept on disk because importing OpenCLIP takes seconds."""
    return remembered(memo_file("open_clip", version("open_clip_torch")), _list_architectures)


def _list_architectures() -> dict[str, Any]:
    import open_clip

    return {
        name: {
            "text": _text_part(config),
            "tags": {
                tag: open_clip.get_pretrained_cfg(name, tag)
                for tag in open_clip.list_pretrained_tags_by_model(name)
            },
        }
        for name in open_clip.list_models()
        if "vision_cfg" in (config := open_clip.get_model_config(name))
    }


def _identify(spec: ModelSpec) -> Identity:
    weights, tag = _weights(spec), tag_of(spec)
    is_pinned = weights.is_local or bool(weights.names)
    facts = {
        "architecture": _architecture(spec),
        "weights": weights.fingerprint() if is_pinned else spec.source,
        "tag": json.dumps({k: v for k, v in tag.items() if k != "url"}) if tag else "",
        "attention": "sdpa",
        **versions(*TORCH_LIBRARIES, "open_clip_torch", "timm", "ftfy"),
        **(versions("torchao") if spec.quantize else {}),
    }
    if tokenizer := _tokenizer_source(spec):
        facts["tokenizer"] = tokenizer.fingerprint()
    if text_tower := _text_config(spec).get("hf_model_name"):
        facts["text_tower"] = Checkpoint(text_tower).fingerprint()
    return Identity(facts, cacheable=is_pinned)


def _files_used(spec: ModelSpec) -> str:
    weights = _weights(spec)
    file = Checkpoint(str(_weight_file(spec))) if weights.is_local else weights
    tag = spec.processor_options.get(_TAG_OPTION, "defaults") if weights.is_local else "tag"
    processor = f"{_architecture(spec)}'s {tag}" if _architecture(spec) else "its own config"
    tokenizer = _tokenizer_source(spec)
    return f"weights {file}, processor {processor}" + (
        f", tokenizer {tokenizer}" if tokenizer else ""
    )


def _load(spec: ModelSpec, runtime: Runtime, identity: Identity) -> object:
    from pytest_vlmcomp.models.accelerator import fuse_in_place

    model, processor = _load_network(spec, runtime)
    fuse_in_place(model)
    return wrap(model, processor, notes=list(_notes(spec)))


def _load_network(spec: ModelSpec, runtime: Runtime) -> tuple[Any, Any]:
    from pytest_vlmcomp.models.accelerator import quantize_in_place
    from pytest_vlmcomp.models.weight_files import refuse_stale_weights

    known = {*_PREPROCESSING, "quick_gelu", _TAG_OPTION}
    for key in spec.processor_options.keys() - known:
        raise unknown_name("OpenCLIP processor option", key, known)
    weights, file = _weights(spec), _weight_file(spec)
    refuse_stale_weights(weights, _saved_files(weights))
    is_own = weights.is_local and file.suffix != ".npz"
    model, transform = (_create_from_own if is_own else _create)(spec, runtime, file)
    if spec.quantize:
        quantize_in_place(model)
    tokenizer = _tokenizer(_architecture(spec) or f"{_LOCAL_DIR}{file.parent}", spec)
    checkpoints.require_vocabulary(tokenizer, spec.source)
    return model.eval().requires_grad_(False), (transform, tokenizer)


def _create(spec: ModelSpec, runtime: Runtime, file: Path) -> tuple[Any, Any]:
    import open_clip

    trained = {**tag_of(spec), **spec.processor_options}
    model, _, transform = open_clip.create_model_and_transforms(
        _architecture(spec) or f"{_LOCAL_DIR}{file.parent}",
        pretrained=str(file) if _architecture(spec) else None,
        precision=_PRECISIONS[runtime.dtype],
        device=runtime.device,
        require_pretrained=True,
        **{
            # Left to itself, OpenCLIP only warns and runs the wrong activation.
            "force_quick_gelu": trained.get("quick_gelu", False),
            **{f"image_{key}": trained.get(key) for key in _PREPROCESSING},
            **spec.load_options,
        },
    )
    return model, transform


def _create_from_own(spec: ModelSpec, runtime: Runtime, file: Path) -> tuple[Any, Any]:
    """OpenCLIP cannot read every trainer's file, so it gets a copy of the plain state dict."""
    import torch

    from pytest_vlmcomp.models.weight_files import read_weights

    unpickle = spec.load_options.get("weights_only") is False
    weights = read_weights(file, "visual.", spec.ignore_weights, unpickle=unpickle)
    with TemporaryDirectory() as folder:
        torch.save(weights, copy := Path(folder, _WEIGHT_FILES[1]))
        if not _architecture(spec):
            shutil.copy(file.with_name(_CONFIG_FILE), folder)
        try:
            model, transform = _create(spec, runtime, copy)
        except RuntimeError as error:
            if not (misfit := str(error).partition("in loading state_dict")[2].splitlines()[1:]):
                raise
            raise UsageError(
                f"{file} does not fit {_architecture(spec) or _CONFIG_FILE}: "
                f"{misfit[0].strip():.120} ...\nName the architecture that it was trained as."
            ) from error
    _refuse_resizing(spec, file, weights, model.state_dict())
    return model, transform


def _refuse_resizing(spec: ModelSpec, file: Path, saved: Any, built: Any) -> None:
    """OpenCLIP interpolates position embeddings to the architecture's size, without a warning."""
    for part, option, names in (
        ("images", "force_image_size", ("visual.", "visual.attnpool.")),
        ("captions", "force_context_length", ("", "text.")),
    ):
        keys = [f"{name}positional_embedding" for name in names]
        was, now = ([len(held[key]) for key in keys if key in held] for held in (saved, built))
        if was and now and was != now and option not in spec.load_options:
            raise UsageError(
                f"{file} was trained on {part} of {was[0]} positions, but this architecture has "
                f"{now[0]}. Name the right one, or put the size that it was trained at in a "
                f"preset, as `load_options: {{{option}: N}}`."
            )


def _tokenizer(name: str, spec: ModelSpec) -> Any:
    import open_clip

    config, elsewhere = _text_config(spec), _tokenizer_source(spec)
    length = spec.load_options.get("force_context_length")
    if elsewhere is None or config.get("tokenizer_type") == "tiktoken":
        for key in config.keys() & {"tiktoken_bpe_path", "tiktoken_config_path"}:
            if _weights(spec).names and config[key]:
                _weights(spec).file(config[key])
        return open_clip.get_tokenizer(name, length)
    pinned = {"revision": elsewhere.commit, "trust_remote_code": False}
    return open_clip.tokenizer.HFTokenizer(
        elsewhere.location,
        length or config.get("context_length", open_clip.tokenizer.DEFAULT_CONTEXT_LENGTH),
        tokenizer_mode=config.get("tokenizer_mode"),
        **config.get("tokenizer_kwargs", {}) | pinned,
    )


def _notes(spec: ModelSpec) -> Iterator[str]:
    """A bare file does not say how it was trained, and a wrong guess gives plausible scores."""
    from open_clip import OPENAI_DATASET_MEAN

    if not (architecture := _architecture(spec)) or tag_of(spec) or spec.processor_options:
        return
    usual = [list(OPENAI_DATASET_MEAN), "shortest", "-quickgelu" in architecture]
    unusual = [
        name
        for name, tag in _catalogue()[architecture]["tags"].items()
        if [tag.get("mean"), tag.get("resize_mode"), tag.get("quick_gelu", False)] != usual
    ]
    if unusual:
        yield (
            "This checkpoint file runs with OpenCLIP's default preprocessing and activation. If it "
            f"was tuned from {', '.join(unusual)}, name that tag as `{_TAG_OPTION}` in a preset's "
            "`processor_options`."
        )


BACKEND = Backend(
    load=_load,
    load_network=_load_network,
    identify=_identify,
    kind="contrastive",
    settings=TORCH_SETTINGS,
    parse=_parse,
    with_weights=_with_weights,
    complete=_complete,
    files_used=_files_used,
    weights=lambda spec: [_weights(spec)],
    hub_files="open_clip_*",
    weight_bytes=lambda s, dtype: checkpoints.bytes_loaded(_weight_file(s), dtype, s.quantize),
    hides_options=False,
)
