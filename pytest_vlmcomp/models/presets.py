"""Reading presets, and turning what the user typed into complete model specs."""

import glob
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, JsonValue, RootModel

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.files.yaml_files import read_yaml
from pytest_vlmcomp.models.checkpoints import WEIGHT_SUFFIXES, id_or_path, numeric_order
from pytest_vlmcomp.models.spec import Kind, ModelSpec, backend_of, backends, name_of

_BUILT_IN = Path(__file__).with_name("presets.yaml")
_COMMON_KEYS = {"kind", "load_options", "scorer", "max_images", "raw_paper_prompts"}

# Options that are refused, because they would bypass the fingerprint or put a secret in a file.
_SET_ELSEWHERE = {
    "revision": "the preset's own `revision`",
    "trust_remote_code": "the preset's own `trust_remote_code`",
    "dtype": "--vlm-dtype",
    "torch_dtype": "--vlm-dtype",
    "precision": "--vlm-dtype",
    "device": "--vlm-device",
    "token": "the HF_TOKEN variable",
    "api_key": "an environment variable",
    "pretrained_model_name_or_path": "`model: PRESET@FOLDER`",
    "subfolder": "the subfolder's path as `model`",
}


def resolve_specs(
    texts: Sequence[str],
    preset_files: Sequence[Path],
    *,
    base_url: str | None,
    trust_remote_code: bool,
) -> tuple[ModelSpec, ...]:
    """One spec per model, each with its kind. A pattern gives several."""
    presets = read_presets(preset_files)
    matches = [match for text in texts for match in _matches(text, presets)]
    uses = Counter(short for _, short in set(matches))
    specs: list[ModelSpec] = []
    for text, short in matches:
        spec = parse_spec(text, presets, Path.cwd())
        if short:
            spec = replace(spec, short_name=short if uses[short] == 1 else _short_name(text))
        backend = backend_of(spec)
        if base_url and "base_url" in backend.settings:
            spec = replace(spec, base_url=base_url)
        if trust_remote_code and "trust_remote_code" in backend.settings:
            spec = replace(spec, trust_remote_code=True)
        specs += backend.complete(spec)
    return tuple(specs)


def _matches(text: str, presets: Mapping[str, ModelSpec]) -> list[tuple[str, str | None]]:
    """Expand `PRESET@PATTERN` to `PRESET@PATH` and a short name for each path that matches."""
    name, _, weights = text.partition("@")
    pattern = Path(weights)
    wild = [place for place, part in enumerate(pattern.parts) if glob.escape(part) != part]
    if not (wild and name in presets and backend_of(presets[name]).weights) or pattern.exists():
        return [(text, None)]
    found = sorted(glob.glob(str(pattern.expanduser())), key=numeric_order)  # noqa: PTH207
    paths = [path for path in found if Path(path).is_dir() or path.endswith(WEIGHT_SUFFIXES)]
    if not paths:
        raise UsageError(f"Model {text!r}: no checkpoint matches {weights}.")
    matches: list[tuple[str, str | None]] = []
    for path in paths:
        parts = list(Path(path).parts[wild[0] - len(pattern.parts) :])
        # Drop folders after the step number, so checkpoint-500/merged is named checkpoint-500.
        while len(parts) > wild[-1] - wild[0] + 1 and not _short_name(parts[-1])[-1].isdecimal():
            parts.pop()
        matches.append((f"{name}@{path}", _short_name("/".join(parts))))
    return matches


def _short_name(text: str) -> str:
    suffix = Path(text).suffix
    return name_of(text.removesuffix(suffix) if suffix in WEIGHT_SUFFIXES else text)


def _not_blank(value: object) -> object:
    """A blank, as a CI template can leave, would score other weights under the preset's name."""
    if value is None or value == "":
        raise ValueError("give it a value, or remove the line")
    return value


def _not_set_elsewhere(options: dict[str, JsonValue]) -> dict[str, JsonValue]:
    for key in options.keys() & _SET_ELSEWHERE:
        raise ValueError(f"in place of {key!r}, use {_SET_ELSEWHERE[key]}")
    return options


