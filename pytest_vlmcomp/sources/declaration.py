"""What a benchmark declares, and how its annotations and its images become a subset."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pydantic import create_model

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.examples.example import DataRequest, Example, Subset
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.sources import annotations
from pytest_vlmcomp.sources.annotations import AnnotationFile, Caption, Entries, ImagePath, Parse
from pytest_vlmcomp.sources.archives import ImageFolder
from pytest_vlmcomp.sources.downloads import has_checksum
from pytest_vlmcomp.sources.parquet import HubCopy

UNPINNED = ", unpinned"
"""Ends the label of a download whose contents its host can change."""

T = TypeVar("T")
Find = Callable[..., Picture]
"""Gives the picture with a file name. Further arguments are other names that its file may have."""
_Folders = Sequence[ImageFolder]


@dataclass(frozen=True, slots=True)
class Source:
    """One place that a subset can come from."""

    label: str
    is_on_disk: Callable[[], bool]
    read: Callable[[], Subset]
    """Downloads what is missing, or raises DataUnavailable."""


@dataclass(frozen=True, slots=True)
class Route:
    """The places that a subset can come from."""

    sources: tuple[Source, ...]
    """Best first."""
    advice: str = ""
    """How to get the data by hand."""

    @staticmethod
    def built_in(read: Callable[[], Subset]) -> "Route":
        return Route((Source("built in", lambda: True, read),))

    def on_disk(self) -> Source | None:
        return next((source for source in self.sources if source.is_on_disk()), None)

    def read(self) -> Subset:
        failures: dict[str, None] = {}
        # Sources on disk go first. Otherwise every run would retry a download that had failed.
        for source in sorted(self.sources, key=lambda source: not source.is_on_disk()):
            try:
                return replace(source.read(), source=source.label)
            except DataUnavailable as error:
                failures[str(error)] = None
        raise DataUnavailable(" ".join([*failures, self.advice]))


@dataclass(frozen=True, slots=True)
class Declaration:
    """Each built-in benchmark's module has one, called BENCHMARK."""

    sizes: Mapping[str, int]
    """The official rows of each subset."""
    route: Callable[["SubsetRequest"], Route]
    runs_by_default: bool = False
    may_republish: bool = True
    """False if its licence keeps its pictures out of a report that is shared."""
    demos: str = "real"
    """The default demonstrations. `real` shows val2017 photos, so it may give answers away."""
    keeps_repeated_captions: bool = False
    """A false caption that repeats a true one stays, because the official score counts it."""
    may_be_true: Callable[[Picture, str], bool] | None = None
    """Tells whether another image's caption could fit a picture, where code can know that."""


@dataclass(frozen=True)
class Layout(Generic[T]):
    """How a file's contents become entries, and those a subset."""

    parse: Parse[T]
    build: Callable[["SubsetRequest", Entries[T], Find], Subset]

    @staticmethod
    def of(
        images: Sequence[str],
        captions: Sequence[str],
        tags: Sequence[str] = (),
        ids: Literal["positions", "keys", "id"] = "positions",
        true_captions: int = 1,
    ) -> "Layout[tuple[str, ...]]":
        """For entries that need only their fields named. The true captions come first."""
        fields: dict[str, Any] = {"id": (int, ...)} if ids == "id" else {}
        fields |= dict.fromkeys(images, (ImagePath, ...)) | dict.fromkeys(captions, (Caption, ...))
        fields |= dict.fromkeys(tags, (str | None, None))
        model = create_model("Entry", **fields)
        read = (annotations.keyed if ids == "keys" else annotations.listed)(model)
        cells = attrgetter(*images, *captions, *tags)
        start, end = len(images), len(images) + len(captions)

        def build(asked: SubsetRequest, entries: Entries[tuple[str, ...]], find: Find) -> Subset:
            make = partial(asked.example, true_captions=true_captions)
            examples = (
                make(key, map(find, e[:start]), e[start:end], tags=tuple(filter(None, e[end:])))
                for key, e in entries
            )
            return Subset(asked.subset, tuple(examples))

        return Layout(lambda value: [(key, cells(entry)) for key, entry in read(value)], build)


