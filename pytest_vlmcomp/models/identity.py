"""Everything about a model that can change a score. The score cache is keyed on it."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pytest_vlmcomp.files.digests import digest_of
from pytest_vlmcomp.models import hf_sources, open_clip_sources, user_models
from pytest_vlmcomp.models.checkpoints import Checkpoint
from pytest_vlmcomp.models.spec import Identity, ModelSpec, Runtime
from pytest_vlmcomp.models.weight_digests import remembered_digest

_LOCAL_LIBRARIES = ("torch", "torchvision", "transformers", "tokenizers", "sentencepiece")
_QUANTIZERS = (
    "torchao",
    "bitsandbytes",
    "optimum-quanto",
    "compressed-tensors",
    "gptqmodel",
    "hqq",
)
_STORAGE_OPTIONS = ("cache_dir", "offload_folder")


def identity_of(spec: ModelSpec, runtime: Runtime) -> Identity:
    describe = {"hf": _hf, "open_clip": _open_clip, "openai": _served, "py": _user}[spec.backend]
    own = describe(spec)
    facts = {
        "backend": spec.backend,
        **own.facts,
        "quantize": spec.quantize,
        "load_options": _shown(spec.load_options, secret=spec.backend in ("openai", "py")),
        "processor_options": _shown(hf_sources.processor_settings(spec), secret=False),
        "raw_paper_prompts": "yes" if spec.raw_paper_prompts else None,
        "device": runtime.device.partition(":")[0],
        "dtype": runtime.dtype,
        **_versions("pytest-vlmcomp", "pillow"),
    }
    return Identity({name: fact for name, fact in facts.items() if fact}, own.cacheable)


def _hf(spec: ModelSpec) -> Identity:
    weights, processor = hf_sources.weights_of(spec), hf_sources.processor_of(spec)
    config = hf_sources.config_of(spec)
    facts = {
        "weights": weights.fingerprint(),
        "attention": str(spec.load_options.get("attn_implementation", "sdpa where supported")),
        **_versions(*_LOCAL_LIBRARIES),
    }
    if processor != weights:
        facts["processor"] = processor.fingerprint()
    if adapter := hf_sources.adapter_of(spec):
        facts |= {"adapter": adapter.fingerprint(), **_versions("peft")}
    if spec.quantize or "quantization_config" in {**config, **spec.load_options}:
        facts |= _versions(*_QUANTIZERS)
    if not spec.trust_remote_code:
        return Identity(facts, cacheable=True)
    names = ("processor_config.json", "preprocessor_config.json", "tokenizer_config.json")
    configs = [config, *(processor.read_json(name) or {} for name in names)]
    code = [part["auto_map"] for part in configs if "auto_map" in part]
    if code:
        facts["remote_code"] = "yes"
    # `other/repository--module.Class` runs code that this checkpoint's fingerprint does not cover.
    return Identity(facts, cacheable="--" not in json.dumps(code))


def _open_clip(spec: ModelSpec) -> Identity:
    source = open_clip_sources.source_of(spec)
    weights = open_clip_sources.fingerprint(source)
    facts = {
        "architecture": source.architecture or "",
        "weights": weights or spec.source,
        "tag": json.dumps({k: v for k, v in source.tag.items() if k != "url"})
        if source.tag
        else "",
        "attention": "sdpa",
        **_versions(*_LOCAL_LIBRARIES, "open_clip_torch", "timm", "ftfy"),
    }
    if tokenizer := open_clip_sources.tokenizer_of(source):
        facts["tokenizer"] = tokenizer.fingerprint()
    if text_tower := open_clip_sources.text_config(source).get("hf_model_name"):
        facts["text_tower"] = Checkpoint(text_tower).fingerprint()
    if spec.quantize:
        facts |= _versions("torchao")
    return Identity(facts, cacheable=weights is not None)


def _served(spec: ModelSpec) -> Identity:
    address = spec.base_url or ""
    with suppress(ValueError):  # The client reports a malformed URL.
        parts = urlsplit(address)
        address = parts.netloc.rpartition("@")[2] + parts.path.rstrip("/")
    facts = {
        # Servers name a model after its path unless told otherwise.
        "weights": _hidden(spec.source) if Path(spec.source).is_absolute() else spec.source,
        "revision": spec.revision or "",
        "server": _hidden(address),
    }
    return Identity(facts, cacheable=bool(spec.revision))


def _user(spec: ModelSpec) -> Identity:
    weights = user_models.fingerprint(spec)
    facts = {
        "factory": spec.source,
        "weights": weights or "",
        **_versions("torch", "transformers"),
    }
    return Identity(facts, cacheable=weights is not None)


def _shown(options: Mapping[str, Any], *, secret: bool) -> str:
    """Options that go to the user's code or server can hold anything, so those are digested."""
    kept = {key: _pinned(value) for key, value in options.items() if key not in _STORAGE_OPTIONS}
    if not kept:
        return ""
    return _hidden(kept) if secret else json.dumps(kept, sort_keys=True)


def _pinned(value: object) -> object:
    """An option that names a file or a folder stands for its content."""
    if isinstance(value, Mapping):
        return {key: _pinned(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_pinned(item) for item in value]
    if not isinstance(value, str):
        return value
    # Path's own methods raise on text that is too long to be a path.
    if os.path.isfile(value):  # noqa: PTH113
        return f"sha256:{remembered_digest(Path(value))}"
    if "/" in value and os.path.isdir(value):  # noqa: PTH112
        return Checkpoint(str(Path(value).absolute())).fingerprint()
    return _hidden(value) if Path(value).is_absolute() else value


def _hidden(value: object) -> str:
    return f"sha256:{digest_of(value)}"


@cache
def _versions(*distributions: str) -> Mapping[str, str]:
    found = {}
    for name in distributions:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found
