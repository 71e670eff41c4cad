"""Winoground (Thrush et al. 2022): two images, and two captions made of the same words."""

from pydantic import BaseModel

from pytest_vlmcomp.examples.example import Subset
from pytest_vlmcomp.sources.annotations import AnnotationFile, Caption, ImagePath, listed
from pytest_vlmcomp.sources.archives import ImageFolder
from pytest_vlmcomp.sources.declaration import Declaration, Source, SubsetRequest
from pytest_vlmcomp.sources.downloads import HUB_URL
from pytest_vlmcomp.sources.parquet import HubCopy
from pytest_vlmcomp.wording import counted

SIZES = {"pairs": 400}
REPO, REVISION = "facebook/winoground", "b400e173549071916ad1b3d449293bc8d8b4b763"
_FILES = "examples.jsonl and images/"
_ADVICE = (
    f"Winoground is gated: accept its terms at https://huggingface.co/datasets/{REPO}, and set "
    "HF_TOKEN or run `hf auth login`."
)


class _Entry(BaseModel):
    id: int
    caption_0: Caption
    caption_1: Caption
    image_0: ImagePath
    image_1: ImagePath
    collapsed_tag: str | None = None
    secondary_tag: str | None = None
    num_main_preds: int | None = None

    def tags(self) -> tuple[str, ...]:
        tags = [self.collapsed_tag or "", *(self.secondary_tag or "").split(",")]
        if self.num_main_preds is not None:
            tags.append(counted(self.num_main_preds, "predicate"))
        return tuple(dict.fromkeys(tag.strip() for tag in tags if tag.strip()))


def _sources(asked: SubsetRequest) -> list[Source]:
    copy = HubCopy(REPO, REVISION, ("image_0", "image_1"), asked.rows)
    data = HUB_URL.format(REPO, REVISION, "data")
    names = ("winoground/examples.jsonl", "winoground/data/examples.jsonl")
    file = AnnotationFile(names, f"{data}/examples.jsonl", copy.label, REVISION)
    own, cached = ("winoground/images", "winoground/data/images"), f"winoground/{REVISION}/images"
    images = ImageFolder(own, cached, f"{data}/images.zip", 2 * asked.rows, suffix=".png")
    return asked.from_files(file, [images], _read, [copy])


def _read(asked: SubsetRequest, document: object) -> Subset:
    examples = (
        asked.example(key, [e.image_0, e.image_1], [e.caption_0, e.caption_1], tags=e.tags())
        for key, e in listed(_Entry, document).items()
    )
    return Subset(asked.subset, tuple(examples))


BENCHMARK = Declaration(SIZES, _sources, _FILES, _ADVICE, runs_by_default=True, may_republish=False)
