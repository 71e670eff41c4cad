"""Where an OpenCLIP model's files are. Imports OpenCLIP only the first time that it lists tags."""

import json
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError, VlmcompError, unknown_name
from pytest_vlmcomp.files.atomic import write_text
from pytest_vlmcomp.files.locations import cache_home
from pytest_vlmcomp.models.checkpoints import Checkpoint
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.models.spec_text import HF_HUB, LOCAL_DIR, TAG_OPTION
from pytest_vlmcomp.models.weight_digests import remembered_digest

FORMAT = 1
CONFIG_FILE = "open_clip_config.json"
_WEIGHT_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")


@dataclass(frozen=True, slots=True)
class Source:
    architecture: str | None
    """None for a folder that brings its own config."""
    checkpoint: Checkpoint | Path | str
    """A folder or repository, one file, or the URL of a tag that is not on the Hub."""
    names: tuple[str, ...]
    """What a repository's weights may be called, best first."""
    tag: dict[str, Any]
    """How the weights were trained: the activation and the preprocessing."""


def source_of(spec: ModelSpec) -> Source:
    if spec.source.startswith((LOCAL_DIR, HF_HUB)):
        folder = Checkpoint(spec.source.partition(":")[2], spec.revision)
        return Source(None, folder, _WEIGHT_FILES, {})
    architecture, _, weights = spec.source.partition("/")
    if architecture not in _catalogue():
        raise unknown_name("OpenCLIP architecture", architecture, _catalogue())
    if Path(weights).is_absolute():
        if not Path(weights).is_file():
            raise UsageError(f"The checkpoint file {weights} does not exist.")
        like = spec.processor_options.get(TAG_OPTION)
        return Source(architecture, Path(weights), (), _tag(architecture, like) if like else {})
    tag = _tag(architecture, weights)
    if not tag.get("hf_hub"):
        return Source(architecture, tag["url"], (), tag)
    repository, _, name = tag["hf_hub"].rpartition("/")
    names = (str(Path(name).with_suffix(".safetensors")), name) if name else _WEIGHT_FILES
    return Source(architecture, Checkpoint(repository, spec.revision), names, tag)


def check(spec: ModelSpec) -> None:
    source = source_of(spec)
    if source.architecture is None:
        text_config(source)


def tags_of(architecture: str) -> dict[str, dict[str, Any]]:
    return dict(_catalogue()[architecture]["tags"])


def text_config(source: Source) -> dict[str, Any]:
    if source.architecture:
        return dict(_catalogue()[source.architecture]["text"])
    assert isinstance(source.checkpoint, Checkpoint)
    config = source.checkpoint.read_json(CONFIG_FILE)
    if config is None or not isinstance(config.get("model_cfg"), dict):
        raise UsageError(
            f"{source.checkpoint.location} has no {CONFIG_FILE} with a model_cfg. "
            "For a transformers checkpoint, use hf:ID_OR_FOLDER."
        )
    return _text_part(config["model_cfg"])


def tokenizer_of(source: Source) -> Checkpoint | None:
    """The other repository that the tokenizer comes from, if there is one."""
    if isinstance(source.checkpoint, Checkpoint) and source.checkpoint.is_local:
        return None
    name = text_config(source).get("hf_tokenizer_name")
    return Checkpoint(name) if name else None


def weight_file(source: Source) -> Path:
    """Downloads it if need be."""
    checkpoint = source.checkpoint
    if isinstance(checkpoint, Path):
        return checkpoint
    if isinstance(checkpoint, str):
        import open_clip

        return Path(open_clip.download_pretrained(source.tag))
    found = next(filter(None, map(checkpoint.file, source.names)), None)
    if found is None and checkpoint.is_local:
        others = Path(checkpoint.location).iterdir()
        found = min(
            (p for p in others if p.suffix in (".safetensors", ".bin", ".pth")), default=None
        )
    if found is None:
        raise UsageError(
            f"{checkpoint.location} has no weights ({source.names[0]}), "
            "or they could not be downloaded."
        )
    return found


def fingerprint(source: Source) -> str | None:
    """None where a URL is all that is known of the weights."""
    if isinstance(source.checkpoint, Path):
        return f"sha256:{remembered_digest(source.checkpoint)}"
    return None if isinstance(source.checkpoint, str) else source.checkpoint.fingerprint()


def is_pattern(source: str) -> bool:
    is_path = source.startswith((LOCAL_DIR, HF_HUB)) or Path(source.partition("/")[2]).is_absolute()
    return not is_path and any(mark in source for mark in "*?[")


def expand(pattern: str) -> list[str]:
    found = [
        f"{architecture}/{tag}"
        for architecture, entry in _catalogue().items()
        for tag in entry["tags"]
        if fnmatchcase(f"{architecture}/{tag}", pattern)
    ]
    if not found:
        raise UsageError(f"No OpenCLIP ARCH/TAG matches {pattern!r}.")
    # The tag decides the activation, so ARCH-quickgelu/TAG is the same model as ARCH/TAG.
    return [s for s in found if "-quickgelu/" not in s or s.replace("-quickgelu", "") not in found]


def _tag(architecture: str, name: str) -> dict[str, Any]:
    tags = tags_of(architecture)
    if not tags:
        raise UsageError(f"{architecture} has no tags. Use open_clip:{architecture}/FILE.")
    if not name:
        raise UsageError(f"open_clip:{architecture} needs /FILE or /TAG: {', '.join(tags)}.")
    if (tag := tags.get(name.lower().replace("-", "_"))) is None:
        raise unknown_name(f"{architecture} tag", name, tags)
    return tag


def _catalogue() -> dict[str, Any]:
    return _catalogue_at(cache_home() / f"open-clip-{version('open_clip_torch')}.json")


@cache
def _catalogue_at(path: Path) -> dict[str, Any]:
    """OpenCLIP's own list, kept on disk because importing OpenCLIP takes seconds."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        saved = json.loads(path.read_bytes())
        if saved["format"] == FORMAT:
            return dict(saved["architectures"])
    import open_clip

    architectures = {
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
    text = json.dumps({"format": FORMAT, "architectures": architectures})
    with suppress(VlmcompError):  # A full or read-only cache only costs time.
        write_text(path, text)
    return dict(json.loads(text)["architectures"])


def _text_part(config: dict[str, Any]) -> dict[str, Any]:
    return dict(config.get("text_cfg") or config.get("multimodal_cfg") or {})
