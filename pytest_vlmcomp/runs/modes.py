"""Which models run, under which names and with how many shots."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.runs.settings import Settings
from pytest_vlmcomp.scoring.choosing import is_contrastive


def told_apart(specs: Sequence[ModelSpec]) -> tuple[tuple[ModelSpec, ...], dict[str, str]]:
    """Rename models that share a name, such as `llava` and `llava@./ckpt`.

    Also return each model's baseline name, which renaming does not change.
    """
    distinct = [spec for place, spec in enumerate(specs) if spec not in specs[:place]]
    counts = Counter(spec.name for spec in distinct)
    renamed: dict[str, ModelSpec] = {}
    baselines = {}
    for spec in distinct:
        name = spec.name if counts[spec.name] == 1 else re.sub(r"[^\w.-]+", "-", spec.text)
        while name in renamed:
            name += "_"
        renamed[name] = replace(spec, name=name)
        baselines[name] = spec.name
    return tuple(renamed.values()), baselines


def why_left_out(spec: ModelSpec, shots: int) -> str | None:
    if shots and spec.kind == "contrastive":
        return f"{spec.name} is contrastive, so it has no {shots}-shot mode"
    if spec.max_images is not None and shots + 1 > spec.max_images:
        return (
            f"{spec.name} takes at most {spec.max_images} image(s) in a prompt, "
            f"so it has no {shots}-shot mode"
        )
    return None


def check_modes(specs: Sequence[ModelSpec], settings: Settings) -> list[str]:
    """Return a note on each thing that is left out, and refuse a run left with nothing."""
    reasons = [why_left_out(spec, shots) for spec in specs for shots in settings.shots]
    notes = [f"Left out: {reason}." for reason in reasons if reason]
    if len(notes) == len(reasons):
        raise UsageError(f"Nothing is left to run: {reasons[0]}. Add 0 to --shots.")
    generative = [spec.name for spec in specs if spec.kind == "generative"]
    if settings.scorer and is_contrastive(settings.scorer) and generative:
        raise UsageError(
            f"{generative[0]} is generative, so it cannot be scored by {settings.scorer}."
        )
    if settings.scorer and not is_contrastive(settings.scorer) and len(generative) < len(specs):
        notes.append(f"Contrastive models are scored by cosine, not {settings.scorer}.")
    if settings.demos and not any(settings.shots):
        notes.append("--vlm-demos has no effect without --shots.")
    return notes
