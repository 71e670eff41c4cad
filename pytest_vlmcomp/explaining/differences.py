"""What differs between two models before either is run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytest_vlmcomp.explaining.layers import Layer, missing_blocks, stacks_in
from pytest_vlmcomp.explaining.suspects import Family, Suspect, dropped_block
from pytest_vlmcomp.explaining.trials import Model
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.wording import counted, some

_FACTS = ("backend", "dtype", "quantize", "load_options")
_BOOKKEEPING = ("_name_or_path", "transformers_version", "use_cache")
_IMAGE_SETTINGS = {
    "normalisation": ("do_normalize", "image_mean", "image_std"),
    "rescaling": ("do_rescale", "rescale_factor"),
    "crop": ("do_center_crop", "crop_size"),
    "resolution": ("do_resize", "size", "max_image_size", "do_image_splitting"),
    "resampling": ("resample",),
}


def differences(base: Model, candidate: Model, layers: Sequence[Layer]) -> Iterator[str]:
    old, new = _settings(base), _settings(candidate)
    if type(base.network) is not type(candidate.network):
        old, new = {"model": old["model"]}, {"model": new["model"]}
    for group in old:
        changed = [
            f"{key} {old[group].get(key, 'unset')!s:.60} -> {new[group].get(key, 'unset')!s:.60}"
            for key in old[group] | new[group]
            if old[group].get(key) != new[group].get(key)
        ]
        if changed:
            yield f"{group}: {some(changed, 4)}"
    for tower in dict.fromkeys(layer.tower for layer in layers):
        own = [layer for layer in layers if layer.tower == tower]
        most = max(own, key=lambda layer: layer.distance)
        name, count = most.name.removeprefix(f"{tower}."), counted(len(own), "layer")
        yield f"{tower}: {count} changed, most of all {name} (by {most.distance:.1%})"


def own_suspects(base: Model, candidate: Model) -> Iterator[Family]:
    """The candidate's own settings and missing blocks, to be replayed on the base."""
    stacks = dict(stacks_in(candidate.network))
    for name, stack in stacks_in(base.network):
        for index in missing_blocks(stack, stacks.get(name, stack)):
            yield [dropped_block(name, stack, index)]
    old, new = base.processor, candidate.processor
    if not hasattr(old, "tokenizer"):
        return
    groups = [(n, old.image_processor, new.image_processor, k) for n, k in _IMAGE_SETTINGS.items()]
    for name, own, other, keys in [*groups, ("template", old, new, ("chat_template",))]:
        if changed := [key for key in keys if getattr(own, key, None) != getattr(other, key, None)]:
            swaps = [(own, key, getattr(other, key, None)) for key in changed]
            fix = f"Give the processor the base's {' and '.join(changed)}"
            yield [Suspect(name, fix, swaps=swaps, cacheable=False)]
    fits = len(new.tokenizer) <= len(old.tokenizer)
    if fits and _settings(base)["tokenizer"] != _settings(candidate)["tokenizer"]:
        swaps = [(old, "tokenizer", new.tokenizer)]
        yield [Suspect("tokenizer", "Use the base's tokenizer", swaps=swaps, cacheable=False)]


def _settings(model: Model) -> dict[str, dict[str, Any]]:
    groups: dict[str, dict[str, Any]] = {
        "model": {name: model.facts[name] for name in _FACTS if name in model.facts}
    }
    if hasattr(model.processor, "tokenizer"):
        tokenizer, template = model.processor.tokenizer, model.processor.chat_template
        ids = tokenizer("A red Cube, left of 2 blue balls.")["input_ids"]
        groups["config"] = dict(_flattened(model.network.config.to_dict()))
        groups["preprocessing"] = model.processor.image_processor.to_dict()
        groups["tokenizer"] = {"size": len(tokenizer), "pad": tokenizer.pad_token_id, "sample": ids}
        groups["template"] = {"digest": digest_of(template)[:8]}
    elif model.processor is not None:
        steps = getattr(model.processor[0], "transforms", ())
        modules = [step for step in steps if hasattr(step, "forward")]
        groups["preprocessing"] = {type(step).__name__: repr(step) for step in modules}
    return groups


def _flattened(config: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{path}{key}.")
        elif key not in _BOOKKEEPING:
            yield f"{path}{key}", value
