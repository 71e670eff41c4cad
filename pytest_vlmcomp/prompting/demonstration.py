"""Worked examples that go before the question."""

from dataclasses import dataclass

from pytest_vlmcomp.examples.picture import Picture


@dataclass(frozen=True, slots=True)
class Demonstration:
    image: Picture
    caption: str
    negative_caption: str


@dataclass(frozen=True, slots=True)
class DemonstrationSet:
    name: str
    """Names the mode, as in `5-shot-real`."""
    demonstrations: tuple[Demonstration, ...]
