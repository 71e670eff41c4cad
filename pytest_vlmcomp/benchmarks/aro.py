"""ARO (Yuksekgonul et al. 2023): two captions for a box of a photo, or five in other orders."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, AliasPath, BaseModel, Field, FiniteFloat

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.examples.example import DataRequest, Example, Rules, Subset, words_of
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.sources.annotations import AnnotationFile, Caption, ImagePath, listed
from pytest_vlmcomp.sources.archives import VAL2014, ImageFolder
from pytest_vlmcomp.sources.declaration import Declaration, Source, SubsetRequest, plain_reader
from pytest_vlmcomp.sources.downloads import DRIVE_URL
from pytest_vlmcomp.sources.parquet import HubCopy
from pytest_vlmcomp.sources.perturbations import candidates_of

SIZES = {
    "vg_relation": 23_937,
    "vg_attribution": 28_748,
    "coco_order": 25_010,
    "flickr_order": 5000,
}
IMAGE_COUNTS = {"vg_relation": 5316, "vg_attribution": 4517}
FEWEST_ROWS_PER_ATTRIBUTE_PAIR = 25
IMAGES_DRIVE_ID = "1qaPlrwhGNMrR3a11iopZUT_GPP_LrgP9"
VG_FILES = {
    "vg_relation": ("visual_genome_relation.json", "1kX2iCHEv0CADL8dSO1nMdW-V0NqIAiP3"),
    "vg_attribution": ("visual_genome_attribution.json", "13tWvOrNOLHxl3Rm9cR3geAdHx2qR3-Tw"),
}
KARPATHY_URL = "https://storage.googleapis.com/sfr-vision-language-research/datasets"
CAPTIONS = {"coco_order": "coco_karpathy_test.json", "flickr_order": "flickr30k_test.json"}
FLICKR = ImageFolder(("aro/flickr30k-images",), "aro/flickr30k-images")
MD5 = {"coco_order": "3ff34b0ef2db02d01c37399f6a2a6cd1"}  # As LAVIS lists it.
HUB_COPIES = {
    "vg_relation": (
        ("mteb/ARO-Visual-Relation", "53c1115ab5871ab33b09d5bb8856236d46bdaf2d"),
        ("gowitheflow/ARO-Visual-Relation", "3867ad4f46a1ac2e63be034d1fc77dd8c2ef7209"),
    ),
    "vg_attribution": (
        ("mteb/ARO-Visual-Attribution", "25fe9b460426ff67cdb0608a737c94f8f49a901e"),
        ("gowitheflow/ARO-Visual-Attribution", "18f7e01358d91df599d723f00e16a18640e19398"),
    ),
    "coco_order": (
        ("mteb/ARO-COCO-order", "53c20afc02a87fed8c0245dde2e00f054da4b861"),
        ("gowitheflow/ARO-COCO-order", "853ec8757226585a38a80886c51fe0f3f268787c"),
    ),
    "flickr_order": (
        ("mteb/ARO-Flickr-Order", "e5d7f3502345b2c398a6645b4d09b44e650287bf"),
        ("gowitheflow/ARO-Flickr-Order", "1f9485f69c87947812378a1aedf86410c86a0aa8"),
    ),
}


def _box_field(letter: str) -> object:
    return Field(validation_alias=AliasChoices(f"bbox_{letter}", AliasPath("bbox", letter)))


class _Box(BaseModel):
    """An entry of the authors' files or of a Hub copy."""

    image: ImagePath = Field(validation_alias=AliasChoices("image", "image_path"))
    true_caption: Caption
    false_caption: Caption
    x: Annotated[FiniteFloat, _box_field("x")]
    y: Annotated[FiniteFloat, _box_field("y")]
    w: Annotated[FiniteFloat, _box_field("w")]
    h: Annotated[FiniteFloat, _box_field("h")]

    def crop(self) -> tuple[int, int, int, int]:
        return round(self.x), round(self.y), round(self.x + self.w), round(self.y + self.h)


class _Relation(_Box):
    group: Caption = Field(alias="relation_name")


class _Attribution(_Box):
    attributes: tuple[str, str]

    @property
    def group(self) -> str:
        return "_".join(self.attributes)


class _KarpathyEntry(BaseModel):
    image: ImagePath
    caption: list[Caption] = Field(min_length=1)


def _sources(asked: SubsetRequest) -> list[Source]:
    if asked.subset in CAPTIONS:
        return _order_sources(asked)
    name, drive_id = VG_FILES[asked.subset]
    url, archive = DRIVE_URL.format(drive_id), DRIVE_URL.format(IMAGES_DRIVE_ID)
    file = AnnotationFile((f"aro/{name}",), url, "the ARO authors' Drive files")
    images = ImageFolder(("aro/images",), "aro/images", archive, max(IMAGE_COUNTS.values()))
    # The published count of photos may differ a little from the count of distinct files.
    most = round(1.1 * IMAGE_COUNTS[asked.subset])
    copies = [HubCopy(*copy, ("image",), asked.rows, most) for copy in HUB_COPIES[asked.subset]]
    read = _read_own_boxes if asked.own(file) else _read_boxes
    return asked.from_files(file, [images], read, copies)


