"""What a benchmark declares, and how its annotations and its images become a subset."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.examples.example import DataRequest, Example, Subset
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.sources.annotations import AnnotationFile, Entries, Parse, read_own
from pytest_vlmcomp.sources.archives import ImageFolder
from pytest_vlmcomp.sources.hub import HubCopy, hub_source
from pytest_vlmcomp.sources.routes import Route, Source

T = TypeVar("T")
Find = Callable[..., Picture]
"""The picture in a file of that name, or of one of the further names."""
Build = Callable[["SubsetRequest", Entries[T], Find], Subset]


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
    keeps_twins: bool = False
    """A false caption that repeats a true one stays, because the official score counts it."""
    needs_every_image: bool = True
    """A missing image makes its subset unavailable. Otherwise it fails only its own rows."""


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
        self, key: str, images: Sequence[Picture], captions: Sequence[str], **more: Any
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
        folders: Sequence[ImageFolder],
        parse: Parse[T],
        build: Build[T],
        advice: str,
        copies: Sequence[HubCopy] = (),
    ) -> Route:
        """The user's file is never swapped for a copy, and the user's images go before one."""
        files = (self.from_files(file, folders, parse, build),)
        hub = [] if self.own(file) else [self.from_copy(copy, parse, build) for copy in copies]
        return Route((*files, *hub) if any(map(self.own, folders)) else (*hub, *files), advice)

    def from_copy(self, copy: HubCopy, parse: Parse[T], build: Build[T]) -> Source:
        return hub_source(
            copy, parse, lambda entries, at: build(self, entries, lambda name: _picture(at, name))
        )

    def from_files(
        self, file: AnnotationFile, folders: Sequence[ImageFolder], parse: Parse[T], build: Build[T]
    ) -> Source:
        own = self.own(file)

        def has_images() -> bool:
            return any(map(self._is_on_disk, folders))

        def read() -> Subset:
            # A fault in the annotations shows before a long download. Pinned ones have none, and
            # come second, so that with no network all subsets fail once, with one message.
            if not own and file.revision and not has_images():
                self._get(folders[-1])
            entries = read_own(own, parse) if own else file.downloaded(parse, self.rows)
            subset = self._built(build, entries, folders)
            return replace(subset, is_sample=own is not None and not file.is_official(own))

        label = f"{own.name} in the data folder" if own else file.origin
        return Source(label, lambda: (own or file.cached).is_file() and has_images(), read)

    def _built(
        self, build: Build[T], entries: Entries[T], folders: Sequence[ImageFolder]
    ) -> Subset:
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
                places.append((self._get(folder), folder.suffix))
                return find(name, *others)
            missing.add(name + places[0][1])
            return Picture(name, name)

        subset = build(self, entries, find)
        if missing:
            raise DataUnavailable(
                f"{self.benchmark}/{self.subset} lacks {len(missing):,} of its images, such as "
                f"{min(missing)!r:.120}, in {' and '.join(str(at) for at, _ in places)}."
            )
        return subset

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
