"""`py:MODULE:FACTORY`: a model that the user's own code builds."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.redaction import redact
from pytest_vlmcomp.files.storage import digest_of, file_digest
from pytest_vlmcomp.models.devices import choose_runtime
from pytest_vlmcomp.models.in_memory import NO_PROTOCOL, kind_of
from pytest_vlmcomp.models.spec import Backend, Identity, ModelSpec, Runtime, versions

# A model that was built to learn its kind waits here, so that it is not built twice.
_built: dict[str, tuple[object, object]] = {}


def _factory_of(spec: ModelSpec) -> Any:
    if not re.fullmatch(r"[\w.]+:[\w.]+", spec.source):
        raise UsageError(f"Model {spec.text!r}: write py:MODULE:FACTORY, as in py:evals.mine:make.")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    with _users_code(spec, "importing it"):
        return pkgutil.resolve_name(spec.source)


def _with_weights(spec: ModelSpec, weights: str, folder: Path) -> ModelSpec:
    raise UsageError(f"Model {spec.text!r}: a py: model loads its own weights. Remove the '@'.")


def _complete(spec: ModelSpec) -> list[ModelSpec]:
    factory = _factory_of(spec)
    kind = spec.kind or (kind_of(factory) if isinstance(factory, type) else None)
    with suppress(Exception):  # An annotation may name what only a type checker imports.
        kind = kind or kind_of(inspect.signature(factory, eval_str=True).return_annotation)
    if kind is None:
        _, model = _built[spec.source] = _build(spec, choose_runtime(spec, None, None))
        kind = kind_of(model)
    return [replace(spec, kind=kind)]


def _identify(spec: ModelSpec) -> Identity:
    weights = _fingerprint(spec)
    facts = {"factory": spec.source, "weights": weights or "", **versions("torch", "transformers")}
    return Identity(facts, cacheable=weights is not None)


def _load(spec: ModelSpec, runtime: Runtime) -> tuple[object, None]:
    from pytest_vlmcomp.models.contrastive.embedder import embedder_of

    _, model = _build(spec, runtime)
    is_contrastive = spec.kind != "generative" and kind_of(model) == "contrastive"
    return embedder_of(model) if is_contrastive else model, None


def _build(spec: ModelSpec, runtime: Runtime) -> tuple[object, object]:
    """Return the factory's inputs and the model. A model built from the same inputs is reused."""
    factory = _factory_of(spec)
    arguments = {**spec.load_options, **{k: getattr(runtime, k) for k in _runtime_parameters(spec)}}
    # The fingerprint counts, or the old weights' scores could be cached as the new ones'.
    inputs = factory, arguments, _fingerprint(spec)
    built_from, model = _built.pop(spec.source, (None, None))
    if built_from == inputs:
        return inputs, model
    del model  # Free its memory before building another.
    with _users_code(spec, "the factory"):
        model = factory(**arguments)
    if kind_of(model) is None:
        raise UsageError(f"Model {spec.text!r} gave a {type(model).__name__}. {NO_PROTOCOL}")
    return inputs, model


def _runtime_parameters(spec: ModelSpec) -> set[str]:
    """Which of `device` and `dtype` the factory asks for."""
    with _users_code(spec, "reading the factory's signature"):
        return {"device", "dtype"} & inspect.signature(_factory_of(spec)).parameters.keys()


def _fingerprint(spec: ModelSpec) -> str | None:
    """A digest of the factory's `fingerprint` and of the file that defines the factory."""
    factory = _factory_of(spec)
    declared = getattr(factory, "fingerprint", None)
    if declared is None:
        return None
    with _users_code(spec, "its fingerprint"):
        value = declared() if callable(declared) else declared
    if not (isinstance(value, str) and value):
        raise UsageError(
            f"Model {spec.text!r}: `fingerprint` must be a non-empty string, "
            "or a function without arguments that returns one."
        )
    module = sys.modules.get(getattr(factory, "__module__", ""))
    path = Path(getattr(module, "__file__", None) or "")
    return f"sha256:{digest_of([value, file_digest(path) if path.is_file() else None])}"


@contextmanager
def _users_code(spec: ModelSpec, step: str) -> Iterator[None]:
    """Report an error in the user's code with the step that raised it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"Model {spec.text!r}: {step} raised {type(error).__name__}: {redact(str(error))}"
        ) from error


BACKEND = Backend(
    load=_load,
    identify=_identify,
    with_weights=_with_weights,
    complete=_complete,
    files_used=lambda spec: f"built by {spec.source}",
    takes_runtime=lambda spec: bool(_runtime_parameters(spec)),
)
