"""What a benchmark declares, and how its annotations and its images become a subset."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, Literal

from pydantic import create_model

from pytest_vlmcomp.errors import DataUnavailable, UsageError
from pytest_vlmcomp.examples.example import DataRequest, Example, Subset
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.sources import annotations
from pytest_vlmcomp.sources.annotations import AnnotationFile, Caption, ImagePath
from pytest_vlmcomp.sources.archives import ImageFolder
from pytest_vlmcomp.sources.downloads import fetched, has_checksum
from pytest_vlmcomp.sources.parquet import HubCopy

UNPINNED = ", unpinned"
"""Ends the label of a download whose contents its host can change."""

Reader = Callable[["SubsetRequest", object], Subset]
"""Turns a file's contents into examples, or raises ValueError. Their images are located later."""


@dataclass(frozen=True, slots=True)
class Source:
    """One place that a subset can come from."""

    label: str
    is_on_disk: bool
    load: Callable[[], Subset]
    """Downloads what is missing, or raises DataUnavailable."""


@dataclass(frozen=True, slots=True)
class Declaration:
    """Each built-in benchmark's module has one, called BENCHMARK."""

    sizes: Mapping[str, int]
    """The official rows of each subset."""
    sources: Callable[["SubsetRequest"], list[Source]]
    """Best first."""
    files: str = ""
    """What can go in the data folder in place of a download, for people."""
    advice: str = ""
    """Anything else that it takes to get the data."""
    runs_by_default: bool = False
    may_republish: bool = True
    """False if its licence keeps its pictures out of a report that is shared."""
    demos: str = "real"
    """The default demonstrations. `real` shows val2017 photos, so it may give answers away."""
    keeps_repeated_captions: bool = False
    """A false caption that repeats a true one stays, because the official score counts it."""
    may_be_true: Callable[[Picture, str], bool] | None = None
    """Tells whether another image's caption could fit a picture, where code can know that."""

    def how_to_get(self, name: str) -> str:
        usual = (
            f"Run `vlmcomp download {name}` with network access, or pass --vlm-data=DIR with "
            f"{self.files} in DIR/{name}/."
        )
        return f"{self.advice} {usual}".strip() if self.files else self.advice


def plain_reader(
    images: Sequence[str],
    captions: Sequence[str],
    tags: Sequence[str] = (),
    ids: Literal["positions", "keys", "id"] = "positions",
    true_captions: int = 1,
) -> Reader:
    """For entries that need only their fields named. The true captions come first."""
    fields: dict[str, Any] = {"id": (int, ...)} if ids == "id" else {}
    fields |= dict.fromkeys(images, (ImagePath, ...))
    fields |= dict.fromkeys(captions, (Caption, ...))
    fields |= dict.fromkeys(tags, (str | None, None))
    entries_of = annotations.keyed if ids == "keys" else annotations.listed

    def read(asked: SubsetRequest, document: object) -> Subset:
        examples = (
            asked.example(
                key,
                [getattr(entry, name) for name in images],
                [getattr(entry, name) for name in captions],
                tags=tuple(getattr(entry, name) for name in tags if getattr(entry, name)),
                true_captions=true_captions,
            )
            for key, entry in entries_of(create_model("Entry", **fields), document).items()
        )
        return Subset(asked.subset, tuple(examples))

    return read


