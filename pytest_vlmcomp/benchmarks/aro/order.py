"""COCO-Order and Flickr30k-Order: a caption against four scramblings of its words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import BaseModel, Field

from pytest_vlmcomp.examples.captions import words_of
from pytest_vlmcomp.examples.example import DataRequest, Rules, Subset
from pytest_vlmcomp.sources.annotations import AnnotationFile, Caption, Entries, ImagePath, listed
from pytest_vlmcomp.sources.archives import VAL2014, ImageFolder
from pytest_vlmcomp.sources.declaration import Find, SubsetRequest, advice
from pytest_vlmcomp.sources.downloads import from_url
from pytest_vlmcomp.sources.hub import HubCopy
from pytest_vlmcomp.sources.perturbations import candidates_of
from pytest_vlmcomp.sources.routes import Route

SIZES = {"coco_order": 25_010, "flickr_order": 5000}
KARPATHY_URL = "https://storage.googleapis.com/sfr-vision-language-research/datasets"
MAX_CAPTION_LENGTH = 2000
FILES = {"coco_order": "coco_karpathy_test.json", "flickr_order": "flickr30k_test.json"}
MD5 = {"coco_order": "3ff34b0ef2db02d01c37399f6a2a6cd1"}  # As LAVIS lists it.
FOLDERS = {
    "coco_order": VAL2014,
    "flickr_order": ImageFolder(("aro/flickr30k-images",), "aro/flickr30k-images"),
}
HUB_COPIES = {
    "coco_order": (
        ("mteb/ARO-COCO-order", "53c20afc02a87fed8c0245dde2e00f054da4b861"),
        ("gowitheflow/ARO-COCO-order", "853ec8757226585a38a80886c51fe0f3f268787c"),
    ),
    "flickr_order": (
        ("mteb/ARO-Flickr-Order", "e5d7f3502345b2c398a6645b4d09b44e650287bf"),
        ("gowitheflow/ARO-Flickr-Order", "1f9485f69c87947812378a1aedf86410c86a0aa8"),
    ),
}

_Shown = tuple[str, Sequence[str]]
"""An image's file and its captions, the true one first."""


class _KarpathyEntry(BaseModel):
    image: ImagePath
    caption: list[Annotated[Caption, Field(max_length=MAX_CAPTION_LENGTH)]] = Field(min_length=1)


class _HubEntry(BaseModel):
    images: ImagePath
    correct_caption: str
    hard_text_1: str
    hard_text_2: str
    hard_text_3: str
    hard_text_4: str


def route(asked: SubsetRequest) -> Route:
    name, images = FILES[asked.subset], FOLDERS[asked.subset]
    download = from_url(f"{KARPATHY_URL}/{name}")
    file = AnnotationFile((f"aro/{name}",), download, name, digest=MD5.get(asked.subset))
    by_hand = advice(f"aro/{asked.subset}", f"{name} and {images.path.name}/")
    if images.download is None:
        by_hand += " Ask for Flickr30k's photos at https://forms.illinois.edu/sec/229675."
    # The Hub's draw and ours give different scores, so neither stands in for the other.
    if asked.own(file) or asked.own(images):
        source = asked.from_files(file, [images], _parse_karpathy, _perturbed)
        return Route((replace(source, label=f"{source.label}, perturbed here"),), by_hand)
    copies = (HubCopy(*copy, ("images",), asked.rows) for copy in HUB_COPIES[asked.subset])
    return Route(tuple(asked.from_copy(copy, _parse_copy, _build) for copy in copies), by_hand)


def _parse_karpathy(value: object) -> Entries[tuple[str, str]]:
    """One entry per caption: the image's file name and the caption."""
    photos = listed(_KarpathyEntry, value)
    pairs = [(e.image.rpartition("/")[2], caption) for _, e in photos for caption in e.caption]
    return [(str(position), pair) for position, pair in enumerate(pairs)]


def _parse_copy(value: object) -> Entries[_Shown]:
    cells = ((key, list(dict(entry).values())) for key, entry in listed(_HubEntry, value))
    return [(key, (image, captions)) for key, (image, *captions) in cells]


def _perturbed(asked: SubsetRequest, entries: Entries[tuple[str, str]], find: Find) -> Subset:
    drawn = zip(entries, candidates_of([caption for _, (_, caption) in entries]), strict=True)
    return _build(asked, [(key, (image, five)) for (key, (image, _)), five in drawn], find)


def _build(asked: SubsetRequest, entries: Entries[_Shown], find: Find) -> Subset:
    request = asked.request
    examples = (
        asked.example(k, [find(image)], _kept(five, request)) for k, (image, five) in entries
    )
    rules = Rules(ties_win=request.protocol == "paper" and not request.generative)
    return Subset(asked.subset, tuple(examples), rules)


def _kept(candidates: Sequence[str], request: DataRequest) -> Sequence[str]:
    if request.protocol == "paper":
        return candidates[:2] if request.generative else candidates
    # The tokenisers split words such as "doesn't" and "cannot", so a scrambling that moved
    # nothing can still differ from the caption in its spaces.
    true, *false = candidates
    letters = "".join(words_of(true))
    return (true, *(caption for caption in false if "".join(words_of(caption)) != letters))
