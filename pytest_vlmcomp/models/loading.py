"""Identifying and loading a model, whatever its back end. Identities key the score cache."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.files.redaction import redact, redact_options
from pytest_vlmcomp.models.checkpoints import Checkpoint, not_downloaded
from pytest_vlmcomp.models.devices import is_out_of_memory
from pytest_vlmcomp.models.spec import Identity, ModelSpec, Runtime, backend_of, hidden, versions

# The identities that scores will be cached under, to be compared with what is really loaded.
_identified: dict[tuple[str, Runtime], Identity] = {}
_STORAGE_OPTIONS = ("cache_dir", "offload_folder")


def identify(spec: ModelSpec, runtime: Runtime) -> Identity:
    """Loads no model. It may ask the Hub for a commit and a config."""
    identity = _identified[repr(astuple(spec)), runtime] = identity_of(spec, runtime)
    return identity


def load_model(spec: ModelSpec, runtime: Runtime) -> object:
    """An object that meets some of the Protocols in `protocols.py`."""
    with _loading(spec, runtime):
        identity = _identified.get((repr(astuple(spec)), runtime)) or identity_of(spec, runtime)
        model = backend_of(spec).load(spec, runtime, identity)
        if identity.cacheable and identity_of(spec, runtime) != identity:
            raise UsageError(f"The files of {spec.text} changed after the run began. Run it again.")
    return model


def load_network(spec: ModelSpec, runtime: Runtime) -> tuple[Any, Any] | None:
    """The bare torch model and its processor, or None for a back end that has none."""
    load = backend_of(spec).load_network
    with _loading(spec, runtime):
        return load(spec, runtime) if load else None


def files_used(spec: ModelSpec) -> str:
    """One line for people: where the weights and the processor come from."""
    return backend_of(spec).files_used(spec)


def pending_download(spec: ModelSpec) -> str | None:
    """What loading will download, with its size, for people. Offline, that is nothing."""
    missing = _not_on_disk(spec)
    if not missing or _is_offline():
        return None
    if urls := [part.location for part in missing if not part.names]:
        return f"the weights at {urls[0]}, unless they were fetched before"
    sizes = {part.location: part.download_size() for part in missing}
    named = [f"{name} ({size / 1e9:.2f} GB)" if size else name for name, size in sizes.items()]
    return f"{' and '.join(named)} from the Hugging Face Hub"


def _not_on_disk(spec: ModelSpec) -> list[Checkpoint]:
    weights = backend_of(spec).weights
    return [p for p in weights(spec) if not (p.is_local or p.is_on_disk())] if weights else []


def _is_offline() -> bool:
    from huggingface_hub import is_offline_mode

    return is_offline_mode()


@contextmanager
def _loading(spec: ModelSpec, runtime: Runtime) -> Iterator[None]:
    """Select the GPU, and turn a library's error into one short message without secrets."""
    try:
        if runtime.device.startswith("cuda"):
            import torch

            torch.cuda.set_device(runtime.device)  # Or pinning memory opens a context on card 0.
        yield
    except VlmcompError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and (missing := _not_on_disk(spec)) and _is_offline():
            raise not_downloaded(missing[0].location) from error
        message = redact(" ".join(str(error).split()))
        cause = f"{type(error).__name__}: {message[:500]}{' ...' if len(message) > 500 else ''}"
        if is_out_of_memory(error):
            cause = (
                f"it does not fit in the memory of {runtime.device}. Use fewer workers, a smaller "
                "--vlm-dtype, or `quantize` or `device_map` in a preset."
            )
        raise UsageError(f"Cannot load model {spec.text!r}: {cause}") from error


def identity_of(spec: ModelSpec, runtime: Runtime) -> Identity:
    own = backend_of(spec).identify(spec)
    facts = {
        "backend": spec.backend,
        **own.facts,
        "quantize": spec.quantize,
        "ignore_weights": ", ".join(spec.ignore_weights),  # It can choose among a file's models.
        "load_options": _shown(spec.load_options, secret=backend_of(spec).hides_options),
        "processor_options": _shown(spec.processor_options, secret=False),
        "raw_paper_prompts": "yes" if spec.raw_paper_prompts else None,
        "device": runtime.device.partition(":")[0],
        "dtype": runtime.dtype,
        **versions("pytest-vlmcomp", "pillow"),
    }
    return Identity({name: fact for name, fact in facts.items() if fact}, own.cacheable)


def _shown(options: Mapping[str, Any], *, secret: bool) -> str:
    """Options as a fact: a digest if they are `secret`, and otherwise JSON without credentials."""
    given = options if secret else redact_options(options)
    kept = {key: _pinned(value) for key, value in given.items() if key not in _STORAGE_OPTIONS}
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
