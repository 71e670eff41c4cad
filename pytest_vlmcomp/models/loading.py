"""Identifying and loading a model, whatever its back end. Identities key the score cache."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.files.redaction import redact, redact_options
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.models.checkpoints import Checkpoint, is_offline, not_downloaded
from pytest_vlmcomp.models.devices import is_out_of_memory
from pytest_vlmcomp.models.in_memory import wrap
from pytest_vlmcomp.models.spec import Identity, ModelSpec, Runtime, backend_of, hidden, versions

_TORCH_LIBRARIES = ("torch", "torchvision", "transformers", "tokenizers", "sentencepiece")
_STORAGE_OPTIONS = ("cache_dir", "offload_folder")


def identify(spec: ModelSpec, runtime: Runtime) -> Identity:
    """Loads no model. It may ask the Hub for a commit and a config."""
    backend = backend_of(spec)
    own = backend.identify(spec)
    facts = {
        "backend": spec.backend,
        **own.facts,
        **(versions(*_TORCH_LIBRARIES) if backend.weights else {}),
        "quantize": spec.quantize,
        "ignore_weights": ", ".join(spec.ignore_weights),  # It can choose among a file's models.
        # Options for a user's code or server can hold anything, so only their digest is kept.
        "load_options": _options_fact(spec.load_options, secret=not backend.weights),
        "processor_options": _options_fact(spec.processor_options, secret=False),
        "raw_paper_prompts": "yes" if spec.raw_paper_prompts else None,
        "device": runtime.device.partition(":")[0],
        "dtype": runtime.dtype,
        **versions("pytest-vlmcomp", "pillow"),
    }
    return Identity({name: fact for name, fact in facts.items() if fact}, own.cacheable)


def load_model(spec: ModelSpec, runtime: Runtime, identity: Identity) -> object:
    """An object that meets some of the Protocols. Its scores will be cached under `identity`."""
    model, processor = load_network(spec, runtime, identity)
    if processor is None:
        return model
    from pytest_vlmcomp.models.accelerator import fuse_in_place

    with _loading(spec, runtime):
        fuse_in_place(model)
        probe_key = digest_of(dict(identity.facts)) if identity.cacheable else None
        return wrap(model, processor, probe_key, backend_of(spec).notes(spec))


def load_network(spec: ModelSpec, runtime: Runtime, identity: Identity) -> tuple[Any, Any]:
    """What `Backend.load` returns, provided that the model still has that identity."""
    with _loading(spec, runtime):
        loaded = backend_of(spec).load(spec, runtime)
        if identity.cacheable and identify(spec, runtime) != identity:
            raise UsageError(f"The files of {spec.text} changed after the run began. Run it again.")
    return loaded


def files_used(spec: ModelSpec) -> str:
    """One line for people: where the weights and the processor come from."""
    return backend_of(spec).files_used(spec)


def pending_download(spec: ModelSpec) -> str | None:
    """What loading will download, with its size, for people. Offline, that is nothing."""
    missing = _not_on_disk(spec)
    if not missing or is_offline():
        return None
    sizes = {part.location: part.download_size() for part in missing}
    named = [f"{name} ({size / 1e9:.2f} GB)" if size else name for name, size in sizes.items()]
    return f"{' and '.join(named)} from the Hugging Face Hub"


def _not_on_disk(spec: ModelSpec) -> list[Checkpoint]:
    weights = backend_of(spec).weights
    return [p for p in weights(spec) if not (p.is_local or p.is_on_disk())] if weights else []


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
        if isinstance(error, OSError) and (missing := _not_on_disk(spec)) and is_offline():
            raise not_downloaded(missing[0].location) from error
        message = redact(" ".join(str(error).split()))
        cause = f"{type(error).__name__}: {message[:500]}{' ...' if len(message) > 500 else ''}"
        if is_out_of_memory(error):
            cause = (
                f"it does not fit in the memory of {runtime.device}. Use fewer workers, a smaller "
                "--vlm-dtype, or `quantize` or `device_map` in a preset."
            )
        elif "header too large" in message:
            cause += ". The file may be a Git LFS pointer: run `git lfs pull`, or set `lfs: true`."
        raise UsageError(f"Cannot load model {spec.text!r}: {cause}") from error


def _options_fact(options: Mapping[str, Any], *, secret: bool) -> str:
    """A digest if the options are `secret`, and otherwise JSON without credentials."""
    given = options if secret else redact_options(options)
    kept = _paths_as_digests({key: given[key] for key in given if key not in _STORAGE_OPTIONS})
    if not kept:
        return ""
    return hidden(kept) if secret else json.dumps(kept, sort_keys=True)


def _paths_as_digests(value: object) -> object:
    """An option that names a file or a folder stands for its content."""
    if isinstance(value, Mapping):
        return {key: _paths_as_digests(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_paths_as_digests(item) for item in value]
    if not isinstance(value, str):
        return value
    # Path's own methods raise on text that is too long to be a path.
    if os.path.isfile(value) or ("/" in value and os.path.isdir(value)):  # noqa: PTH112, PTH113
        return Checkpoint(str(Path(value).absolute())).fingerprint()
    return hidden(value) if Path(value).is_absolute() else value