def uncounted_relations() -> set[str]:
    """From the authors' notebook (mertyg/vision-language-models-are-bows, MIT), not their data."""
    return set(json.loads(Path(__file__).with_name("aro_uncounted.json").read_bytes()))


def _read_boxes(asked: SubsetRequest, document: object) -> Subset:
    is_relation = asked.subset == "vg_relation"
    entries = listed(_Relation, document) if is_relation else listed(_Attribution, document)
    sizes = Counter(entry.group for entry in entries.values())
    paper = asked.request.protocol == "paper"
    over_rows = paper and asked.request.generative
    if is_relation:
        uncounted = set() if paper else uncounted_relations()
    else:
        fewest = 0 if over_rows else FEWEST_ROWS_PER_ATTRIBUTE_PAIR
        uncounted = {group for group, rows in sizes.items() if rows < fewest}
    examples = []
    for key, box in entries.items():
        shown = (Picture(box.image, "", box.crop()),), (box.true_caption, box.false_caption)
        counted = box.group not in uncounted
        examples.append(Example("aro", asked.subset, key, *shown, box.group, counted=counted))
    return Subset(asked.subset, tuple(examples), Rules(macro=not over_rows))


def _read_own_boxes(asked: SubsetRequest, document: object) -> Subset:
    subset = _read_boxes(asked, document)
    if subset.examples and not any(example.counted for example in subset.examples):
        why = f"needs {FEWEST_ROWS_PER_ATTRIBUTE_PAIR} rows of one attribute pair"
        if asked.subset == "vg_relation":
            why = "leaves out all of their relations"
        raise DataUnavailable(f"None of the {len(subset.examples):,} rows counts: ARO {why}.")
    return subset


def _order_sources(asked: SubsetRequest) -> list[Source]:
    name, images = CAPTIONS[asked.subset], (VAL2014 if asked.subset == "coco_order" else FLICKR)
    url = f"{KARPATHY_URL}/{name}"
    file = AnnotationFile((f"aro/{name}",), url, name, reported_checksum=MD5.get(asked.subset))
    # The Hub's shuffles and ours give different scores, so neither stands in for the other.
    if asked.own(file) or asked.own(images):
        [source] = asked.from_files(file, [images], _read_karpathy)
        return [replace(source, label=f"{source.label}, perturbed here")]
    copies = (HubCopy(*copy, ("images",), asked.rows) for copy in HUB_COPIES[asked.subset])
    return [asked.from_copy(copy, _read_shuffled) for copy in copies]


def _read_karpathy(asked: SubsetRequest, document: object) -> Subset:
    photos = listed(_KarpathyEntry, document).values()
    images = [photo.image.rpartition("/")[2] for photo in photos for _ in photo.caption]
    captions = [caption for photo in photos for caption in photo.caption]
    return _order_subset(asked, zip(images, candidates_of(captions), strict=True))


def _read_shuffled(asked: SubsetRequest, document: object) -> Subset:
    read = plain_reader(["images"], ["correct_caption", *(f"hard_text_{k}" for k in "1234")])
    rows = read(asked, document).examples
    return _order_subset(asked, ((row.images[0].name, row.captions) for row in rows))


def _order_subset(asked: SubsetRequest, rows: Iterable[tuple[str, Sequence[str]]]) -> Subset:
    """Each row is an image's name, and its caption followed by four shuffles."""
    request = asked.request
    examples = (
        asked.example(str(position), [image], _shown_captions(candidates, request))
        for position, (image, candidates) in enumerate(rows)
    )
    rules = Rules(ties_win=request.protocol == "paper" and not request.generative)
    return Subset(asked.subset, tuple(examples), rules)


def _shown_captions(candidates: Sequence[str], request: DataRequest) -> Sequence[str]:
    if request.protocol == "paper":
        return candidates[:2] if request.generative else candidates
    # The tokenisers split words such as "doesn't" and "cannot", so a shuffle that moved
    # nothing can still differ from the caption in its spaces.
    true, *false = candidates
    letters = "".join(words_of(true))
    return (true, *(caption for caption in false if "".join(words_of(caption)) != letters))


_FILES = (
    "the authors' JSON files and images/, val2014/ or flickr30k-images/ (request those photos "
    "at https://forms.illinois.edu/sec/229675)"
)
BENCHMARK = Declaration(SIZES, _sources, _FILES, runs_by_default=True)
