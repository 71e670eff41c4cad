"""What a run was asked to do: its settings, and which models run in which modes."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product, starmap
from pathlib import Path

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.examples.example import ProtocolName
from pytest_vlmcomp.models.presets import resolve_specs
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.scoring.cache import DEFAULT_MEGABYTES
from pytest_vlmcomp.scoring.choosing import is_contrastive, scorers

DEFAULT_BATCH_SIZE = 64
ABLATIONS = ("text-only", "flipped")


@dataclass(frozen=True)
class Settings:
    shots: tuple[int, ...] = (0,)
    demos: tuple[str, ...] = ()
    """Empty for each benchmark's own."""
    selection: tuple[str, ...] = ()
    """`benchmark` or `benchmark/subset`. Empty for all."""
    data_dir: Path | None = None
    limit: int | None = None
    scorers: tuple[str, ...] = ()
    """Empty for each subset's default."""
    prompts: tuple[Path | None, ...] = (None,)
    """None is the built-in wording."""
    selectors: tuple[ModelSpec | None, ...] = (None,)
    """From `selector_of`."""
    ablations: tuple[str | None, ...] = (None,)
    draws: int = 1
    protocol: ProtocolName = "standard"
    device: str | None = None
    dtype: str | None = None
    batch_size: int = DEFAULT_BATCH_SIZE
    seed: int = 0
    cache_dir: Path | None = None
    """None turns the score cache off."""
    cache_megabytes: int = DEFAULT_MEGABYTES
    blind: bool = False
    shard: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.protocol not in ("standard", "paper"):
            raise unknown_name("protocol", self.protocol, ("standard", "paper"))
        for scorer in set(self.scorers) - scorers().keys():
            raise unknown_name("scorer", scorer, scorers())
        for ablation in set(self.ablations) - {None, *ABLATIONS}:
            raise unknown_name("ablation", str(ablation), ("none", *ABLATIONS))
        if len({spec and spec.name for spec in self.selectors}) < len(self.selectors):
            raise UsageError("Two models of --vlm-select share a name. Give one a preset.")
        for name, value, least in (
            ("The number of shots", min(self.shots), 0),
            ("The number of draws", self.draws, 1),
            ("The limit", self.limit, 1),
            ("The batch size", self.batch_size, 1),
            ("The cache size", self.cache_megabytes, 1),
        ):
            if value is not None and value < least:
                raise UsageError(f"{name} must be at least {least}, not {value}.")
        if self.shard and not 1 <= self.shard[0] <= self.shard[1]:
            raise UsageError("A shard is I/N with I from 1 to N, such as 2/4.")
        if self.data_dir is not None and not self.data_dir.is_dir():
            raise UsageError(f"The data folder {self.data_dir} does not exist.")

    def subsets_of(self, benchmark: str) -> tuple[str, ...] | None:
        """The selected subsets: empty for all of them, None if the benchmark is left out."""
        if not self.selection or benchmark in self.selection or "all" in self.selection:
            return ()
        names = [name.partition("/") for name in self.selection]
        subsets = [subset for owner, _, subset in names if owner == benchmark]
        return () if "all" in subsets else tuple(dict.fromkeys(subsets)) or None


def selector_of(
    text: str, resolve: Callable[[str], Sequence[ModelSpec]] | None = None
) -> ModelSpec | None:
    """None for `random`, and the model of `nearest:SPEC`. By default, presets are the built-in."""
    if text == "random":
        return None
    how, _, model = text.partition(":")
    if how != "nearest" or not model:
        raise UsageError(
            f"Demonstrations are selected by random or nearest:MODEL, such as nearest:siglip, "
            f"not by {text!r}."
        )
    spec, *others = (
        resolve(model)
        if resolve
        else resolve_specs([model], (), base_url=None, trust_remote_code=False)
    )
    if others or spec.kind != "contrastive":
        raise UsageError(f"{text} needs one contrastive model, such as nearest:siglip.")
    return spec


def told_apart(specs: Sequence[ModelSpec]) -> tuple[tuple[ModelSpec, ...], dict[str, str]]:
    """Rename models that share a name, such as `llava` and `llava@./ckpt`.

    Also return each model's baseline name, which renaming does not change.
    """
    distinct = [spec for place, spec in enumerate(specs) if spec not in specs[:place]]
    counts = Counter(spec.name for spec in distinct)
    renamed: dict[str, ModelSpec] = {}
    baselines = {}
    for spec in distinct:
        own = spec.name if counts[spec.name] == 1 else re.sub(r"[^\w.-]+", "-", spec.text)
        name = spec.short_name or own
        while name in renamed:
            name += "_"
        renamed[name] = replace(spec, name=name)
        baselines[name] = spec.name
    return tuple(renamed.values()), baselines


def scorers_for(spec: ModelSpec, settings: Settings) -> list[str]:
    """Those that were named and suit the model."""
    return [s for s in settings.scorers if is_contrastive(s) == (spec.kind == "contrastive")]


def why_left_out(spec: ModelSpec, shots: int, ablation: str | None) -> str | None:
    if shots and spec.kind == "contrastive":
        return f"{spec.name} is contrastive, so it has no {shots}-shot mode"
    if spec.max_images is not None and shots + 1 > spec.max_images and ablation != "text-only":
        return (
            f"{spec.name} takes at most {spec.max_images} image(s) in a prompt, "
            f"so it has no {shots}-shot mode"
        )
    return None


def check_modes(specs: Sequence[ModelSpec], settings: Settings) -> list[str]:
    """Return a note on each thing that is left out, and refuse a run left with nothing."""
    reasons = list(starmap(why_left_out, product(specs, settings.shots, settings.ablations)))
    notes = [f"Left out: {reason}." for reason in reasons if reason]
    if len(notes) == len(reasons):
        raise UsageError(f"Nothing is left to run: {reasons[0]}. Add 0 to --shots.")
    named = " or ".join(settings.scorers)
    for spec in specs:
        if named and not scorers_for(spec, settings):
            if spec.kind == "generative":
                raise UsageError(f"{spec.name} is generative, so it cannot be scored by {named}.")
            notes.append(f"Contrastive models are scored by cosine, not {named}.")
        if any(settings.prompts) and spec.kind == "contrastive":
            notes.append("--vlm-prompt has no effect on contrastive models.")
    for option, is_given in (
        ("demos", settings.demos),
        ("draws", settings.draws > 1),
        ("select", any(settings.selectors)),
        ("ablate", any(settings.ablations)),
    ):
        if is_given and not any(settings.shots):
            notes.append(f"--vlm-{option} has no effect without --shots.")
    return list(dict.fromkeys(notes))
