"""Identifying and loading a model, whatever its back end."""

from pathlib import Path

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.files.digests import digest_of
from pytest_vlmcomp.models import hf_sources, open_clip_sources, user_models
from pytest_vlmcomp.models.checkpoints import Checkpoint
from pytest_vlmcomp.models.devices import is_out_of_memory
from pytest_vlmcomp.models.identity import identity_of
from pytest_vlmcomp.models.in_memory import wrap_in_memory
from pytest_vlmcomp.models.spec import Identity, ModelSpec, Runtime

__all__ = ["identify", "load_model", "pending_download", "wrap_in_memory"]

# What scores are about to be filed under, to be compared with what is really loaded.
_identified: dict[tuple[str, Runtime], Identity] = {}


def identify(spec: ModelSpec, runtime: Runtime) -> Identity:
    """Loads no model. It may ask the Hub for a commit and a config."""
    identity = _identified[repr(spec), runtime] = identity_of(spec, runtime)
    return identity


def load_model(spec: ModelSpec, runtime: Runtime) -> object:
    """An object that meets some of the Protocols in `protocols.py`."""
    try:
        identity = _identified.get((repr(spec), runtime)) or identity_of(spec, runtime)
        model = _load(spec, runtime, identity)
        if identity.cacheable and identity_of(spec, runtime) != identity:
            raise UsageError(f"The files of {spec.text} changed after the run began. Run it again.")
    except VlmcompError:
        raise
    except Exception as error:
        raise UsageError(f"Cannot load model {spec.text!r}: {_cause(error, runtime)}") from error
    return model


def pending_download(spec: ModelSpec) -> str | None:
    """What loading would have to download, for people."""
    wanted: list[tuple[Checkpoint | None, tuple[str, ...]]] = []
    if spec.backend == "hf":
        wanted.append((hf_sources.weights_of(spec), hf_sources.WEIGHT_FILES))
        wanted.append((hf_sources.adapter_of(spec), hf_sources.ADAPTER_FILES))
    elif spec.backend == "open_clip":
        source = open_clip_sources.source_of(spec)
        if isinstance(source.checkpoint, str):
            return f"the weights at {source.checkpoint}, unless OpenCLIP has them already"
        if not isinstance(source.checkpoint, Path):
            wanted.append((source.checkpoint, source.names))
    missing = [
        checkpoint.location
        for checkpoint, names in wanted
        if checkpoint and not checkpoint.is_local and not checkpoint.is_on_disk(*names)
    ]
    return f"{' and '.join(missing)} from the Hugging Face Hub" if missing else None


def _load(spec: ModelSpec, runtime: Runtime, identity: Identity) -> object:
    if spec.backend == "openai":
        from pytest_vlmcomp.models.served import ServedModel

        return ServedModel(spec)
    if runtime.device.startswith("cuda"):
        import torch

        torch.cuda.set_device(runtime.device)  # Or pinning memory opens a context on card 0.
    if spec.backend == "hf":
        from pytest_vlmcomp.models.hf_loading import load_hf

        return load_hf(
            spec, runtime, digest_of(dict(identity.facts)) if identity.cacheable else None
        )
    if spec.backend == "open_clip":
        from pytest_vlmcomp.models.open_clip_loading import load_open_clip

        return load_open_clip(spec, runtime)
    from pytest_vlmcomp.models.contrastive.embedder import embedder_of

    model = user_models.build(spec, runtime)
    if spec.kind == "generative":
        return model
    return embedder_of(model) if user_models.kind_of(model) == "contrastive" else model


def _cause(error: Exception, runtime: Runtime) -> str:
    if is_out_of_memory(error):
        return (
            f"it does not fit in the memory of {runtime.device}. Use fewer workers, a smaller "
            "--vlm-dtype, or `quantize` or `device_map` in a preset."
        )
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message[:500]}{' ...' if len(message) > 500 else ''}"
