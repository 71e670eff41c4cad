"""Everything about a model that can change a score. The score cache is keyed on it."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.models.checkpoints import Checkpoint
from pytest_vlmcomp.models.spec import Identity, ModelSpec, Runtime, backend_of

TORCH_LIBRARIES = ("torch", "torchvision", "transformers", "tokenizers", "sentencepiece")
_STORAGE_OPTIONS = ("cache_dir", "offload_folder")


def identity_of(spec: ModelSpec, runtime: Runtime) -> Identity:
    own = backend_of(spec).identify(spec)
    facts = {
        "backend": spec.backend,
        **own.facts,
        "quantize": spec.quantize,
        "load_options": _shown(spec.load_options, secret=backend_of(spec).hides_options),
        "processor_options": _shown(spec.processor_options, secret=False),
        "raw_paper_prompts": "yes" if spec.raw_paper_prompts else None,
        "device": runtime.device.partition(":")[0],
        "dtype": runtime.dtype,
        **versions("pytest-vlmcomp", "pillow"),
    }
    return Identity({name: fact for name, fact in facts.items() if fact}, own.cacheable)


def _shown(options: Mapping[str, Any], *, secret: bool) -> str:
    kept = {key: _pinned(value) for key, value in options.items() if key not in _STORAGE_OPTIONS}
    if not kept:
        return ""
    return hidden(kept) if secret else json.dumps(kept, sort_keys=True)


def _pinned(value: object) -> object:
    """An option that names a file or a folder stands for its content."""
    if isinstance(value, Mapping):
        return {key: _pinned(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_pinned(item) for item in value]
    if not isinstance(value, str):
        return value
    # Path's own methods raise on text that is too long to be a path.
    if os.path.isfile(value) or ("/" in value and os.path.isdir(value)):  # noqa: PTH112, PTH113
        return Checkpoint(str(Path(value).absolute())).fingerprint()
    return hidden(value) if Path(value).is_absolute() else value


def hidden(value: object) -> str:
    return f"sha256:{digest_of(value)}"


@cache
def versions(*distributions: str) -> Mapping[str, str]:
    found = {}
    for name in distributions:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found
