"""Where demonstrations come from: built-in sets, YAML files, tables and benchmarks."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN, load_benchmark
from pytest_vlmcomp.benchmarks.shapes import demonstration_examples
from pytest_vlmcomp.errors import DataUnavailable, UsageError, unknown_name
from pytest_vlmcomp.examples.example import Benchmark, DataRequest
from pytest_vlmcomp.examples.measure import contests
from pytest_vlmcomp.examples.picture import Picture, PictureError
from pytest_vlmcomp.files.yaml_files import read_yaml
from pytest_vlmcomp.prompting.prompt import Demonstration
from pytest_vlmcomp.prompting.shots import DemonstrationSet
from pytest_vlmcomp.sources.archives import VAL2017
from pytest_vlmcomp.sources.downloads import OtherBytes, data_home, fetch
from pytest_vlmcomp.tables.cells import MAX_NAME, check_caption, picture_at, safe_name, tidy
from pytest_vlmcomp.tables.formats import is_table
from pytest_vlmcomp.tables.loading import load_table, table_name
from pytest_vlmcomp.tables.reference import HUB_SCHEME, TableRef

BUILT_IN_SETS = ("real", "synthetic", "drawn")
FILE_NAME = "demos.yaml"
MAX_DEMONSTRATIONS = 1_000

_SETS = Path(__file__).with_name("sets")
_SUFFIXES = (".yaml", ".yml")
_WITHOUT_DOWNLOAD = {
    "real": "Put the photos in demos/ under --vlm-data, or use `--vlm-demos drawn`.",
    "synthetic": "`--vlm-demos drawn` needs no download.",
}

_Caption = Annotated[str, AfterValidator(tidy), AfterValidator(check_caption)]


class _Entry(BaseModel, extra="forbid"):
    image: str
    caption: _Caption
    negative_caption: _Caption
    made_with: Any = None

    @model_validator(mode="after")
    def _captions_differ(self) -> Self:
        if self.caption.casefold().rstrip(".") == self.negative_caption.casefold().rstrip("."):
            raise ValueError("caption and negative_caption are the same")
        return self


class _File(BaseModel, extra="forbid"):
    format: Literal[1, "1"] = 1
    name: str | int | None = None
    demonstrations: list[_Entry] = Field(min_length=1, max_length=MAX_DEMONSTRATIONS)
    made_with: Any = None


class _Photo(_Entry):
    sha256: str
    credit: str


class _BuiltIn(BaseModel):
    """`real` lists its photos here. `synthetic` lists the files to download, captions included."""

    base_url: str
    photos: list[_Photo] = []
    captions: str = ""
    sha256: dict[str, str] = {}


def set_name(ref: str) -> str:
    """The set's part of a mode's name, as in `5-shot-real`. A demos.yaml takes its folder's."""
    if ref in BUILT_IN_SETS:
        return ref
    if table := _table(ref):
        ref = table_name(table)
    path = Path(os.path.normpath(Path(ref).absolute()))
    if path.name == FILE_NAME:
        path = path.parent
    name = safe_name(path.stem if path.suffix.lower() in _SUFFIXES else path.name)[:MAX_NAME]
    # A user's real.yaml must not be judged against the built-in set's baseline.
    return f"own-{name}" if name.casefold() in BUILT_IN_SETS else name or "own"


def load_demonstrations(ref: str, data_dir: Path | None) -> DemonstrationSet:
    """Load a built-in set, a YAML file, a folder that holds demos.yaml, a table or a benchmark."""
    name = set_name(ref)
    if (table := _table(ref)) or ref in BUILT_IN:
        request = DataRequest(data_dir)
        rows = load_table(table, request) if table else load_benchmark(ref, request)
        if rows.unavailable:
            raise DataUnavailable(f"Cannot get the demonstrations. {rows.unavailable[0][1]}")
        return DemonstrationSet(name, tuple(_from_rows(rows)), is_table=True)
    if ref == "drawn":
        drawn = [Demonstration(row.images[0], *row.captions) for row in demonstration_examples()]
        return DemonstrationSet(name, tuple(drawn))
    if ref not in BUILT_IN_SETS:
        return DemonstrationSet(name, tuple(_from_file(ref)))
    try:
        return DemonstrationSet(name, tuple(_real(data_dir) if ref == "real" else _synthetic()))
    except DataUnavailable as error:
        message = f"Cannot get the `{ref}` demonstrations. {error} {_WITHOUT_DOWNLOAD[ref]}"
        raise DataUnavailable(message) from error


