"""ARO's COCO-Order and Flickr30k-Order: a caption against four scramblings of its words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

from pytest_vlmcomp.examples.captions import words_of
from pytest_vlmcomp.examples.example import DataRequest, Example, Rules, Subset
from pytest_vlmcomp.examples.picture import Picture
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
from pytest_vlmcomp.sources.perturbations import candidates_of
from pytest_vlmcomp.sources.routes import Route, Source

SIZES = {"coco_order": 25_010, "flickr_order": 5000}
IMAGE_COUNTS = {"coco_order": 5000, "flickr_order": 1000}
KARPATHY_URL = "https://storage.googleapis.com/sfr-vision-language-research/datasets"
MAX_CAPTION_LENGTH = 2000


@dataclass(frozen=True, slots=True)
class Origin:
    file: str
    folder: str
    images_url: str | None
    hub_copies: tuple[tuple[str, str], ...]
    """Repository and revision, best first."""
    note: str = ""


ORIGINS = {
    "coco_order": Origin(
        "coco_karpathy_test.json",
        "val2014",
        "http://images.cocodataset.org/zips/val2014.zip",
        (
            ("mteb/ARO-COCO-order", "53c20afc02a87fed8c0245dde2e00f054da4b861"),
            ("gowitheflow/ARO-COCO-order", "853ec8757226585a38a80886c51fe0f3f268787c"),
        ),
    ),
    "flickr_order": Origin(
        "flickr30k_test.json",
        "flickr30k-images",
        None,
        (
            ("mteb/ARO-Flickr-Order", "e5d7f3502345b2c398a6645b4d09b44e650287bf"),
            ("gowitheflow/ARO-Flickr-Order", "1f9485f69c87947812378a1aedf86410c86a0aa8"),
        ),
        " Ask for Flickr30k's photos at https://forms.illinois.edu/sec/229675.",
    ),
}


class _KarpathyEntry(BaseModel):
    image: ImagePath
    caption: list[Annotated[Caption, Field(max_length=MAX_CAPTION_LENGTH)]] = Field(min_length=1)


class _HubRow(BaseModel):
    images: ImagePath
    correct_caption: str
    hard_text_1: str
    hard_text_2: str
    hard_text_3: str
    hard_text_4: str

    def candidates(self) -> tuple[str, ...]:
        false = (self.hard_text_1, self.hard_text_2, self.hard_text_3, self.hard_text_4)
        return (self.correct_caption, *false)


_ENTRIES = TypeAdapter(list[_KarpathyEntry])
_HUB_ROWS = TypeAdapter(list[_HubRow])


def routes(request: DataRequest) -> dict[str, Route]:
    return {name: _route(name, request) for name in SIZES}


def _route(name: str, request: DataRequest) -> Route:
    origin = ORIGINS[name]
    file = AnnotationFile(
        user_path(request.data_dir, f"aro/{origin.file}"),
        data_home() / "aro" / origin.file,
        from_url(f"{KARPATHY_URL}/{origin.file}"),
        _parse_karpathy,
        SIZES[name],
    )
    images = ImageFolder(
        user_path(request.data_dir, f"aro/{origin.folder}"),
        data_home() / "aro" / origin.folder,
        from_url(origin.images_url) if origin.images_url else None,
        IMAGE_COUNTS[name],
    )
    advice = (
        f"Run `vlmcomp download aro/{name}` with network access, or pass --vlm-data=DIR with "
        f"{origin.file} and {origin.folder}/ in DIR/aro/.{origin.note}"
    )
    # The Hub's draw and ours give different scores, so neither stands in for the other.
    if file.local or images.local:
        karpathy = Source(
            f"{origin.file}{' in the data folder' if file.local else ''}, perturbed here",
            lambda: file.is_on_disk() and images.is_on_disk(),
            partial(_from_karpathy, name, request, file, images),
        )
        return Route((karpathy,), advice)
    copies = tuple(
        hub_source(
            HubCopy(repo, revision, ("images",), SIZES[name]),
            lambda rows: validate(_HUB_ROWS, rows),
            partial(_from_hub, name, request),
        )
        for repo, revision in origin.hub_copies
    )
    return Route(copies, advice)


def _parse_karpathy(text: str) -> list[tuple[str, str]]:
    """One row per caption: the image's file name and the caption."""
    entries = validate(_ENTRIES, parse_json(text))
    return [(e.image.rpartition("/")[2], caption) for e in entries for caption in e.caption]


def _from_karpathy(
    name: str,
    request: DataRequest,
    file: AnnotationFile[list[tuple[str, str]]],
    images: ImageFolder,
) -> Subset:
    rows = file.read()
    # Before the photos, so that a missing spaCy does not show only after a long download.
    candidates = candidates_of([caption for _, caption in rows])
    folder = images.get()
    pictures = (picture_in(folder, image) for image, _ in rows)
    return _build(name, request, zip(pictures, candidates, strict=True))


def _from_hub(name: str, request: DataRequest, rows: list[_HubRow], folder: Path) -> Subset:
    return _build(name, request, ((picture_in(folder, r.images), r.candidates()) for r in rows))


def _build(
    name: str, request: DataRequest, rows: Iterable[tuple[Picture, Sequence[str]]]
) -> Subset:
    examples = tuple(
        Example("aro", name, str(position), (picture,), _shown(candidates, request))
        for position, (picture, candidates) in enumerate(rows)
    )
    rules = Rules(ties_win=request.protocol == "paper" and not request.generative)
    return Subset(name, examples, rules, is_sample=len(examples) != SIZES[name])


def _shown(candidates: Sequence[str], request: DataRequest) -> tuple[str, ...]:
    if request.protocol == "paper":
        return tuple(candidates[:2] if request.generative else candidates)
    # The tokenisers split words such as "doesn't" and "cannot", so a scrambling that moved
    # nothing can still differ from the caption in its spaces.
    true, *false = candidates
    letters = "".join(words_of(true))
    return (true, *(caption for caption in false if "".join(words_of(caption)) != letters))
