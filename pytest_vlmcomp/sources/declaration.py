"""What a benchmark declares, and how its annotations and its images become a subset."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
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
from pytest_vlmcomp.sources.hub import HubCopy, read_copy, read_shards

UNPINNED = ", unpinned"
"""Ends the label of a download whose contents its host can change."""

T = TypeVar("T")
Find = Callable[..., Picture]
"""The picture in a file of that name, or of one of the further names."""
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
        # What is on disk goes first, or every run would retry a source that was passed over.
        for source in sorted(self.sources, key=lambda source: not source.is_on_disk()):
            try:
                return replace(source.read(), source=source.label)
            except DataUnavailable as error:
                failures[str(error)] = None
        raise DataUnavailable(" ".join([*failures, self.advice]))


@dataclass(frozen=True, slots=True)
class Declaration:
    """A module of `benchmarks/` has one, called BENCHMARK."""

    sizes: Mapping[str, int]
    """The official rows of each subset."""
    route: Callable[["SubsetRequest"], Route]
    runs_by_default: bool = False
    may_republish: bool = True
    """False if its licence keeps its pictures out of a report that is shared."""
    demos: str = "real"
    """The default demonstrations. `real` shows val2017 photos, so it may give answers away."""
    keeps_twins: bool = False
    """A false caption that repeats a true one stays, because the official score counts it."""
    needs_every_image: bool = True
    """A missing image makes its subset unavailable. Otherwise it fails only its own rows."""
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
    """By image folder. Subsets share them, and one failed download of a gigabyte is enough."""

    @property
    def rows(self) -> int:
        return self.declared.sizes[self.subset]

    def example(
        self, key: str, images: Iterable[Picture], captions: Iterable[str], **more: Any
    ) -> Example:
        return Example(self.benchmark, self.subset, key, tuple(images), tuple(captions), **more)

    def own(self, part: AnnotationFile | ImageFolder) -> Path | None:
        """Where the user has it, if only as a broken link."""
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
        """The user's file is never swapped for a copy, and the user's images go before one."""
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
            subset = self._unpacked(layout, *read_shards(shards, copy, layout.parse))
            return replace(subset, is_sample=True)

        return Route((Source("Parquet files in the data folder", lambda: True, read),), advice)

    def from_copy(self, copy: HubCopy, layout: Layout[T]) -> Source:
        return Source(
            copy.label + UNPINNED * (copy.revision == "main"),
            (copy.folder / "rows.json").is_file,
            lambda: self._unpacked(layout, *read_copy(copy, layout.parse)),
        )

    def from_files(self, file: AnnotationFile, folders: _Folders, layout: Layout[T]) -> Source:
        own, has_images = self.own(file), any(map(self._is_on_disk, folders))

        def read() -> Subset:
            # A fault in the annotations shows before a long download. Pinned ones have none, and
            # come second, so that with no network all subsets fail once, with one message.
            if not own and file.revision and not has_images:
                self._get(folders[-1])
            entries = file.read(own, layout.parse, self.rows)
            subset = self._built(layout, entries, folders)
            if own is None and (file.revision or not file.digest):
                return subset
            return replace(subset, is_sample=not file.is_official(own or file.cached))

        origin = file.origin if file.revision or file.digest else file.origin + UNPINNED
        label = f"{own.name} in the data folder" if own else origin
        return Source(label, lambda: (own or file.cached).is_file() and has_images, read)

    def _built(self, layout: Layout[T], entries: Entries[T], folders: _Folders) -> Subset:
        """Only for what the folders on disk lack is another downloaded, the last one first."""
        places = [(self._get(f), f.suffix) for f in folders if self._is_on_disk(f)]
        absent = [folder for folder in folders if folder.download and not self._is_on_disk(folder)]
        missing: set[str] = set()

        def find(name: str, *others: str) -> Picture:
            for at, suffix in places:
                if not self.declared.needs_every_image:
                    return _picture(at, name + suffix)
                for file in (at / (one + suffix) for one in (name, *others)):
                    if os.path.isfile(file):  # noqa: PTH113 (Path raises for a very long name.)
                        return Picture(name + suffix, str(file))
            if absent or not places:
                folder = absent.pop() if absent else folders[-1]
                with suppress(DataUnavailable) if places else nullcontext():
                    places.append((self._get(folder), folder.suffix))
                return find(name, *others)
            missing.add(name + places[0][1])
            return Picture(name, name)

        subset = layout.build(self, entries, find)
        if missing:
            where = " and ".join(str(at) for at, _ in places)
            failed = [f" {self.failures[f.cached]}" for f in folders if f.cached in self.failures]
            raise DataUnavailable(
                f"{self.benchmark}/{self.subset} lacks {len(missing):,} of its images, such as "
                f"{min(missing)!r:.120}, in {where}.{''.join(failed)}"
            )
        return subset

    def _unpacked(self, layout: Layout[T], entries: Entries[T], images: Path) -> Subset:
        return layout.build(self, entries, partial(_picture, images))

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


def _picture(folder: Path, file: str) -> Picture:
    # Joining strings is several times faster than joining Paths, and this runs for every row.
    return Picture(file.rpartition("/")[2], f"{folder}{os.sep}{file}")
