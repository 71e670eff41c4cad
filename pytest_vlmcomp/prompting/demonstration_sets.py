"""Where demonstrations come from: built-in sets, YAML files, tables and benchmarks."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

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
_WITHOUT_DOWNLOAD = "`--vlm-demos drawn` needs no download."

_Caption = Annotated[str, AfterValidator(tidy), AfterValidator(check_caption)]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    image: str
    caption: _Caption
    negative_caption: _Caption
    made_with: Any = None

    @model_validator(mode="after")
    def _captions_differ(self) -> Self:
        if self.caption.casefold().rstrip(".") == self.negative_caption.casefold().rstrip("."):
            raise ValueError("caption and negative_caption are the same")
        return self


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1, "1"] = 1
    name: str | int | None = None
    demonstrations: list[_Entry] = Field(min_length=1, max_length=MAX_DEMONSTRATIONS)
    made_with: Any = None


class _Photo(_Entry):
    sha256: str
    credit: str


class _RealSet(BaseModel):
    base_url: str
    photos: list[_Photo]


class _SyntheticSet(BaseModel):
    base_url: str
    captions: str
    sha256: dict[str, str]


def set_name(ref: str) -> str:
    """Names the mode, as in `5-shot-real`: the built-in set, the file, or demos.yaml's folder."""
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
    if (table := _table(ref)) or ref in BUILT_IN:
        request = DataRequest(data_dir)
        rows = load_table(table, request) if table else load_benchmark(ref, request)
        if rows.unavailable:
            raise DataUnavailable(f"Cannot get the demonstrations. {rows.unavailable[0][1]}")
        return DemonstrationSet(set_name(ref), tuple(_from_rows(rows)), is_table=True)
    if ref == "real":
        demonstrations = _real(data_dir)
    elif ref == "synthetic":
        demonstrations = _synthetic()
    elif ref == "drawn":
        demonstrations = [
            Demonstration(example.images[0], example.captions[0], example.captions[1])
            for example in demonstration_examples()
        ]
    else:
        demonstrations = _from_file(_find_file(ref))
    return DemonstrationSet(set_name(ref), tuple(demonstrations))


def is_on_disk(name: str, data_dir: Path | None) -> bool:
    """Whether a built-in set needs no download."""
    if name == "real":
        photos = read_yaml(_SETS / "real.yaml", _RealSet).photos
        files = [photo.image for photo in photos if not _photo_on_disk(photo.image, data_dir)]
    elif name == "synthetic":
        files = list(read_yaml(_SETS / "synthetic.yaml", _SyntheticSet).sha256)
    else:
        files = []
    return all(_cached(name, file).is_file() for file in files)


def _photo_on_disk(name: str, data_dir: Path | None) -> Path | None:
    # The photos are part of val2017, which anyone who has SugarCrepe has.
    own = [data_dir / folder / name for folder in ("demos", *VAL2017.own)] if data_dir else []
    return next(filter(Path.exists, [*own, _cached("real", name), VAL2017.path / name]), None)


def _download_photo(base_url: str, photo: _Photo) -> Path:
    try:
        return fetch(base_url + photo.image, _cached("real", photo.image), photo.sha256)
    except DataUnavailable as error:
        message = f"Cannot get the `real` demonstrations. {error}"
        by_hand = f"The photos can also go in demos/ under --vlm-data. {_WITHOUT_DOWNLOAD}"
        if not isinstance(error.__cause__, OtherBytes):
            raise DataUnavailable(f"{message} {by_hand}") from error
    # The checksums are of third-party copies, so COCO's own archive overrules them. The host did
    # answer, so a failure here stops the run instead of skipping the benchmark.
    try:
        return VAL2017.unpacked() / photo.image
    except DataUnavailable as error:
        raise UsageError(f"{message} {error} {by_hand}") from error


def _real(data_dir: Path | None) -> list[Demonstration]:
    listing = read_yaml(_SETS / "real.yaml", _RealSet)
    demonstrations = []
    for photo in listing.photos:
        path = _photo_on_disk(photo.image, data_dir) or _download_photo(listing.base_url, photo)
        picture = Picture(photo.image, str(path.absolute()))
        check_readable(picture, "The `real` demonstrations")
        demonstrations.append(Demonstration(picture, photo.caption, photo.negative_caption))
    return demonstrations


def _synthetic() -> list[Demonstration]:
    listing = read_yaml(_SETS / "synthetic.yaml", _SyntheticSet)
    try:
        paths = {
            name: fetch(listing.base_url + name, _cached("synthetic", name), sha256)
            for name, sha256 in listing.sha256.items()
        }
    except DataUnavailable as error:
        raise DataUnavailable(
            f"Cannot get the `synthetic` demonstrations. {error} {_WITHOUT_DOWNLOAD}"
        ) from error
    by_number = json.loads(paths[listing.captions].read_bytes())
    return [
        Demonstration(Picture(name, str(paths[f"images/{name}"])), tidy(true), tidy(false))
        for number in sorted(by_number, key=int)
        for name, (true, false) in by_number[number].items()
    ]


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
    """Each image with its first true and first false caption, however the rows are sorted."""
    for subset in benchmark.subsets:
        for row in sorted(subset.examples, key=lambda row: row.id):
            pairs = reversed(contests(row.shape, "captions"))
            for image, (true, false) in {i: (t, f) for (i, t), (_, f) in pairs}.items():
                yield Demonstration(row.images[image], row.captions[true], row.captions[false])


def _find_file(ref: str) -> Path:
    path = Path(ref).expanduser().absolute()
    if path.is_dir():
        return path / FILE_NAME
    if not path.exists() and ref == Path(ref).stem:
        cause = unknown_name("demonstration set", ref, BUILT_IN_SETS)
        raise UsageError(f"{cause} A path to a YAML file or a table works too.")
    return path


def _from_file(path: Path) -> list[Demonstration]:
    demonstrations = []
    for number, entry in enumerate(read_yaml(path, _File).demonstrations, 1):
        where = f"{path}, demonstration {number}"
        try:
            picture = picture_at(entry.image, path.parent)
        except ValueError as error:
            raise UsageError(f"{where}: image: {error}.") from error
        check_readable(picture, where)
        demonstrations.append(Demonstration(picture, entry.caption, entry.negative_caption))
    return demonstrations


def check_readable(picture: Picture, where: str) -> None:
    """Every prompt holds the demonstrations, so a broken one would fail every item."""
    try:
        picture.open()
    except PictureError as error:
        raise UsageError(f"{where}: {error}.") from error
