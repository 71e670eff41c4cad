"""From what the user typed to complete model specs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models import hf_sources, open_clip_sources, user_models
from pytest_vlmcomp.models.devices import choose_runtime
from pytest_vlmcomp.models.presets import read_drafts
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.models.spec_text import Draft, name_of, parse_spec


def resolve_specs(
    texts: Sequence[str],
    preset_files: Sequence[Path],
    *,
    base_url: str | None,
    trust_remote_code: bool,
) -> tuple[ModelSpec, ...]:
    """One spec per model, each with its kind. A pattern gives several."""
    presets = read_drafts(preset_files)
    specs: list[ModelSpec] = []
    for text in texts:
        for spec in _complete(parse_spec(text, presets, Path.cwd())):
            if spec.backend == "openai":
                url = base_url or spec.base_url or os.environ.get("OPENAI_BASE_URL") or None
                spec = replace(spec, base_url=url)
            elif trust_remote_code:
                spec = replace(spec, trust_remote_code=True)
            specs.append(spec)
    return tuple(specs)


def _complete(draft: Draft) -> list[ModelSpec]:
    spec = draft.spec
    if spec.backend == "hf":
        return [hf_sources.complete(spec, draft.original)]
    if spec.backend == "open_clip":
        return _complete_open_clip(spec)
    if spec.backend == "py":
        user_models.factory_of(spec)
        kind = spec.kind or user_models.declared_kind(spec)
        kind = kind or user_models.build_for_kind(spec, choose_runtime(spec, None, None))
        return [replace(spec, kind=kind)]
    return [spec]


def _complete_open_clip(spec: ModelSpec) -> list[ModelSpec]:
    if not open_clip_sources.is_pattern(spec.source):
        # A preset's tag is checked later, because listing the tags can import torch.
        if spec.preset is None:
            open_clip_sources.check(spec)
        return [spec]
    if not spec.text.startswith("open_clip:"):
        raise UsageError(f"Model {spec.text!r}: a preset names one model, not a pattern.")
    texts = {source: f"open_clip:{source}" for source in open_clip_sources.expand(spec.source)}
    return [
        replace(spec, text=text, name=name_of(text), source=source)
        for source, text in texts.items()
    ]
