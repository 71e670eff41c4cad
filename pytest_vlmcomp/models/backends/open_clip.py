"""`open_clip:`: a tag, a file, a folder or a Hub repository in OpenCLIP's format."""

import json
import shutil
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cachetools import cached

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.files.memo import memo_file, remembered
from pytest_vlmcomp.files.storage import cache_home
from pytest_vlmcomp.models.checkpoints import WEIGHT_SUFFIXES, Checkpoint, absolute, id_or_path
from pytest_vlmcomp.models.spec import Backend, Identity, ModelSpec, Runtime, name_of, versions

_LOCAL_DIR, _HF_HUB = "local-dir:", "hf-hub:"
_FOLDERS = (_LOCAL_DIR, _HF_HUB)
_PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")
_PRECISIONS = {"float32": "fp32", "bfloat16": "pure_bf16", "float16": "pure_fp16"}
_WEIGHT_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_CONFIG_FILE = "open_clip_config.json"


@dataclass(frozen=True, slots=True)
class _Source:
    """What a spec's `source` names."""

    weights: Checkpoint
    architecture: str
    """Empty for a folder or a repository, which has its own config."""
    tag: dict[str, Any]
    """OpenCLIP's record of the activation and preprocessing used in training. Empty if unknown."""

    def weight_file(self) -> Path:
        """Downloaded here, not by OpenCLIP, so that it comes from the fingerprinted commit."""
        if not (files := self.weights.weight_files()):
            raise UsageError(f"{self.weights} has no weights, or they could not be downloaded.")
        return files[0]

    def text_config(self) -> dict[str, Any]:
        if self.architecture:
            return dict(_catalogue()[self.architecture]["text"])
        config = self.weights.read_json(_CONFIG_FILE) or {}
        if isinstance(config.get("model_cfg"), dict):
            return _text_part(config["model_cfg"])
        raise UsageError(
            f"{self.weights} has no {_CONFIG_FILE} with a model_cfg. "
            "For a transformers checkpoint, use hf:ID_OR_FOLDER. "
            "For a trainer's output folder, name a checkpoint in it."
        )

    def tokenizer(self) -> Checkpoint | None:
        """The other repository that the tokenizer comes from. A local folder has its own."""
        name = self.text_config().get("hf_tokenizer_name")
        is_local_folder = self.weights.is_local and not self.architecture
        return Checkpoint(name) if name and not is_local_folder else None


def source_of(spec: ModelSpec) -> _Source:
    """Raises UsageError for an unknown architecture, tag or file. Does not use the network."""
    if spec.source.startswith(_FOLDERS):
        folder = Checkpoint(spec.source.partition(":")[2], spec.revision)
        saved = folder.saved_inside()
        own = [name for name in saved if not name.startswith(("model", "pytorch_model"))]
        if own and folder.file("config.json"):  # The others are a copy in transformers' format.
            saved = own
        return _Source(replace(folder, names=(*_WEIGHT_FILES, *saved)), "", {})
    architecture, _, name = spec.source.partition("/")
    if architecture not in _catalogue():
        raise unknown_name("OpenCLIP architecture", architecture, _catalogue())
    if Path(name).is_absolute():
        if not Path(name).is_file():
            raise UsageError(f"The checkpoint file {name} does not exist.")
        like = spec.processor_options.get("like_tag")
        return _Source(Checkpoint(name), architecture, _tag(architecture, like) if like else {})
    tag = _tag(architecture, name)
    repository, _, file = tag["hf_hub"].rpartition("/")
    names = (str(Path(file).with_suffix(".safetensors")), file) if file else _WEIGHT_FILES
    return _Source(Checkpoint(repository, spec.revision, names), architecture, tag)


def _tag(architecture: str, name: str) -> dict[str, Any]:
    tags = _catalogue()[architecture]["tags"]
    if not (name and tags):
        known = ", ".join(tags) or "it has no tags"
        raise UsageError(f"open_clip:{architecture} needs /FILE or /TAG: {known}.")
    if (tag := tags.get(name.lower().replace("-", "_"))) is None:
        raise unknown_name(f"{architecture} tag", name, tags)
    return {key: value for key, value in tag.items() if key != "url"}


def _text_part(config: dict[str, Any]) -> dict[str, Any]:
    return dict(config.get("text_cfg") or config.get("multimodal_cfg") or {})


@cached({}, key=cache_home)
def _catalogue() -> Any:
    """OpenCLIP's architectures and tags, kept on disk because importing OpenCLIP takes seconds."""
    return remembered(memo_file("open_clip", version("open_clip_torch")), _list_architectures)


