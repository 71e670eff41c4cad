"""The places that a subset can come from, and choosing among them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.examples.example import Subset


@dataclass(frozen=True, slots=True)
class Source:
    label: str
    is_on_disk: Callable[[], bool]
    read: Callable[[], Subset]
    """Downloads what is missing, or raises DataUnavailable."""


@dataclass(frozen=True, slots=True)
class Route:
    sources: tuple[Source, ...]
    """Best first."""
    advice: str = ""
    """How to get the data by hand."""

    def on_disk(self) -> Source | None:
        return next((source for source in self.sources if source.is_on_disk()), None)

    def read(self) -> Subset:
        failures: dict[str, None] = {}
        # What is on disk goes first, or every run would retry a source that was passed over.
        for source in sorted(self.sources, key=lambda source: not source.is_on_disk()):
            try:
                return replace(source.read(), source=source.label)
            except DataUnavailable as error:
                failures[str(error)] = None
        raise DataUnavailable(" ".join([*failures, self.advice]))
