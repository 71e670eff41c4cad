"""A digest of everything that can change a tower's output, which keys the feature store.

It is read from the loaded model, so that checkpoints with the same tower share their features.
"""

import inspect
import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from pytest_vlmcomp.files.storage import digest_of, file_digest
from pytest_vlmcomp.models.spec import code_digest, versions

_LIBRARIES = ("torch", "torchvision", "transformers", "timm", "open_clip_torch", "pillow", "numpy")
_ADAPTER_SWITCHES = ("_active_adapter", "_disable_adapters")
_BOOKKEEPING = {"name_or_path", "_name_or_path", "architectures", "use_cache", "dtype"}
"""Settings that saving or training a checkpoint rewrites. The tensors have their own dtypes."""


def tower_digest(model: nn.Module, excluded: Collection[str], *settings: object) -> str | None:
    """Digest `settings` and the model, except the modules and tensors named in `excluded`.

    Their parents' attributes are left out too, since they may describe those modules. Returns None
    if the weights cannot be read, as when they are offloaded.
    """

    def is_included(name: str) -> bool:
        return not any(f"{name}.".startswith(f"{other}.") for other in excluded)

    def attributes(name: str, module: nn.Module) -> dict[str, Any]:
        if not name or any(other.startswith(f"{name}.") for other in excluded):
            return {}
        own = vars(module)
        return {key: own[key] for key in own if key[0] != "_" or key in _ADAPTER_SWITCHES}

    modules = {n: (type(m), attributes(n, m)) for n, m in model.named_modules() if is_included(n)}
    # The state holds quantisers' scales, but not every buffer.
    state = {**model.state_dict(), **dict(model.named_buffers())}
    tensors = {name: tensor for name, tensor in state.items() if is_included(name)}
    code = versions(*_LIBRARIES), code_digest("examples", "models")
    try:
        return digest_of(_as_json([modules, tensors, settings, code]))
    except (OSError, RuntimeError, TypeError):
        return None


def within_rounding(stored: Tensor, fresh: Tensor, dtype: torch.dtype) -> bool:
    """True if they differ only as much as another batch size or CPU would make them."""
    if stored.shape != fresh.shape:
        return False
    tolerance = max(1e-3, 8 * torch.finfo(dtype).eps)
    return bool((stored.float() - fresh.float()).norm() <= tolerance * fresh.float().norm())


def _as_json(value: Any) -> object:
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): _as_json(value[key]) for key in value if key not in _BOOKKEEPING}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, Tensor):
        return [str(value.dtype), value.shape, value.device.type, tensor_digest(value)]
    if isinstance(value, type):
        return _code(value)
    if hasattr(value, "to_dict"):
        return _as_json([value.to_dict(), getattr(value, "_attn_implementation", None)])
    return re.sub(r" at 0x\w+", "", repr(value))


def tensor_digest(tensor: Any) -> object:
    if hasattr(tensor, "__tensor_flatten__"):  # A quantised weight is made of several tensors.
        names, layout = tensor.__tensor_flatten__()
        return _as_json([repr(layout), type(tensor), *(getattr(tensor, name) for name in names)])
    return xxhash.xxh3_128_hexdigest(tensor.detach().cpu().flatten().view(torch.uint8).numpy())


@cache
def _code(kind: type) -> list[str]:
    """Identify a class by its source file, since a checkpoint's own code has no version."""
    return [kind.__module__, kind.__qualname__, file_digest(Path(inspect.getfile(kind)))]
