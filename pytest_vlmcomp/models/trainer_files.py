"""The weights in a file that a trainer saved, read without running any code from it."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from safetensors.torch import load_file
from torch import Tensor

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.wording import some

_WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "module")
_FIX = "Save the weights alone: torch.save(model.state_dict(), FILE)."


class _Inert:
    """Unpickled in place of each class or function that torch does not trust."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_weights(path: Path, landmark: str, *, unpickle: bool = False) -> dict[str, Tensor]:
    """Under the model's own names, one of which starts with `landmark`.

    Whatever precedes it there, such as `module.` or a LightningModule's attribute, is removed.
    """
    saved = load_file(path) if path.suffix == ".safetensors" else _unpickled(path, unpickle)
    while isinstance(saved, dict) and (
        inner := [saved[key] for key in _WRAPPERS if isinstance(saved.get(key), dict)]
    ):
        if others := [str(key) for key in saved if "ema" in str(key).lower().split("_")]:
            warnings.warn(f"{path} also has {some(others)}, which is not used.", stacklevel=1)
        saved = inner[0]
    entries = saved.items() if isinstance(saved, dict) else ()
    weights = {f".{k}".replace("._orig_mod", ""): v for k, v in entries if isinstance(v, Tensor)}
    if not weights:
        raise UsageError(f"{path} holds no state dict, alone or under {some(_WRAPPERS)}. {_FIX}")
    owners = sorted({key.partition(f".{landmark}")[0] for key in weights if f".{landmark}" in key})
    if len(owners) > 1:
        names = some([owner[1:] or "the top level" for owner in owners])
        raise UsageError(f"{path} holds several models: {names}. {_FIX}")
    prefix = f"{owners[0]}." if owners else "."
    if others := [key[1:] for key in weights if not key.startswith(prefix)]:
        message = f"{path} has weights outside the model, which are not used: {some(others, 3)}."
        warnings.warn(message, stacklevel=1)
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}


def _unpickled(path: Path, unpickle: bool) -> Any:
    stand_ins: list[Any] = []
    with suppress(Exception):  # An older format cannot be listed, and a damaged file fails below.
        untrusted = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins = [(_Inert, name) for name in untrusted]
    try:
        with torch.serialization.safe_globals(stand_ins):
            # Mapped, so that an optimiser's state is never read.
            return torch.load(path, "cpu", weights_only=not unpickle, mmap=is_zipfile(path))
    except Exception as error:  # torch's own message advises running the file's code.
        raise UsageError(
            f"{path} is incomplete, or cannot be read without running code from it "
            f"({type(error).__name__}). {_FIX}"
        ) from error
