"""VALSE (Parcalabescu et al. 2022): a caption against a foil, by linguistic phenomenon."""

from dataclasses import replace

from pydantic import AliasPath, BaseModel, Field

from pytest_vlmcomp.examples.example import Subset
from pytest_vlmcomp.sources.annotations import Caption, ImagePath, keyed, on_github
from pytest_vlmcomp.sources.archives import COCO_URL, VAL2014, VAL2017, ImageFolder
from pytest_vlmcomp.sources.declaration import Declaration, Source, SubsetRequest

REPO, COMMIT = "Heidelberg-NLP/VALSE", "2152d90d4aecd11f7f74cf03420abcb63efff9c5"
VISUAL7W_URL = "http://vision.stanford.edu/yukezhu/visual7w_images.zip"
SWIG_URL = "https://swig-data-weights.s3.us-east-2.amazonaws.com/images_512.zip"
VISDIAL_URL = "https://www.dropbox.com/s/twmtutniktom7tu/VisualDialog_val2018.zip?dl=1"
_VISUAL7W = ImageFolder((), "visual7w/images", VISUAL7W_URL)
_SWIG = ImageFolder((), "swig/images_512", SWIG_URL)
_VISDIAL = ImageFolder((), "visdial/VisualDialog_val2018", VISDIAL_URL)
_TRAIN2014 = ImageFolder((), "coco/train2014", COCO_URL.format("train2014"))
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
SHA256 = {
    "actant_swap": "915294ac3ade7c4c067b1c6841d0db93b60cb8a61ac8e2fb6b125c2a1c0ca93a",
    "action_replacement": "336ba134f29a3475d0508809067218909a6bd30f079c59309d19244eccb7917f",
    "coreference_hard": "ef54d8d971d9e0f264e07de08d9915c6e3d6129a2f239888f2b938f5c2eb4139",
    "coreference_standard": "dae1d9eb018acb54e29a1c4983f3563f86ec3b6beb4037a261564270b0473e95",
    "counting_adversarial": "0d23529308449c98b37a91048a865a5f377325eceb9accd73f2947bc512d12b0",
    "counting_hard": "2cc83615653675fb50914ce2d8ab4041cce1278eed7ac0abf6f319dbce5c967a",
    "counting_small_quant": "ca0645885b05738f6c6df2dffec70c669aaff64114017f33425821faab4bc374",
    "existence": "b20fca52eba86c544083d423345a2e28e60e601ef61c56c9ac1c73a95a3a6d18",
    "foil_it": "6f6f0d7494271ed28f6e6f075c3ba36ba1bc45d00ecf7403920f060915130460",
    "plurals": "43760db7fc8c6f2a21d3536d52f81539cb101f3370e8d2effb09de43d91486a3",
    "relations": "061fc557459c318ccd6734d07c21cfa5bf5ae87aa6b1110b8f5ec3d6b2911043",
}


class _Entry(BaseModel):
    image_file: ImagePath
    caption: Caption
    foil: Caption
    votes: int = Field(validation_alias=AliasPath("mturk", "caption"))


def _sources(asked: SubsetRequest) -> list[Source]:
    name = f"valse/{asked.subset.replace('_', '-')}.json"
    file = on_github(REPO, COMMIT, name, sha256=SHA256[asked.subset])
    folders = [ImageFolder(("valse/images",), "valse/images"), *SUBSETS[asked.subset][1]]
    if VAL2014 in folders:  # It holds all of val2017, which may be on disk already.
        folders.insert(1, replace(VAL2017, url=None))
    return asked.from_files(file, folders, _read)


def _read(asked: SubsetRequest, document: object) -> Subset:
    """Keeps the rows for which two of the three annotators chose the caption and not the foil."""
    examples = (
        asked.example(key, [entry.image_file], [entry.caption, entry.foil])
        for key, entry in keyed(_Entry, document).items()
        if entry.votes >= 2
    )
    return Subset(asked.subset, tuple(examples))


_SIZES = {name: rows for name, (rows, _) in SUBSETS.items()}
BENCHMARK = Declaration(_SIZES, _sources, "VALSE's JSON files and images/", demos="drawn")
