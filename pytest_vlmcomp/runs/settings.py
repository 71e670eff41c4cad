"""What a run was asked to do: its settings, with their defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_vlmcomp.benchmarks.catalogue import Reference
from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.examples.example import ProtocolName
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.scoring.cache import DEFAULT_MEGABYTES
from pytest_vlmcomp.scoring.choosing import is_contrastive, scorers

DEFAULT_BATCH_SIZE = 64
ABLATIONS = ("text-only", "flipped")


@dataclass(frozen=True)
class Recipe:
    """How one benchmark was recorded, without the settings that the user gave."""

    reference: str = ""
    """Set if no eval file named the benchmark."""
    subsets: tuple[str, ...] = ()
    """Empty for all."""
    limits: Mapping[tuple[int, str], int | None] = field(default_factory=dict)
    """By number of shots and subset, as `scorers` is."""
    scorers: Mapping[tuple[int, str], str] = field(default_factory=dict)
    seed: int | None = None
    protocol: ProtocolName | None = None


@dataclass(frozen=True)
class Settings:
    shots: tuple[int, ...] = (0,)
    demos: tuple[str, ...] = ()
    """Empty for each benchmark's own."""
    selection: tuple[str, ...] = ()
    """`benchmark` or `benchmark/subset`. Empty for all."""
    tables: Mapping[str, Reference] = field(default_factory=dict)
    """The tables and retrieval sources among the selection, by the text that named each."""
    data_dir: Path | None = None
    limit: int | None = None
    scorers: tuple[str, ...] = ()
    """Empty for each subset's default."""
    prompts: tuple[Path | None, ...] = (None,)
    """None is the built-in wording."""
    selectors: tuple[ModelSpec | None, ...] = (None,)
    """The models that pick each row's nearest demonstrations. None picks them at random."""
    ablations: tuple[str | None, ...] = (None,)
    draws: int = 1
    protocol: ProtocolName = "standard"
    device: str | None = None
    dtype: str | None = None
    recorded_dtypes: Mapping[str, str] = field(default_factory=dict)
    """By model. They apply where `dtype` is None."""
    batch_size: int = DEFAULT_BATCH_SIZE
    seed: int = 0
    cache_dir: Path | None = None
    """None turns the score cache off."""
    cache_megabytes: int = DEFAULT_MEGABYTES
    blind: bool = False
    shard: tuple[int, int] | None = None
    show: str | None = None
    stop_early: bool = False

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

    def dtype_of(self, spec: ModelSpec) -> str | None:
        return self.dtype or self.recorded_dtypes.get(spec.name)

    def subsets_of(self, benchmark: str) -> tuple[str, ...] | None:
        """The selected subsets: empty for all of them, None if the benchmark is left out."""
        if not self.selection or benchmark in self.selection or "all" in self.selection:
            return ()
        names = [name.partition("/") for name in self.selection]
        subsets = [subset for owner, _, subset in names if owner == benchmark]
        return () if "all" in subsets else tuple(dict.fromkeys(subsets)) or None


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