def _list_architectures() -> dict[str, Any]:
    import open_clip

    found = {}
    for name in open_clip.list_models():
        if "vision_cfg" in (config := open_clip.get_model_config(name)):
            tag_names = open_clip.list_pretrained_tags_by_model(name)
            tags = {tag: open_clip.get_pretrained_cfg(name, tag) for tag in tag_names}
            found[name] = {"text": _text_part(config), "tags": tags}
    return found


def _parse(source: str, folder: Path) -> str:
    if source.startswith(_LOCAL_DIR):
        return _LOCAL_DIR + absolute(source.removeprefix(_LOCAL_DIR), folder)
    architecture, _, weights = source.partition("/")
    if not source.startswith(_HF_HUB) and ("/" in weights or weights.endswith(WEIGHT_SUFFIXES)):
        return f"{architecture}/{absolute(weights, folder)}"
    return source


def _with_weights(spec: ModelSpec, weights: str, folder: Path) -> ModelSpec:
    location = id_or_path(weights, folder)
    is_file = Path(location).is_file() or weights.endswith(WEIGHT_SUFFIXES)
    if not is_file and "/" in location:
        scheme = _LOCAL_DIR if Path(location).is_absolute() else _HF_HUB
        return replace(spec, source=scheme + location)
    if spec.source.startswith(_FOLDERS):
        raise UsageError(f"Model {spec.text!r}: this preset takes an OpenCLIP folder or a Hub id.")
    architecture, _, tag = spec.source.partition("/")
    if is_file and not Path(tag).is_absolute():
        spec = replace(spec, processor_options={"like_tag": tag, **spec.processor_options})
    name = absolute(weights, folder) if is_file else weights
    return replace(spec, source=f"{architecture}/{name}")


def _complete(spec: ModelSpec) -> list[ModelSpec]:
    file = Path(spec.source.partition("/")[2])
    is_folder = spec.source.startswith(_FOLDERS)
    if not (is_folder or file.is_absolute()) and any(mark in spec.source for mark in "*?["):
        return _matches(spec)
    if spec.preset is None:  # A preset's tag is checked later: listing tags can import torch.
        source_of(spec).text_config()
    if is_folder or not (file.is_absolute() and file.is_file()):
        return [spec]
    # The preprocessing and activation in a config beside the file override the tag's.
    config = Checkpoint(str(file.parent)).read_json(_CONFIG_FILE) or {}
    stated = {**config.get("model_cfg", {}), **config.get("preprocess_cfg", {})}
    own = {key: stated[key] for key in (*_PREPROCESSING, "quick_gelu") if key in stated}
    return [replace(spec, processor_options={**own, **spec.processor_options})]


def _matches(spec: ModelSpec) -> list[ModelSpec]:
    if not spec.text.startswith("open_clip:"):
        raise UsageError(f"Model {spec.text!r}: a preset names one model, not a pattern.")
    listed = (f"{name}/{tag}" for name, entry in _catalogue().items() for tag in entry["tags"])
    found = {f"open_clip:{name}": name for name in listed if fnmatchcase(name, spec.source)}
    if not found:
        raise UsageError(f"No OpenCLIP ARCH/TAG matches {spec.source!r}.")
    return [
        replace(spec, text=text, name=name_of(text), source=source)
        for text, source in found.items()
        # The tag decides the activation, so ARCH-quickgelu/TAG is the same model as ARCH/TAG.
        if "-quickgelu/" not in text or text.replace("-quickgelu", "") not in found
    ]


def _identify(spec: ModelSpec) -> Identity:
    source = source_of(spec)
    facts = {
        "architecture": source.architecture,
        "weights": source.weights.fingerprint(),
        "tag": json.dumps(source.tag) if source.tag else "",
        "attention": "sdpa",
        **versions("open_clip_torch", "timm", "ftfy"),
        **(versions("torchao") if spec.quantize else {}),
    }
    if tokenizer := source.tokenizer():
        facts["tokenizer"] = tokenizer.fingerprint()
    if text_tower := source.text_config().get("hf_model_name"):
        facts["text_tower"] = Checkpoint(text_tower).fingerprint()
    return Identity(facts, cacheable=True)


def _files_used(spec: ModelSpec) -> str:
    source = source_of(spec)
    weights, tag = source.weights, "tag"
    if weights.is_local:
        weights = Checkpoint(str(source.weight_file()))
        tag = spec.processor_options.get("like_tag", "defaults")
    processor = f"{source.architecture}'s {tag}" if source.architecture else "its own config"
    used = f"weights {weights}, processor {processor}"
    return f"{used}, tokenizer {source.tokenizer()}" if source.tokenizer() else used


def _notes(spec: ModelSpec) -> list[str]:
    """A bare file does not say how it was trained, and a wrong guess gives plausible scores."""
    source = source_of(spec)
    if not source.architecture or source.tag or spec.processor_options:
        return []
    return [
        "This checkpoint file runs with OpenCLIP's default preprocessing and activation. If it was "
        "tuned from a pretrained tag, name that as `like_tag` in a preset's `processor_options`."
    ]


