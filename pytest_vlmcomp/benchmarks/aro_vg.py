"""ARO's VG-Relation and VG-Attribution: a box of a Visual Genome photo, and two captions."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, AliasPath, BaseModel, Field, FiniteFloat, TypeAdapter

from pytest_vlmcomp.benchmarks.aro_relations import UNCOUNTED_RELATIONS
from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.examples.example import DataRequest, Example, Rules, Subset
from pytest_vlmcomp.sources.annotations import (
    AnnotationFile,
    Caption,
    ImagePath,
    parse_json,
    picture_in,
    user_path,
    validate,
)
from pytest_vlmcomp.sources.archives import ImageFolder
from pytest_vlmcomp.sources.downloads import data_home, from_url
from pytest_vlmcomp.sources.hub import HubCopy, hub_source
from pytest_vlmcomp.sources.routes import Route, Source

SIZES = {"vg_relation": 23_937, "vg_attribution": 28_748}
IMAGE_COUNTS = {"vg_relation": 5316, "vg_attribution": 4517}
FEWEST_ROWS_PER_ATTRIBUTE_PAIR = 25
IMAGES_DRIVE_ID = "1qaPlrwhGNMrR3a11iopZUT_GPP_LrgP9"

_FILTERS = {
    "vg_relation": "ARO leaves out all of their relations",
    "vg_attribution": f"ARO needs {FEWEST_ROWS_PER_ATTRIBUTE_PAIR} rows of one attribute pair",
}


@dataclass(frozen=True, slots=True)
class Origin:
    file: str
    drive_id: str
    hub_copies: tuple[tuple[str, str], ...]
    """Repository and revision, best first."""


ORIGINS = {
    "vg_relation": Origin(
        "visual_genome_relation.json",
        "1kX2iCHEv0CADL8dSO1nMdW-V0NqIAiP3",
        (
            ("mteb/ARO-Visual-Relation", "53c1115ab5871ab33b09d5bb8856236d46bdaf2d"),
            ("gowitheflow/ARO-Visual-Relation", "3867ad4f46a1ac2e63be034d1fc77dd8c2ef7209"),
        ),
    ),
    "vg_attribution": Origin(
        "visual_genome_attribution.json",
        "13tWvOrNOLHxl3Rm9cR3geAdHx2qR3-Tw",
        (
            ("mteb/ARO-Visual-Attribution", "25fe9b460426ff67cdb0608a737c94f8f49a901e"),
            ("gowitheflow/ARO-Visual-Attribution", "18f7e01358d91df599d723f00e16a18640e19398"),
        ),
    ),
}


def _box_field(letter: str) -> object:
    return Field(validation_alias=AliasChoices(f"bbox_{letter}", AliasPath("bbox", letter)))


class _Row(BaseModel):
    """A row of the authors' files, or of a Hub copy."""

    image: ImagePath = Field(validation_alias=AliasChoices("image", "image_path"))
    true_caption: Caption
    false_caption: Caption
    x: Annotated[FiniteFloat, _box_field("x")]
    y: Annotated[FiniteFloat, _box_field("y")]
    w: Annotated[FiniteFloat, _box_field("w")]
    h: Annotated[FiniteFloat, _box_field("h")]
    relation_name: str | None = None
    attributes: tuple[str, str] | None = None

    def group(self, subset: str) -> str:
        if subset == "vg_relation":
            return self.relation_name or ""
        return "_".join(self.attributes or ())

    def crop(self) -> tuple[int, int, int, int]:
        return round(self.x), round(self.y), round(self.x + self.w), round(self.y + self.h)


_ROWS = TypeAdapter(list[_Row])


def drive_url(file_id: str) -> str:
    # `confirm` skips the page that Drive shows before a file too large for its virus scan.
    return f"https://drive.usercontent.google.com/download?id={file_id}&export=download&confirm=t"


def routes(request: DataRequest) -> dict[str, Route]:
    images = ImageFolder(
        user_path(request.data_dir, "aro/images"),
        data_home() / "aro" / "images",
        from_url(drive_url(IMAGES_DRIVE_ID)),
        max(IMAGE_COUNTS.values()),
    )
    return {name: _route(name, request, images) for name in SIZES}


def _route(name: str, request: DataRequest, images: ImageFolder) -> Route:
    origin = ORIGINS[name]
    parse, build = partial(_parse, name), partial(_build, name, request)
    file = AnnotationFile(
        user_path(request.data_dir, f"aro/{origin.file}"),
        data_home() / "aro" / origin.file,
        from_url(drive_url(origin.drive_id)),
        lambda text: parse(parse_json(text)),
        SIZES[name],
    )
    official = Source(
        f"{origin.file} in the data folder" if file.local else "the ARO authors' Drive files",
        lambda: file.is_on_disk() and images.is_on_disk(),
        lambda: build(file.read(), images.get()),
    )
    # The published count of photos may not be by their bytes, so it gets some room.
    most_images = round(1.1 * IMAGE_COUNTS[name])
    copies = [
        hub_source(HubCopy(repo, revision, ("image",), SIZES[name], most_images), parse, build)
        for repo, revision in origin.hub_copies
    ]
    advice = (
        f"Run `vlmcomp download aro/{name}` with network access, or pass --vlm-data=DIR with "
        f"ARO's {origin.file} and images/ in DIR/aro/."
    )
    if file.local:
        return Route((official,), advice)
    return Route((official, *copies) if images.local else (*copies, official), advice)


def _parse(name: str, value: object) -> list[_Row]:
    rows = validate(_ROWS, value)
    for position, row in enumerate(rows):
        if not row.group(name):
            column = "relation_name" if name == "vg_relation" else "attributes"
            raise ValueError(f"row {position}, {column!r}: Field required")
    return rows


def _build(name: str, request: DataRequest, rows: list[_Row], folder: Path) -> Subset:
    groups = [row.group(name) for row in rows]
    over_rows = request.protocol == "paper" and request.generative
    uncounted = frozenset() if over_rows else _uncounted_groups(name, request, groups)
    if uncounted.issuperset(groups):
        raise DataUnavailable(f"None of the {len(rows):,} rows counts: {_FILTERS[name]}.")
    examples = tuple(
        Example(
            "aro",
            name,
            str(position),
            (picture_in(folder, row.image, row.crop()),),
            (row.true_caption, row.false_caption),
            group=group,
            counted=group not in uncounted,
        )
        for position, (row, group) in enumerate(zip(rows, groups, strict=True))
    )
    return Subset(name, examples, Rules(macro=not over_rows), is_sample=len(rows) != SIZES[name])


def _uncounted_groups(name: str, request: DataRequest, groups: list[str]) -> frozenset[str]:
    if name == "vg_relation":
        return UNCOUNTED_RELATIONS if request.protocol == "standard" else frozenset()
    sizes = Counter(groups)
    return frozenset(group for group in sizes if sizes[group] < FEWEST_ROWS_PER_ATTRIBUTE_PAIR)