@dataclass(frozen=True, slots=True)
class SubsetRequest:
    benchmark: str
    subset: str
    rows: int
    """How many the official subset has."""
    request: DataRequest
    failures: dict[ImageFolder, DataUnavailable]
    """Downloads that failed for an earlier subset, which are not tried again."""

    def example(
        self, key: str, images: Iterable[str], captions: Iterable[str], **more: Any
    ) -> Example:
        pictures = tuple(Picture(name, location="") for name in images)
        return Example(self.benchmark, self.subset, key, pictures, tuple(captions), **more)

    def own(self, part: AnnotationFile | ImageFolder) -> Path | None:
        """Its path in the user's data folder, if it is there. A broken link counts."""
        folder = self.request.data_dir
        paths = [folder.absolute() / name for name in part.own] if folder else []
        return next(filter(os.path.lexists, paths), None)

    def from_files(
        self,
        file: AnnotationFile,
        folders: Sequence[ImageFolder],
        read: Reader,
        copies: Sequence[HubCopy] = (),
    ) -> list[Source]:
        """The authors' files, and Hub copies of them. Any of the user's own files go first."""
        own, has_images = self.own(file), any(map(self._is_on_disk, folders))
        checksum = file.sha256 or file.reported_checksum

        def load() -> Subset:
            # Annotations usually come first, so that a fault in them shows before a long download.
            # Pinned ones cannot be faulty, so the images come first: with no network, all subsets
            # then fail with the same message.
            if not own and file.revision and not has_images:
                self._path_of(folders[-1])
            subset = self._read_own(own, read) if own else self._read_download(file, read)
            if own or (checksum and not file.revision):
                is_official = checksum and has_checksum(own or file.cached, checksum)
                subset = replace(subset, is_sample=not is_official)
            return _located(subset, self._finder(folders))

        origin = file.origin if file.revision or checksum else file.origin + UNPINNED
        label = f"{own.name} in the data folder" if own else origin
        files = Source(label, (own or file.cached).is_file() and has_images, load)
        hub = [] if own else [self.from_copy(copy, read) for copy in copies]
        return [files, *hub] if any(map(self.own, folders)) else [*hub, files]

    def from_parquet(self, copy: HubCopy, read: Reader) -> list[Source]:
        """For a benchmark that is published as Parquet files, which the user may have."""
        data = self.request.data_dir
        own = sorted((data / self.benchmark).rglob("test*.parquet")) if data else []
        return [self.from_copy(copy, read, own)]

    def from_copy(self, copy: HubCopy, read: Reader, own: Sequence[Path] = ()) -> Source:
        def load() -> Subset:
            subset, images = copy.read(lambda rows: read(self, rows), own)
            subset = replace(subset, is_sample=bool(own))
            return _located(subset, lambda name: (name, f"{images}{os.sep}{name}"))

        if own:
            return Source("Parquet files in the data folder", True, load)
        label = copy.label + UNPINNED if copy.revision == "main" else copy.label
        return Source(label, (copy.folder / "rows.json").is_file(), load)

    def _read_own(self, path: Path, read: Reader) -> Subset:
        try:
            subset = read(self, annotations.read_document(path))
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot use {path}: {error}.") from error
        if not subset.examples:
            raise UsageError(f"Cannot use {path}: it has no rows to score.")
        return subset

    def _read_download(self, file: AnnotationFile, read: Reader) -> Subset:
        if file.url is None:
            raise DataUnavailable("Its annotations are not on disk, and cannot be downloaded.")
        with fetched(file.url, file.cached, file.sha256) as path:
            try:
                subset = read(self, annotations.read_document(path))
            except (OSError, UsageError) as error:  # A bad download is not the user's mistake.
                raise ValueError(str(error).removeprefix(str(path)).strip(",. ")) from error
            annotations.require_count(len(subset.examples), self.rows)
        return subset

    def _finder(self, folders: Sequence[ImageFolder]) -> Callable[[str], tuple[str, str]]:
        """Looks in the folders on disk, and only then downloads the others, the last one first.

        An image that is in none of them fails its own rows when they are scored.
        """
        present = [folder for folder in folders if self._is_on_disk(folder)]
        absent = [folder for folder in reversed(folders) if folder.url and folder not in present]
        order, path_of = (present + absent) or folders[-1:], cache(self._path_of)

        @cache
        def find(name: str) -> tuple[str, str]:
            # COCO's val2017 holds some photos of val2014, under shorter names.
            for folder, stem in product(order, (name.removeprefix("COCO_val2014_"), name)):
                try:
                    # Strings, because Path objects would take most of the time.
                    file = f"{path_of(folder)}{os.sep}{stem}{folder.suffix}"
                except DataUnavailable as error:
                    lacks = f"{name} is not in {path_of(present[0])}. " if present else ""
                    raise DataUnavailable(f"{lacks}{error}") from error
                if os.path.isfile(file):  # noqa: PTH113
                    break
            return name + folder.suffix, file

        return find

    def _is_on_disk(self, folder: ImageFolder) -> bool:
        return self.own(folder) is not None or folder.path.is_dir()

    def _path_of(self, folder: ImageFolder) -> Path:
        if folder not in self.failures:
            try:
                return self.own(folder) or folder.unpacked()
            except DataUnavailable as error:
                self.failures[folder] = error
        raise self.failures[folder]


def _located(subset: Subset, find: Callable[[str], tuple[str, str]]) -> Subset:
    """`find` turns the name of an image in the annotations into its full name and its path."""
    examples = (
        replace(row, images=tuple(Picture(*find(image.name), image.crop) for image in row.images))
        for row in subset.examples
    )
    return replace(subset, examples=tuple(examples))
