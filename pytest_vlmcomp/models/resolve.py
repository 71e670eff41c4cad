"""From what the user typed to complete model specs."""

import glob
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.checkpoints import WEIGHT_SUFFIXES, numeric_order
from pytest_vlmcomp.models.presets import parse_spec, read_presets
from pytest_vlmcomp.models.spec import ModelSpec, backend_of, name_of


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
            spec = replace(spec, short_name=short if uses[short] == 1 else _stem(text))
        backend = backend_of(spec)
        if base_url and "base_url" in backend.settings:
            spec = replace(spec, base_url=base_url)
        if trust_remote_code and "trust_remote_code" in backend.settings:
            spec = replace(spec, trust_remote_code=True)
        specs += backend.complete(spec)
    return tuple(specs)


def _matches(text: str, presets: Mapping[str, ModelSpec]) -> list[tuple[str, str | None]]:
    """`PRESET@PATH` and a short name for each match of `PRESET@PATTERN`. Other text stays."""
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
        # As in checkpoint-500/merged. The step stays at the end.
        while len(parts) > wild[-1] - wild[0] + 1 and not _stem(parts[-1])[-1].isdecimal():
            parts.pop()
        matches.append((f"{name}@{path}", _stem("/".join(parts))))
    return matches


def _stem(text: str) -> str:
    suffix = Path(text).suffix
    return name_of(text.removesuffix(suffix) if suffix in WEIGHT_SUFFIXES else text)