def _load(spec: ModelSpec, runtime: Runtime) -> tuple[Any, Any]:
    import torch

    from pytest_vlmcomp.models import saved_weights
    from pytest_vlmcomp.models.accelerator import quantize_in_place

    known = {*_PREPROCESSING, "quick_gelu", "like_tag"}
    for key in spec.processor_options.keys() - known:
        raise unknown_name("OpenCLIP processor option", key, known)
    source = source_of(spec)
    file = source.weight_file()
    if source.weights.is_local:
        saved_weights.refuse_stale_weights(source.weights, source.weights.names)
    if source.weights.is_local and file.suffix != ".npz":
        saved = saved_weights.read_weights(file, "visual.", spec.ignore_weights)
        # OpenCLIP cannot read every trainer's file, so it gets a copy of the plain state dict.
        with TemporaryDirectory() as folder:
            torch.save(saved, copy := Path(folder, _WEIGHT_FILES[1]))
            if not source.architecture:
                shutil.copy(file.with_name(_CONFIG_FILE), folder)
            model, transform = _create(spec, source, runtime, copy)
        _refuse_resizing(spec, file, saved, model.state_dict())
    else:
        model, transform = _create(spec, source, runtime, file)
    if spec.quantize:
        quantize_in_place(model)
    tokenizer = _load_tokenizer(source, spec.load_options.get("force_context_length"))
    saved_weights.require_vocabulary(tokenizer, spec.source)
    return model.eval().requires_grad_(False), (transform, tokenizer)


def _create(spec: ModelSpec, source: _Source, runtime: Runtime, file: Path) -> tuple[Any, Any]:
    import open_clip

    trained = {**source.tag, **spec.processor_options}
    options = {f"image_{key}": trained.get(key) for key in _PREPROCESSING}
    # Left to itself, OpenCLIP only warns and runs the wrong activation.
    options["force_quick_gelu"] = trained.get("quick_gelu", False)
    model, _, transform = open_clip.create_model_and_transforms(
        source.architecture or f"{_LOCAL_DIR}{file.parent}",
        pretrained=str(file) if source.architecture else None,
        precision=_PRECISIONS[runtime.dtype],
        device=runtime.device,
        require_pretrained=True,
        **{**options, **spec.load_options},
    )
    return model, transform


def _refuse_resizing(spec: ModelSpec, file: Path, saved: Any, built: Any) -> None:
    """OpenCLIP interpolates position embeddings to the architecture's size, without a warning."""
    for inputs, option, prefixes in (
        ("images", "force_image_size", ("visual.", "visual.attnpool.")),
        ("captions", "force_context_length", ("", "text.")),
    ):
        keys = [f"{prefix}positional_embedding" for prefix in prefixes]
        trained = [len(saved[key]) for key in keys if key in saved]
        loaded = [len(built[key]) for key in keys if key in built]
        if trained and loaded and trained != loaded and option not in spec.load_options:
            raise UsageError(
                f"{file} was trained on {inputs} of {trained[0]} positions, but this architecture "
                f"has {loaded[0]}. Name the right one, or put the size that it was trained at in "
                f"a preset, as `load_options: {{{option}: N}}`."
            )


def _load_tokenizer(source: _Source, length: int | None) -> Any:
    import open_clip

    config, repository = source.text_config(), source.tokenizer()
    if repository and config.get("tokenizer_type") != "tiktoken":
        pinned = {"revision": repository.commit, "trust_remote_code": False}
        return open_clip.tokenizer.HFTokenizer(
            repository.location,
            length or config.get("context_length", open_clip.tokenizer.DEFAULT_CONTEXT_LENGTH),
            tokenizer_mode=config.get("tokenizer_mode"),
            **config.get("tokenizer_kwargs", {}) | pinned,
        )
    if source.architecture:
        return open_clip.get_tokenizer(source.architecture, length)
    for name in filter(None, map(config.get, ("tiktoken_bpe_path", "tiktoken_config_path"))):
        source.weights.file(name)  # Download it into the folder that OpenCLIP reads.
    return open_clip.get_tokenizer(f"{_LOCAL_DIR}{source.weight_file().parent}", length)


BACKEND = Backend(
    load=_load,
    identify=_identify,
    kind="contrastive",
    settings=("revision", "quantize", "processor_options", "ignore_weights"),
    parse=_parse,
    with_weights=_with_weights,
    complete=_complete,
    files_used=_files_used,
    notes=_notes,
    weights=lambda spec: [source_of(spec).weights],
    hub_files="open_clip_*",
)
