"""From what the user typed to complete model specs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_vlmcomp.models.presets import parse_spec, read_presets
from pytest_vlmcomp.models.spec import ModelSpec, backend_of


def resolve_specs(
    texts: Sequence[str],
    preset_files: Sequence[Path],
    *,
    base_url: str | None,
    trust_remote_code: bool,
) -> tuple[ModelSpec, ...]:
    """One spec per model, each with its kind. A pattern gives several."""
    presets = read_presets(preset_files)
    specs: list[ModelSpec] = []
    for text in texts:
        spec = parse_spec(text, presets, Path.cwd())
        backend = backend_of(spec)
        if base_url and "base_url" in backend.settings:
            spec = replace(spec, base_url=base_url)
        if trust_remote_code and "trust_remote_code" in backend.settings:
            spec = replace(spec, trust_remote_code=True)
        specs += backend.complete(spec)
    return tuple(specs)