class _Entry(BaseModel, extra="forbid"):
    model: Annotated[str | None, BeforeValidator(_not_blank)] = None
    kind: Kind | None = None
    revision: Annotated[str | None, BeforeValidator(_not_blank)] = None
    adapter: Annotated[str | None, BeforeValidator(_not_blank)] = None
    quantize: Annotated[Literal["int8"] | None, BeforeValidator(_not_blank)] = None
    trust_remote_code: bool = False
    ignore_weights: tuple[str, ...] = ()
    load_options: Annotated[dict[str, JsonValue], AfterValidator(_not_set_elsewhere)] = {}
    processor_options: Annotated[dict[str, JsonValue], AfterValidator(_not_set_elsewhere)] = {}
    # YAML reads an unquoted `yes` as true.
    scorer: Annotated[str | None, BeforeValidator(lambda v: "yes" if v is True else v)] = None
    max_images: int | None = Field(None, ge=1)
    raw_paper_prompts: bool = False
    base_url: str | None = None
    concurrency: int = Field(16, ge=1, le=1024)


def read_presets(preset_files: Sequence[Path]) -> Mapping[str, ModelSpec]:
    """Every preset by name. `kind` is None where only the checkpoint can tell."""
    presets: dict[str, ModelSpec] = {}
    for path in (_BUILT_IN, *preset_files):
        entries = read_yaml(path, RootModel[dict[str, _Entry]]).root
        for name in _bases_first(path, entries):
            try:
                presets[name] = _build(name, entries[name], presets, path.absolute().parent)
            except UsageError as error:
                raise UsageError(f"{path}, preset {name!r}: {error}") from error
    return presets


def parse_spec(text: str, presets: Mapping[str, ModelSpec], folder: Path) -> ModelSpec:
    """Paths are relative to `folder`."""
    name, at, weights = text.partition("@")
    if preset := presets.get(name):
        spec = replace(preset, text=text)
        if not at:
            return spec
        if not weights:
            raise UsageError(f"Model {text!r}: name a folder or a Hub id after the '@'.")
        spec = replace(spec, preset=None, revision=None, original=preset)
        return backend_of(spec).with_weights(spec, weights, folder)
    if ":" not in name:
        if "/" in name or (name and (folder / name).is_dir()):
            raise UsageError(f"Unknown model {text!r}. For a Hub id or folder, write 'hf:{text}'.")
        raise unknown_name("model", name, presets)
    prefix, _, source = text.partition(":")
    if (backend := backends().get(prefix)) is None:
        raise unknown_name("model prefix", f"{prefix}:", [f"{known}:" for known in backends()])
    if not source:
        raise UsageError(f"Model {text!r}: name a model after the ':'.")
    return ModelSpec(text, name_of(text), prefix, backend.parse(source, folder), backend.kind)


def _bases_first(path: Path, entries: Mapping[str, _Entry]) -> list[str]:
    # An entry whose base has its own name extends the earlier preset of that name.
    bases = {n: {(entry.model or n).partition("@")[0]} - {n} for n, entry in entries.items()}
    try:
        return [name for name in TopologicalSorter(bases).static_order() if name in entries]
    except CycleError as error:
        names = ", ".join(error.args[1][1:])
        raise UsageError(f"{path}: the presets {names} extend each other.") from error


def _build(name: str, entry: _Entry, presets: Mapping[str, ModelSpec], folder: Path) -> ModelSpec:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError("a name holds only letters, digits, '.', '_' and '-'.")
    if entry.model is None and name not in presets:
        raise UsageError("the key 'model' is missing.")
    base = parse_spec(entry.model or name, presets, folder)
    settings: dict[str, Any] = entry.model_dump(exclude_unset=True, exclude={"model"})
    if unfit := sorted(settings.keys() - _COMMON_KEYS - set(backend_of(base).settings)):
        raise UsageError(f"{unfit[0]!r} does not apply to {base.backend}: models.")
    if entry.kind and base.kind not in (None, entry.kind):
        raise UsageError(f"{base.text} is {base.kind}, not {entry.kind}.")
    settings["kind"] = entry.kind or base.kind
    settings["load_options"] = {**base.load_options, **entry.load_options}
    settings["processor_options"] = {**base.processor_options, **entry.processor_options}
    if entry.adapter:
        settings["adapter"] = id_or_path(entry.adapter, folder)
    spec = replace(base, text=name, name=name, preset=name, **settings)
    weights = attrgetter("preset", "backend", "source", "weights_file", "adapter", "quantize")
    if name in presets and weights(spec) != weights(presets[name]):
        spec = replace(spec, preset=None)  # Published figures for that name no longer apply.
    return spec
