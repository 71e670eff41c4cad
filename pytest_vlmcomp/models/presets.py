"""Named models: the package's presets, extended by a project's own."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, RootModel, field_validator

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.yaml_files import read_yaml
from pytest_vlmcomp.models.spec import Kind, ModelSpec
from pytest_vlmcomp.models.spec_text import Draft, id_or_path, parse_spec

BUILT_IN_FILE = Path(__file__).with_name("presets.yaml")

_SETTINGS_OF = {
    "hf": {"revision", "adapter", "quantize", "processor_options", "trust_remote_code"},
    "open_clip": {"revision", "quantize", "processor_options"},
    "openai": {"revision", "base_url", "concurrency"},
    "py": set(),
}
_FOR_ALL = {"kind", "load_options", "max_images", "raw_paper_prompts"}

# Passed on as they are, these would bypass the fingerprint or put a secret in a file.
_SET_ELSEWHERE = {
    "revision": "the preset's own `revision`",
    "trust_remote_code": "the preset's own `trust_remote_code`",
    "dtype": "--vlm-dtype",
    "torch_dtype": "--vlm-dtype",
    "precision": "--vlm-dtype",
    "device": "--vlm-device",
    "token": "the HF_TOKEN variable",
    "api_key": "an environment variable",
    "subfolder": "the subfolder's path as `model`",
}


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str | None = None
    kind: Kind | None = None
    revision: str | None = None
    adapter: str | None = None
    quantize: Literal["int8"] | None = None
    trust_remote_code: bool = False
    load_options: dict[str, JsonValue] = {}
    processor_options: dict[str, JsonValue] = {}
    max_images: int | None = Field(None, ge=1)
    raw_paper_prompts: bool = False
    base_url: str | None = None
    concurrency: int = Field(16, ge=1, le=1024)

    @field_validator("model", "revision", "adapter", "quantize", mode="before")
    @classmethod
    def _not_empty(cls, value: object) -> object:
        """A template that left one blank would score other weights under this name."""
        if value is None or value == "":
            raise ValueError("give it a value, or remove the line")
        return value

    @field_validator("load_options", "processor_options")
    @classmethod
    def _not_set_elsewhere(cls, options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in options.keys() & _SET_ELSEWHERE:
            raise ValueError(f"in place of {key!r}, use {_SET_ELSEWHERE[key]}")
        return options


class _File(RootModel[dict[str, _Entry]]):
    pass


def read_presets(preset_files: Sequence[Path]) -> Mapping[str, ModelSpec]:
    """Every preset by name. `kind` is None where only the checkpoint can tell."""
    return {name: draft.spec for name, draft in read_drafts(preset_files).items()}


def read_drafts(preset_files: Sequence[Path]) -> dict[str, Draft]:
    presets: dict[str, Draft] = {}
    for path in (BUILT_IN_FILE, *preset_files):
        entries = read_yaml(path, _File).root
        for name in _bases_first(path, entries):
            try:
                presets[name] = _build(name, entries[name], presets, path.absolute().parent)
            except UsageError as error:
                raise UsageError(f"{path}, preset {name!r}: {error}") from error
    return presets


def _bases_first(path: Path, entries: Mapping[str, _Entry]) -> list[str]:
    ordered: dict[str, None] = {}
    for name in entries:
        chain: dict[str, None] = {}
        while name in entries and name not in ordered:
            if name in chain:
                raise UsageError(f"{path}: the presets {', '.join(chain)} extend each other.")
            chain[name] = None
            base = (entries[name].model or name).partition("@")[0]
            if base == name:  # It extends the earlier preset of its own name.
                break
            name = base
        ordered.update(dict.fromkeys(reversed(chain)))
    return list(ordered)


def _build(name: str, entry: _Entry, presets: Mapping[str, Draft], folder: Path) -> Draft:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError("a name holds only letters, digits, '.', '_' and '-'.")
    if entry.model is None and name not in presets:
        raise UsageError("the key 'model' is missing.")
    draft = parse_spec(entry.model or name, presets, folder)
    base = draft.spec
    settings: dict[str, Any] = entry.model_dump(exclude_unset=True, exclude={"model"})
    if unfit := sorted(settings.keys() - _FOR_ALL - _SETTINGS_OF[base.backend]):
        raise UsageError(f"{unfit[0]!r} does not apply to {base.backend}: models.")
    if entry.kind and base.kind not in (None, entry.kind):
        raise UsageError(f"{base.text} is {base.kind}, not {entry.kind}.")
    settings["kind"] = entry.kind or base.kind
    settings["load_options"] = {**base.load_options, **entry.load_options}
    settings["processor_options"] = {**base.processor_options, **entry.processor_options}
    if entry.adapter:
        settings["adapter"] = id_or_path(entry.adapter, folder)
    spec = replace(base, text=name, name=name, preset=name, **settings)
    if name in presets and _weights(spec) != _weights(presets[name].spec):
        spec = replace(spec, preset=None)  # Published figures for that name no longer apply.
    return Draft(spec, draft.original)


def _weights(spec: ModelSpec) -> tuple[str | None, ...]:
    return spec.preset, spec.backend, spec.source, spec.adapter, spec.quantize
