"""What every benchmark is made of, and the standard protocol's rule for captions."""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from pytest_vlmcomp.examples.measure import Measure, Shape, usual_measures
from pytest_vlmcomp.examples.picture import Picture

ProtocolName = Literal["standard", "paper"]
BLIND_RIGHT, BLIND_WRONG = "blind guess right", "blind guess wrong"
"""Tags that say whether a language model picked a row's true caption without the image."""

# Symbols such as + and < are words here, and so is a mark before a digit: -5 is not 5.
_PUNCTUATION = re.compile(
    r"""[.,;:!?'"`()\-\u2013\u2014\u2018\u2019\u201c\u201d\u2026\u3001\u3002](?!\d)"""
)
_shape = cache(Shape)  # Metrics ask every row for it several times.


@dataclass(frozen=True, slots=True)
class Example:
    """Images and captions. Caption k is true of image k, unless `true_captions` is above 1."""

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
    true_captions: int = 1
    """How many of the first captions are true of the first image."""
    bundles: tuple[str, ...] = ()
    """Keys of the row's bundles, largest first, or "" where it is in none. See `Measure`."""

    @property
    def shape(self) -> Shape:
        return _shape(len(self.images), len(self.captions), self.true_captions)

    def case_in(self, measure: Measure) -> str | None:
        """A key shared by the rows that count as one. None if the measure leaves this row out."""
        if not self.counted or (measure.tag is not None and measure.tag not in self.tags):
            return None
        return self.id if measure.bundle is None else self.bundles[measure.bundle] or None


@dataclass(frozen=True, slots=True)
class Rules:
    """How a subset's scores become metrics."""

    macro: bool = False
    """Average the groups' accuracies instead of the rows."""
    ties_win: bool = False
    """Only the paper's protocol sets this, for contrastive models on Order."""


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
    measures: tuple[Measure, ...] = ()
    """By default the usual ones. Other names start with the subset's name and an underscore."""
    ranks_captions: bool = False
    """Rows have so many captions that a generative model should judge each one, not each pair."""

    def __post_init__(self) -> None:
        if not self.measures:
            shape = self.examples[0].shape if self.examples else Shape(1, 2)
            object.__setattr__(self, "measures", usual_measures(self.name, shape))


@dataclass(frozen=True, slots=True)
class Benchmark:
    name: str
    subset_names: tuple[str, ...]
    """Every subset that the benchmark has, asked for or not."""
    subsets: tuple[Subset, ...]
    """The requested subsets that could be loaded."""
    unavailable: tuple[tuple[str, str], ...] = ()
    """The other requested subsets, each with a message that says how to get it."""
    default_demos: str = "real"
    notes: tuple[str, ...] = ()
    """What every run should say about the data."""


@dataclass(frozen=True, slots=True)
class DataRequest:
    """Which rows to load, and under which protocol."""

    data_dir: Path | None = None
    subsets: tuple[str, ...] = ()
    """Empty for all."""
    protocol: ProtocolName = "standard"
    generative: bool = False
    """The paper averages differently and shows fewer captions for generative models."""
    limit: int | None = None
    seed: int = 0


def words_of(caption: str) -> list[str]:
    return _PUNCTUATION.sub(" ", caption.casefold()).split()


def standardise(example: Example, keep_repeats: bool = False) -> Example:
    """Collapse white space, and drop each false caption that repeats a true one's words."""
    captions = [" ".join(caption.split()) for caption in example.captions]
    owned = example.true_captions + len(example.images) - 1
    true_words = [] if keep_repeats else [words_of(caption) for caption in captions[:owned]]
    kept = (*captions[:owned], *(c for c in captions[owned:] if words_of(c) not in true_words))
    return example if kept == example.captions else replace(example, captions=kept)
