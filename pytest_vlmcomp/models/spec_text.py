"""Reading the text that names a model. Nothing here opens a checkpoint or the network."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast, get_args

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.models.spec import Backend, Kind, ModelSpec

LOCAL_DIR = "local-dir:"
HF_HUB = "hf-hub:"
TAG_OPTION = "like_tag"
"""The processor option that names the OpenCLIP tag a checkpoint file was tuned from."""

_KINDS: dict[str, Kind] = {"open_clip": "contrastive", "openai": "generative"}
_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".npz")


@dataclass(frozen=True, slots=True)
class Draft:
    """A spec whose checkpoint has not been looked at."""

    spec: ModelSpec
    original: ModelSpec | None = None
    """What `@WEIGHTS` replaced. It supplies whatever the new weights lack."""


def parse_spec(text: str, presets: Mapping[str, Draft], folder: Path) -> Draft:
    """Paths are relative to `folder`."""
    name, at, weights = text.partition("@")
    if name in presets:
        preset = presets[name]
        if not at:
            return Draft(replace(preset.spec, text=text), preset.original)
        if not weights:
            raise UsageError(f"Model {text!r}: name a folder or a Hub id after the '@'.")
        return Draft(
            _with_weights(preset.spec, text, weights, folder), preset.original or preset.spec
        )
    backend, colon, source = name.partition(":")
    if not colon:
        if "/" in name or (name and (folder / name).is_dir()):
            raise UsageError(
                f"Unknown model {text!r}. For a Hub id or a folder, write 'hf:{text}'."
            )
        raise unknown_name("model", name, presets)
    if backend not in get_args(Backend):
        raise unknown_name("model prefix", f"{backend}:", [f"{b}:" for b in get_args(Backend)])
    source += at + weights
    if not source:
        raise UsageError(f"Model {text!r}: name a model after the ':'.")
    if backend == "hf":
        source = id_or_path(source, folder)
    elif backend == "open_clip":
        source = _open_clip_source(source, folder)
    return Draft(
        ModelSpec(text, name_of(text), cast("Backend", backend), source, _KINDS.get(backend))
    )


def name_of(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text)


def id_or_path(text: str, folder: Path) -> str:
    """An absolute path if the text is or looks like one, and otherwise the Hub id unchanged."""
    if text.startswith((".", "~")) or Path(text).is_absolute() or (folder / text).exists():
        return _absolute(text, folder)
    return text


def _absolute(text: str, folder: Path) -> str:
    # Not resolve(): a link into the Hub's cache would lose its name and suffix.
    return os.path.abspath(folder / os.path.expanduser(text))  # noqa: PTH100, PTH111


def _open_clip_source(source: str, folder: Path) -> str:
    if source.startswith(LOCAL_DIR):
        return LOCAL_DIR + _absolute(source.removeprefix(LOCAL_DIR), folder)
    architecture, _, weights = source.partition("/")
    if not source.startswith(HF_HUB) and ("/" in weights or weights.endswith(_CHECKPOINT_SUFFIXES)):
        return f"{architecture}/{_absolute(weights, folder)}"
    return source


def _with_weights(preset: ModelSpec, text: str, weights: str, folder: Path) -> ModelSpec:
    spec = replace(preset, text=text, preset=None, revision=None)
    if preset.backend == "py":
        raise UsageError(f"Model {text!r}: a py: model loads its own weights, so '@' cannot apply.")
    if preset.backend == "openai":
        return replace(spec, source=weights)
    location = id_or_path(weights, folder)
    if preset.backend == "hf":
        # The other weights need not be of the preset's kind, so their config decides.
        return replace(spec, source=location, kind=None)
    if weights.startswith((LOCAL_DIR, HF_HUB)):
        return replace(spec, source=_open_clip_source(weights, folder))
    is_file = Path(location).is_file() or weights.endswith(_CHECKPOINT_SUFFIXES)
    if not is_file and Path(location).is_absolute():
        return replace(spec, source=LOCAL_DIR + location)
    if not is_file and "/" in weights:
        return replace(spec, source=HF_HUB + weights)
    if preset.source.startswith((LOCAL_DIR, HF_HUB)):
        raise UsageError(f"Model {text!r}: this preset takes an OpenCLIP folder or a Hub id.")
    architecture, _, tag = preset.source.partition("/")
    if not is_file:
        return replace(spec, source=f"{architecture}/{weights}")
    inherited = {} if Path(tag).is_absolute() else {TAG_OPTION: tag}
    return replace(
        spec,
        source=f"{architecture}/{_absolute(weights, folder)}",
        processor_options={**inherited, **preset.processor_options},
    )