@dataclass(frozen=True, slots=True)
class SubsetRequest:
    benchmark: str
    subset: str
    declared: Declaration
    request: DataRequest
    failures: dict[str, DataUnavailable] = field(default_factory=dict)
    """Failed downloads by image folder, so that the next subset does not try them again."""

    @property
    def rows(self) -> int:
        return self.declared.sizes[self.subset]

    def example(
        self, key: str, images: Iterable[Picture], captions: Iterable[str], **more: Any
    ) -> Example:
        return Example(self.benchmark, self.subset, key, tuple(images), tuple(captions), **more)

    def own(self, part: AnnotationFile | ImageFolder) -> Path | None:
        """Its path in the user's data folder, if it is there. A broken link counts."""
        folder = self.request.data_dir
        paths = [folder.absolute() / name for name in part.own] if folder else []
        return next(filter(os.path.lexists, paths), None)

    def route(
        self,
        file: AnnotationFile,
        folders: _Folders,
        layout: Layout[T],
        advice: str,
        copies: Sequence[HubCopy] = (),
    ) -> Route:
        """Hub copies are not tried if the user has the file, and go last if only the images."""
        files = [self.from_files(file, folders, layout)]
        hub = [] if self.own(file) else [self.from_copy(copy, layout) for copy in copies]
        return Route((*files, *hub) if any(map(self.own, folders)) else (*hub, *files), advice)

    def parquet_route(self, copy: HubCopy, layout: Layout[T], advice: str) -> Route:
        """For a benchmark that is published as Parquet files, which the user may have."""
        data = self.request.data_dir
        shards = sorted((data / self.benchmark).rglob("test*.parquet")) if data else []
        if not shards:
            return Route((self.from_copy(copy, layout),), advice)

        def read() -> Subset:
            return replace(self._from_parquet(copy, layout, shards), is_sample=True)

        return Route((Source("Parquet files in the data folder", lambda: True, read),), advice)

    def from_copy(self, copy: HubCopy, layout: Layout[T]) -> Source:
        label = copy.label + UNPINNED if copy.revision == "main" else copy.label
        is_on_disk = (copy.folder / "rows.json").is_file
        return Source(label, is_on_disk, lambda: self._from_parquet(copy, layout))

    def from_files(self, file: AnnotationFile, folders: _Folders, layout: Layout[T]) -> Source:
        own, has_images = self.own(file), any(map(self._is_on_disk, folders))

        def read() -> Subset:
            # Annotations are read first, so that a fault in them shows before a long download.
            # Pinned ones have no faults. Their images go first, so that with no network all
            # subsets fail with one message.
            if not own and file.revision and not has_images:
                self._get(folders[-1])
            entries = file.read(own, layout.parse, self.rows)
            subset = layout.build(self, entries, self._finder(folders))
            if own is None and (file.revision or not file.checksum):
                return subset
            is_official = file.checksum and has_checksum(own or file.cached, file.checksum)
            return replace(subset, is_sample=not is_official)

        origin = file.origin if file.revision or file.checksum else file.origin + UNPINNED
        label = f"{own.name} in the data folder" if own else origin
        return Source(label, lambda: (own or file.cached).is_file() and has_images, read)

    def _from_parquet(self, copy: HubCopy, layout: Layout[T], own: Sequence[Path] = ()) -> Subset:
        entries, images = copy.read(layout.parse, own)
        return layout.build(self, entries, lambda name: Picture(name, f"{images}{os.sep}{name}"))

    def _finder(self, folders: _Folders) -> Find:
        """Looks in the folders on disk, and only then downloads the others, the last one first.

        An image that is in none of them fails its own rows when they are scored.
        """
        present = [folder for folder in folders if self._is_on_disk(folder)]
        absent = [f for f in reversed(folders) if f.download and f not in present]
        order, path_of = (present + absent) or folders[-1:], cache(self._get)

        def find(name: str, *others: str) -> Picture:
            for folder, stem in product(order, (name, *others)):
                try:
                    # Strings, because Path objects would take most of the time.
                    file = f"{path_of(folder)}{os.sep}{stem}{folder.suffix}"
                except DataUnavailable as error:
                    lacks = f"{name} is not in {path_of(present[0])}. " if present else ""
                    raise DataUnavailable(f"{lacks}{error}") from error
                if os.path.isfile(file):  # noqa: PTH113
                    break
            return Picture(name + folder.suffix, file)

        return find

    def _is_on_disk(self, folder: ImageFolder) -> bool:
        return self.own(folder) is not None or folder.path.is_dir()

    def _get(self, folder: ImageFolder) -> Path:
        if folder.cached not in self.failures:
            try:
                return self.own(folder) or folder.unpacked()
            except DataUnavailable as error:
                self.failures[folder.cached] = error
        raise self.failures[folder.cached]


def advice(name: str, files: str) -> str:
    return (
        f"Run `vlmcomp download {name}` with network access, or pass --vlm-data=DIR with {files} "
        f"in DIR/{name.partition('/')[0]}/."
    )
