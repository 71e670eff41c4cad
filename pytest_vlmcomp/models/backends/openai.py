"""`openai:NAME`: a model behind an OpenAI-compatible server."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from pytest_vlmcomp.models.spec import Backend, Identity, ModelSpec, Runtime, hidden


def _complete(spec: ModelSpec) -> list[ModelSpec]:
    return [replace(spec, base_url=spec.base_url or os.environ.get("OPENAI_BASE_URL") or None)]


def _identify(spec: ModelSpec) -> Identity:
    address = spec.base_url or ""
    with suppress(ValueError):  # The client reports a malformed URL.
        parts = urlsplit(address)
        address = parts.netloc.rpartition("@")[2] + parts.path.rstrip("/")
    facts = {
        # Servers name a model after its path unless told otherwise.
        "weights": hidden(spec.source) if Path(spec.source).is_absolute() else spec.source,
        "revision": spec.revision or "",
        "server": hidden(address),
    }
    return Identity(facts, cacheable=bool(spec.revision))


def _load(spec: ModelSpec, runtime: Runtime) -> tuple[object, None]:
    from pytest_vlmcomp.models.served.model import ServedModel

    return ServedModel(spec), None


BACKEND = Backend(
    load=_load,
    identify=_identify,
    kind="generative",
    settings=("revision", "base_url", "concurrency"),
    complete=_complete,
    files_used=lambda spec: f"whatever the server runs as {spec.source}",
    takes_runtime=lambda spec: False,
    is_remote=True,
)
