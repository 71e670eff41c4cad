"""Identifying and loading a model, whatever its back end. Identities key the score cache."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.models.checkpoints import Checkpoint
from pytest_vlmcomp.models.devices import is_out_of_memory
from pytest_vlmcomp.models.spec import Identity, ModelSpec, Runtime, backend_of, hidden, versions

# What scores are about to be filed under, to be compared with what is really loaded.
_identified: dict[tuple[str, Runtime], Identity] = {}
_STORAGE_OPTIONS = ("cache_dir", "offload_folder")


def identify(spec: ModelSpec, runtime: Runtime) -> Identity:
    """Loads no model. It may ask the Hub for a commit and a config."""
    identity = _identified[repr(spec), runtime] = identity_of(spec, runtime)
    return identity


def load_model(spec: ModelSpec, runtime: Runtime) -> object:
    """An object that meets some of the Protocols in `protocols.py`."""
    try:
        identity = _identified.get((repr(spec), runtime)) or identity_of(spec, runtime)
        if runtime.device.startswith("cuda"):
            import torch

            torch.cuda.set_device(runtime.device)  # Or pinning memory opens a context on card 0.
        model = backend_of(spec).load(spec, runtime, identity)
        if identity.cacheable and identity_of(spec, runtime) != identity:
            raise UsageError(f"The files of {spec.text} changed after the run began. Run it again.")
    except VlmcompError:
        raise
    except Exception as error:
        raise UsageError(f"Cannot load model {spec.text!r}: {_cause(error, runtime)}") from error
    return model


def files_used(spec: ModelSpec) -> str:
    """One line for people: where the weights and the processor come from."""
    return backend_of(spec).files_used(spec)


def pending_download(spec: ModelSpec) -> str | None:
    """What loading would have to download, for people."""
    weights = backend_of(spec).weights
    remote = [part for part in weights(spec) if not part.is_local] if weights else []
    if urls := [part.location for part in remote if not part.names]:
        return f"the weights at {urls[0]}, unless they were fetched before"
    missing = [part.location for part in remote if not part.is_on_disk()]
    return f"{' and '.join(missing)} from the Hugging Face Hub" if missing else None


def _cause(error: Exception, runtime: Runtime) -> str:
    if is_out_of_memory(error):
        return (
            f"it does not fit in the memory of {runtime.device}. Use fewer workers, a smaller "
            "--vlm-dtype, or `quantize` or `device_map` in a preset."
        )
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message[:500]}{' ...' if len(message) > 500 else ''}"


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
