"""VG-Relation and VG-Attribution: a box of a Visual Genome photo, and two captions."""

import json
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, AliasPath, BaseModel, Field, FiniteFloat

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.examples.example import Rules, Subset
from pytest_vlmcomp.sources.annotations import AnnotationFile, Caption, Entries, ImagePath, listed
from pytest_vlmcomp.sources.archives import ImageFolder
from pytest_vlmcomp.sources.declaration import Find, SubsetRequest, advice
from pytest_vlmcomp.sources.downloads import from_drive
from pytest_vlmcomp.sources.hub import HubCopy
from pytest_vlmcomp.sources.routes import Route

SIZES = {"vg_relation": 23_937, "vg_attribution": 28_748}
IMAGE_COUNTS = {"vg_relation": 5316, "vg_attribution": 4517}
FEWEST_ROWS_PER_ATTRIBUTE_PAIR = 25
IMAGES_DRIVE_ID = "1qaPlrwhGNMrR3a11iopZUT_GPP_LrgP9"
FILES = {
    "vg_relation": ("visual_genome_relation.json", "1kX2iCHEv0CADL8dSO1nMdW-V0NqIAiP3"),
    "vg_attribution": ("visual_genome_attribution.json", "13tWvOrNOLHxl3Rm9cR3geAdHx2qR3-Tw"),
}
HUB_COPIES = {
    "vg_relation": (
        ("mteb/ARO-Visual-Relation", "53c1115ab5871ab33b09d5bb8856236d46bdaf2d"),
        ("gowitheflow/ARO-Visual-Relation", "3867ad4f46a1ac2e63be034d1fc77dd8c2ef7209"),
    ),
    "vg_attribution": (
        ("mteb/ARO-Visual-Attribution", "25fe9b460426ff67cdb0608a737c94f8f49a901e"),
        ("gowitheflow/ARO-Visual-Attribution", "18f7e01358d91df599d723f00e16a18640e19398"),
    ),
}


def _box_field(letter: str) -> object:
    return Field(validation_alias=AliasChoices(f"bbox_{letter}", AliasPath("bbox", letter)))


class _Entry(BaseModel):
    """Of the authors' files, or of a Hub copy."""

    image: ImagePath = Field(validation_alias=AliasChoices("image", "image_path"))
    true_caption: Caption
    false_caption: Caption
    x: Annotated[FiniteFloat, _box_field("x")]
    y: Annotated[FiniteFloat, _box_field("y")]
    w: Annotated[FiniteFloat, _box_field("w")]
    h: Annotated[FiniteFloat, _box_field("h")]

    def crop(self) -> tuple[int, int, int, int]:
        return round(self.x), round(self.y), round(self.x + self.w), round(self.y + self.h)


class _Relation(_Entry):
    relation_name: Caption


class _Attribution(_Entry):
    attributes: tuple[str, str]


_ENTRIES: dict[str, type[_Relation | _Attribution]] = {
    "vg_relation": _Relation,
    "vg_attribution": _Attribution,
}


def route(asked: SubsetRequest) -> Route:
    name, drive_id = FILES[asked.subset]
    file = AnnotationFile((f"aro/{name}",), from_drive(drive_id), "the ARO authors' Drive files")
    fewest = max(IMAGE_COUNTS.values())
    images = ImageFolder(("aro/images",), "aro/images", from_drive(IMAGES_DRIVE_ID), fewest)
    # The published count of photos may not be by their bytes, so it gets some room.
    most = round(1.1 * IMAGE_COUNTS[asked.subset])
    copies = [HubCopy(*copy, ("image",), asked.rows, most) for copy in HUB_COPIES[asked.subset]]
    parse = partial(listed, _ENTRIES[asked.subset])
    by_hand = advice(f"aro/{asked.subset}", f"ARO's {name} and images/")
    return asked.route(file, [images], parse, _build, by_hand, copies)


def uncounted_relations() -> set[str]:
    """From the authors' notebook (mertyg/vision-language-models-are-bows, MIT), not their data."""
    return set(json.loads(Path(__file__).with_name("uncounted_relations.json").read_bytes()))


def _build(asked: SubsetRequest, entries: Entries[_Relation | _Attribution], find: Find) -> Subset:
    groups = [
        e.relation_name if isinstance(e, _Relation) else "_".join(e.attributes) for _, e in entries
    ]
    paper = asked.request.protocol == "paper"
    over_rows = paper and asked.request.generative
    if asked.subset == "vg_relation":
        uncounted = set() if paper else uncounted_relations()
        why = "ARO leaves out all of their relations"
    else:
        fewest = 0 if over_rows else FEWEST_ROWS_PER_ATTRIBUTE_PAIR
        uncounted = {group for group, rows in Counter(groups).items() if rows < fewest}
        why = f"ARO needs {fewest} rows of one attribute pair"
    if uncounted.issuperset(groups):
        raise DataUnavailable(f"None of the {len(entries):,} rows counts: {why}.")
    examples = (
        asked.example(
            key,
            [replace(find(e.image), crop=e.crop())],
            [e.true_caption, e.false_caption],
            group=group,
            counted=group not in uncounted,
        )
        for (key, e), group in zip(entries, groups, strict=True)
    )
    return Subset(asked.subset, tuple(examples), Rules(macro=not over_rows))
