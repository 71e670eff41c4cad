"""What every benchmark is made of."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytest_vlmcomp.examples.picture import Picture

ProtocolName = Literal["standard", "paper"]


@dataclass(frozen=True, slots=True)
class Example:
    """I images and C captions, where caption k belongs to image k."""

    benchmark: str
    subset: str
    id: str
    images: tuple[Picture, ...]
    captions: tuple[str, ...]
    group: str | None = None
    """The relation or attribute pair, for macro means and breakdowns."""
    tags: tuple[str, ...] = ()
    counted: bool = True
    """False for a row that the benchmark's authors leave out of its metric."""


@dataclass(frozen=True, slots=True)
class Rules:
    """How a subset's scores become metrics."""

    macro: bool = False
    """Average the groups' accuracies instead of the rows."""
    ties_win: bool = False
    """Only the paper's protocol sets this, for contrastive models on Order."""
    paired_prefix: str = ""
    """With several images, the metrics are this followed by `text`, `image` and `group`."""


@dataclass(frozen=True, slots=True)
class Subset:
    """Examples with the same number of images, scored by the same rules."""

    name: str
    examples: tuple[Example, ...]
    rules: Rules = Rules()
    is_sample: bool = False
    """Not the whole official set."""
    source: str = ""
    """Where the rows came from, for people."""


@dataclass(frozen=True, slots=True)
class Benchmark:
    name: str
    subset_names: tuple[str, ...]
    """Every subset that the benchmark has, asked for or not."""
    subsets: tuple[Subset, ...]
    """Those that were asked for and could be had."""
    unavailable: tuple[tuple[str, str], ...] = ()
    """Those that were asked for and could not, each with a message that says how to get it."""
    default_demos: str = "real"


@dataclass(frozen=True, slots=True)
class DataRequest:
    """What to load, and for whom."""

    data_dir: Path | None = None
    subsets: tuple[str, ...] = ()
    """Empty for all."""
    protocol: ProtocolName = "standard"
    generative: bool = False
    """The paper averages differently and shows fewer captions for generative models."""
    limit: int | None = None
    seed: int = 0
