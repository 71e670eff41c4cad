"""VALSE (Parcalabescu et al. 2022): a caption against a foil, by linguistic phenomenon."""

from dataclasses import replace

from pydantic import AliasPath, BaseModel, Field

from pytest_vlmcomp.examples.example import Subset
from pytest_vlmcomp.sources.annotations import Caption, Entries, ImagePath, keyed, on_github
from pytest_vlmcomp.sources.archives import COCO_URL, VAL2014, VAL2017, ImageFolder
from pytest_vlmcomp.sources.declaration import (
    Declaration,
    Find,
    Layout,
    Route,
    SubsetRequest,
    advice,
)
from pytest_vlmcomp.sources.downloads import from_url

REPO, COMMIT = "Heidelberg-NLP/VALSE", "2152d90"
VISUAL7W_URL = "http://vision.stanford.edu/yukezhu/visual7w_images.zip"
SWIG_URL = "https://swig-data-weights.s3.us-east-2.amazonaws.com/images_512.zip"
VISDIAL_URL = "https://www.dropbox.com/s/twmtutniktom7tu/VisualDialog_val2018.zip?dl=1"
_VISUAL7W = ImageFolder((), "visual7w/images", from_url(VISUAL7W_URL))
_SWIG = ImageFolder((), "swig/images_512", from_url(SWIG_URL))
_VISDIAL = ImageFolder((), "visdial/VisualDialog_val2018", from_url(VISDIAL_URL))
_TRAIN2014 = ImageFolder((), "coco/train2014", from_url(COCO_URL.format("train2014")))
SUBSETS = {
    "existence": (505, [_VISUAL7W]),
    "plurals": (851, [VAL2017]),
    "counting_hard": (868, [_VISUAL7W]),
    "counting_small_quant": (900, [_VISUAL7W]),
    "counting_adversarial": (691, [_VISUAL7W]),
    "relations": (535, [VAL2017]),
    "action_replacement": (648, [_SWIG]),
    "actant_swap": (949, [_SWIG]),
    "coreference_standard": (708, [_TRAIN2014, VAL2014]),
    "coreference_hard": (104, [_VISDIAL]),
    "foil_it": (943, [VAL2014]),
}


class _Entry(BaseModel):
    image_file: ImagePath
    caption: Caption
    foil: Caption
    votes: int = Field(validation_alias=AliasPath("mturk", "caption"))


def _route(asked: SubsetRequest) -> Route:
    file = on_github(REPO, COMMIT, f"valse/{asked.subset.replace('_', '-')}.json")
    folders = [ImageFolder(("valse/images",), "valse/images"), *SUBSETS[asked.subset][1]]
    if VAL2014 in folders:  # It holds all of val2017, under longer names.
        folders.insert(1, replace(VAL2017, download=None))
    by_hand = advice("valse", "VALSE's JSON files and their photos' folder images/")
    return asked.route(file, folders, Layout(_validated, _build), by_hand)


def _validated(value: object) -> Entries[_Entry]:
    """Those for which two of the three annotators chose the caption and not the foil."""
    return [(key, entry) for key, entry in keyed(_Entry)(value) if entry.votes >= 2]


def _build(asked: SubsetRequest, entries: Entries[_Entry], find: Find) -> Subset:
    examples = []
    for key, e in entries:
        image = find(e.image_file, e.image_file.removeprefix("COCO_val2014_"))
        examples.append(asked.example(key, [image], [e.caption, e.foil]))
    return Subset(asked.subset, tuple(examples))


BENCHMARK = Declaration({name: one[0] for name, one in SUBSETS.items()}, _route, demos="drawn")