def is_on_disk(name: str, data_dir: Path | None) -> bool:
    """Whether a built-in set needs no download."""
    if name == "drawn":
        return True
    listing = read_yaml(_SETS / f"{name}.yaml", _BuiltIn)
    has_photos = all(_photo_on_disk(photo.image, data_dir) for photo in listing.photos)
    return has_photos and all(_cached(name, file).is_file() for file in listing.sha256)


def _photo_on_disk(name: str, data_dir: Path | None) -> Path | None:
    # The photos are part of val2017, which anyone who has SugarCrepe has.
    own = [data_dir / folder / name for folder in ("demos", *VAL2017.own)] if data_dir else []
    return next(filter(Path.exists, [*own, _cached("real", name), VAL2017.path / name]), None)


def _download_photo(base_url: str, photo: _Photo) -> Path:
    try:
        return fetch(base_url + photo.image, _cached("real", photo.image), photo.sha256)
    except DataUnavailable as mismatch:
        if not isinstance(mismatch.__cause__, OtherBytes):
            raise
        # The checksums are of third-party copies, so COCO's own archive overrules them. The host
        # did answer, so a failure here stops the run instead of skipping the benchmark.
        try:
            return VAL2017.unpacked() / photo.image
        except DataUnavailable as error:
            raise UsageError(f"{mismatch} {error} {_WITHOUT_DOWNLOAD['real']}") from error


def _real(data_dir: Path | None) -> Iterator[Demonstration]:
    listing = read_yaml(_SETS / "real.yaml", _BuiltIn)
    for photo in listing.photos:
        path = _photo_on_disk(photo.image, data_dir) or _download_photo(listing.base_url, photo)
        picture = Picture(photo.image, str(path.absolute()))
        check_readable(picture, "The `real` demonstrations")
        yield Demonstration(picture, photo.caption, photo.negative_caption)


def _synthetic() -> Iterator[Demonstration]:
    listing = read_yaml(_SETS / "synthetic.yaml", _BuiltIn)
    paths = {
        name: fetch(listing.base_url + name, _cached("synthetic", name), sha256)
        for name, sha256 in listing.sha256.items()
    }
    by_number = json.loads(paths[listing.captions].read_bytes())
    for number in sorted(by_number, key=int):
        for name, (true, false) in by_number[number].items():
            picture = Picture(name, str(paths[f"images/{name}"]))
            yield Demonstration(picture, tidy(true), tidy(false))


def _cached(set_: str, name: str) -> Path:
    return data_home() / "demos" / set_ / name


def _table(ref: str) -> TableRef | None:
    """The table that `ref` names, or None if it names a set or a benchmark."""
    path = Path(ref).expanduser()
    is_set = path.suffix.lower() in _SUFFIXES or (path / FILE_NAME).is_file()
    if path.suffix.lower() == ".json" and path.is_file():
        # JSON is YAML too, so a set may be written in it.
        is_set = b'"demonstrations"' in path.read_bytes()
    if is_set or ref in (*BUILT_IN_SETS, *BUILT_IN):
        return None
    is_hub_id = ref.startswith(HUB_SCHEME)
    return TableRef.of(ref) if is_hub_id or is_table(path.name, path.parent) else None


def _from_rows(benchmark: Benchmark) -> Iterator[Demonstration]:
    """Each image with its first true and first false caption, in the order of the rows' ids."""
    for subset in benchmark.subsets:
        for row in sorted(subset.examples, key=lambda row: row.id):
            pairs = reversed(contests(row.shape, "captions"))
            for image, (true, false) in {i: (t, f) for (i, t), (_, f) in pairs}.items():
                yield Demonstration(row.images[image], row.captions[true], row.captions[false])


def _from_file(ref: str) -> Iterator[Demonstration]:
    path = Path(ref).expanduser().absolute()
    if path.is_dir():
        path /= FILE_NAME
    elif not path.exists() and ref == Path(ref).stem:
        cause = unknown_name("demonstration set", ref, BUILT_IN_SETS)
        raise UsageError(f"{cause} A path to a YAML file or a table works too.")
    for number, entry in enumerate(read_yaml(path, _File).demonstrations, 1):
        where = f"{path}, demonstration {number}"
        try:
            picture = picture_at(entry.image, path.parent)
        except ValueError as error:
            raise UsageError(f"{where}: image: {error}.") from error
        check_readable(picture, where)
        yield Demonstration(picture, entry.caption, entry.negative_caption)


def check_readable(picture: Picture, where: str) -> None:
    """Every prompt holds the demonstrations, so a broken one would fail every item."""
    try:
        picture.open()
    except PictureError as error:
        raise UsageError(f"{where}: {error}.") from error
