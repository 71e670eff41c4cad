"""Reading files of weights without running their code, and refusing weights that go unused."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from safetensors.torch import load_file
from torch import Tensor

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.checkpoints import Checkpoint, shards_of
from pytest_vlmcomp.models.tower_digests import tensor_digest
from pytest_vlmcomp.wording import some

_STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "module")
_SAVE_ALONE = "Save the weights alone: torch.save(model.state_dict(), FILE)."
# Weights that play no part in a score: a temperature, a loss, the value head of reinforcement
# learning, and the pooling head of a generative model's SigLIP tower.
_NO_PART_IN_A_SCORE = re.compile(
    r"(^|\.)(logit_scale|logit_bias|temperature)$|^(loss|loss_fn|criterion|v_head)\."
    r"|vision_tower\.(vision_model\.)?head\."
)


class _Inert:
    """Unpickled in place of each class or function that torch does not trust."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_weights(path: Path, known_name: str, ignored: Collection[str]) -> dict[str, Tensor]:
    """Read a trainer's file, and return the model's weights under the model's own names.

    One of those names starts with `known_name`. Whatever precedes it in the file, such as `module.`
    or a LightningModule's attribute, is removed from every name.
    """
    saved, beside = _state_dict(path)
    weights = {f".{name}".replace("._orig_mod", ""): weight for name, weight in saved.items()}
    weights = {name: weights[name] for name in weights if not _matches(name[1:], ignored)}
    marker = f".{known_name}"
    models = sorted({name.partition(marker)[0] for name in weights if marker in name})
    if len(models) > 1:
        names = some([model[1:] or "the top level" for model in models])
        raise UsageError(f"{path} holds several models: {names}. {_SAVE_ALONE}")
    prefix = f"{models[0]}." if models else "."
    outside = [name[1:] for name in weights if not name.startswith(prefix)]
    refuse_unused(str(path), [*outside, *beside], ignored)
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}


def refuse_unused(source: str, names: Iterable[str], ignored: Collection[str]) -> None:
    """Without these weights, the scores would not be those of the model that was saved."""
    unused = sorted(n for n in names if not (_NO_PART_IN_A_SCORE.search(n) or _matches(n, ignored)))
    if not unused:
        return
    fix = "Run the whole model with py:MODULE:FACTORY"
    if any("lora_" in name for name in unused):
        fix = "Save the adapter with PEFT's `save_pretrained`, or merge it first"
    raise UsageError(
        f"{source} has weights that the model would not use: {some(unused, 2)}.\n"
        f"{fix}. If they play no part in a score, list them in a preset's `ignore_weights`."
    )


def refuse_stale_weights(checkpoint: Checkpoint, names: Iterable[str]) -> None:
    """Refuse the files or indexes of these names unless they all hold the same weights.

    Saving into a folder leaves older weights of another format there, and the libraries choose
    by format. Copies that agree are fine: a clone of a Hub repository often has two.
    """
    found = list(filter(None, map(checkpoint.file, names)))
    if len(found) < 2:
        return
    copies: dict[tuple[Any, ...], str] = {}
    for path in found:
        shards = [checkpoint.file(name) for name in sorted(shards_of(path))]
        if all(shards):  # `save_pretrained` deletes old shards, but leaves their index.
            copies.setdefault(tuple(shards), path.name)
    if len(copies) > 1 and len(set(map(_digests, copies))) > 1:
        raise UsageError(
            f"{checkpoint} holds several sets of weights that differ: "
            f"{some(list(copies.values()), 3)}. Keep the one to score, and move the others away."
        )


def require_vocabulary(tokenizer: Any, location: str) -> None:
    """Without its files, transformers builds an empty tokenizer, and all captions then tie."""
    if tokenizer.encode("dog") == tokenizer.encode("cat"):
        raise UsageError(
            f"The tokenizer of {location} has no vocabulary. Copy its tokenizer.json there, "
            "or save it again with `save_pretrained`."
        )


def _digests(shards: Iterable[Path]) -> frozenset[object]:
    """A digest of each weight, without its name, which differs between formats and releases."""
    weights = (weight for shard in shards for weight in _state_dict(shard)[0].values())
    # Only older releases save the position ids, which are int64.
    return frozenset(tensor_digest(weight) for weight in weights if weight.dtype != torch.int64)


def _matches(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _state_dict(path: Path) -> tuple[dict[str, Tensor], list[str]]:
    """The file's state dict, and the keys of any other weights that were saved beside it."""
    saved = load_file(path) if path.suffix == ".safetensors" else unpickled(path)
    beside: list[str] = []
    while isinstance(saved, dict) and (
        keys := [key for key in _STATE_DICT_KEYS if isinstance(saved.get(key), dict)]
    ):
        beside += [str(key) for key in saved if key != keys[0] and _holds_weights(key, saved[key])]
        saved = saved[keys[0]]
    entries = saved.items() if isinstance(saved, dict) else ()
    if weights := {name: value for name, value in entries if isinstance(value, Tensor)}:
        return weights, beside
    raise UsageError(
        f"{path} holds no state dict, alone or under {some(_STATE_DICT_KEYS)}. {_SAVE_ALONE}"
    )


def _holds_weights(key: object, value: object) -> bool:
    """True for another state dict, averaged weights or a quantiser's state."""
    if not isinstance(value, dict):
        return False
    has_matrix = any(isinstance(item, Tensor) and item.ndim > 1 for item in value.values())
    return has_matrix or not {"ema", "modelopt"}.isdisjoint(str(key).lower().split("_"))


def unpickled(path: Path) -> Any:
    stand_ins: list[Any] = []
    with suppress(Exception):  # An older format cannot be listed, and a damaged file fails below.
        untrusted = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins = [(_Inert, name) for name in untrusted]
    try:
        with torch.serialization.safe_globals(stand_ins):
            # Memory-mapped, so that an optimiser's state is never read.
            return torch.load(path, "cpu", weights_only=True, mmap=is_zipfile(path))
    except Exception as error:  # torch's own message advises running the file's code.
        raise UsageError(
            f"{path} is incomplete, or cannot be read without running code from it "
            f"({type(error).__name__}). {_SAVE_ALONE}"
        ) from error
