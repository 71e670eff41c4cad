"""Which model to run, on what, and the back end that knows how. Nothing here loads a model."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from pytest_vlmcomp.discovery import declared_in
from pytest_vlmcomp.files.storage import digest_of, file_digest
from pytest_vlmcomp.models.checkpoints import Checkpoint

Kind = Literal["contrastive", "generative"]
_WEIGHT_FACTS = (
    *("factory", "weights", "weights_file", "revision", "adapter", "quantize"),
    *("load_options", "ignore_weights"),  # These can choose other weights or a quantisation.
)


@dataclass(frozen=True, slots=True)
class ModelSpec:
    text: str
    """As the user gave it."""
    name: str
    """Names the model in test ids, results and `baselines/`."""
    backend: str
    source: str
    """What follows the back end's prefix, with a local path made absolute."""
    kind: Kind | None = None
    """None until `Backend.complete` has run."""
    preset: str | None = None
    """The preset's name, unless its weights were replaced."""
    revision: str | None = None
    adapter: str | None = None
    quantize: str | None = None
    trust_remote_code: bool = False
    ignore_weights: Sequence[str] = ()
    """Patterns for saved weights that the model need not use."""
    # These and `base_url` can hold secrets, and a traceback can show a spec.
    load_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    processor_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    scorer: str | None = None
    """Used when neither the command line nor a record names one."""
    max_images: int | None = None
    """The most images that one prompt may hold."""
    raw_paper_prompts: bool = False
    """Under the paper's protocol, send its `USER: ... ASSISTANT:` strings with no chat template."""
    base_url: str | None = field(default=None, repr=False)
    concurrency: int = 16
    short_name: str | None = None
    """Tells the matches of `PRESET@PATTERN` apart, as in `checkpoint-500`. They share `name`."""
    weights_file: str | None = None
    """A trainer's file, whose weights replace those in `source`."""
    processor: Checkpoint | None = None
    """Where the processor is, if not with the weights."""
    original: "ModelSpec | None" = None
    """For `PRESET@WEIGHTS`, the preset. It supplies any processor files that the weights lack."""

    @property
    def takes_one_gpu(self) -> bool:
        """True if each worker loads its own copy onto one GPU."""
        return not backend_of(self).is_remote and "device_map" not in self.load_options


@dataclass(frozen=True, slots=True)
class Runtime:
    device: str
    """`cpu`, `mps`, `cuda:N`, or empty where the model does not run in this process."""
    dtype: str


@dataclass(frozen=True, slots=True)
class Identity:
    facts: Mapping[str, str]
    """Everything about the model that can change a score, by name. It holds no secret."""
    cacheable: bool
    """False if the weights could change while the facts stay the same."""


def weight_facts(facts: Mapping[str, str]) -> dict[str, str]:
    """Those of `Identity.facts` that say which weights, adapter and quantisation were scored."""
    return {name: facts[name] for name in _WEIGHT_FACTS if name in facts}


def same_weights(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    """False also if nothing identifies the weights, as for a served model without a revision."""
    is_identified = "weights" in first and ("server" not in first or "revision" in first)
    return is_identified and weight_facts(first) == weight_facts(second)


@dataclass(frozen=True, slots=True, kw_only=True)
class Backend:
    """All that differs between spec prefixes. A module of `backends/` declares it as BACKEND."""

    load: Callable[[ModelSpec, Runtime], tuple[Any, Any]]
    """Returns a torch model and its processor, or an object that meets the Protocols and None."""
    identify: Callable[[ModelSpec], Identity]
    """Returns the back end's own facts. The spec's settings and the runtime are added later."""
    kind: Kind | None = None
    """None if `complete` finds it out."""
    settings: Collection[str] = ()
    """The preset keys that it accepts, besides those that every back end accepts."""
    parse: Callable[[str, Path], str] = lambda source, folder: source
    """Turns the text after the prefix into `source`. Paths are relative to the folder."""
    with_weights: Callable[[ModelSpec, str, Path], ModelSpec] = lambda spec, weights, folder: (
        replace(spec, source=weights)
    )
    complete: Callable[[ModelSpec], list[ModelSpec]] = lambda spec: [spec]
    """The first step that may look at the model's files. A pattern gives several specs."""
    files_used: Callable[[ModelSpec], str] = lambda spec: f"{spec.backend}:{spec.source}"
    notes: Callable[[ModelSpec], Sequence[str]] = lambda spec: ()
    weights: Callable[[ModelSpec], Sequence[Checkpoint]] | None = None
    """Says where a torch model's weights are, without using the network. None for other models."""
    hub_files: str = "*"
    """A pattern. If no file in the Hub cache matches it, no built-in preset is on disk."""
    saved_dtype: Callable[[ModelSpec], str | None] = lambda spec: None
    is_saved_quantised: Callable[[ModelSpec], bool] = lambda spec: False
    takes_runtime: Callable[[ModelSpec], bool] = lambda spec: True
    is_remote: bool = False


@cache
def backends() -> Mapping[str, Backend]:
    return declared_in("pytest_vlmcomp.models.backends", "BACKEND")


def backend_of(spec: ModelSpec) -> Backend:
    return backends()[spec.backend]


def hidden(value: object) -> str:
    return f"sha256:{digest_of(value)}"


@cache
def versions(*distributions: str) -> Mapping[str, str]:
    found = {}
    for name in distributions:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@cache
def code_digest(*folders: str) -> str:
    """A digest of this package's source, so that scores cached before a fix are not reused."""
    files = (file for name in folders for file in (Path(__file__).parents[1] / name).rglob("*.py"))
    return digest_of(list(map(file_digest, sorted(files))))


def name_of(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text)
