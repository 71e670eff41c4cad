"""Winoground (Thrush et al. 2022): two images, and two captions made of the same words."""

from pydantic import BaseModel

from pytest_vlmcomp.examples.example import Subset
from pytest_vlmcomp.sources.annotations import AnnotationFile, Caption, Entries, ImagePath, listed
from pytest_vlmcomp.sources.archives import ImageFolder
from pytest_vlmcomp.sources.declaration import Declaration, Find, Layout, Route, SubsetRequest
from pytest_vlmcomp.sources.hub import from_hub
from pytest_vlmcomp.sources.parquet import HubCopy
from pytest_vlmcomp.wording import counted

SIZES = {"pairs": 400}
REPO, REVISION = "facebook/winoground", "b400e173549071916ad1b3d449293bc8d8b4b763"

_ADVICE = (
    f"Winoground is gated: accept its terms at https://huggingface.co/datasets/{REPO}, set "
    "HF_TOKEN or run `hf auth login`, and run `vlmcomp download winoground`. Or pass "
    "--vlm-data=DIR with examples.jsonl and images/ in DIR/winoground/."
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


def _route(asked: SubsetRequest) -> Route:
    copy = HubCopy(REPO, REVISION, ("image_0", "image_1"), asked.rows)
    names = ("winoground/examples.jsonl", "winoground/data/examples.jsonl")
    download = from_hub(REPO, REVISION, "data/examples.jsonl")
    file = AnnotationFile(names, download, copy.label, REVISION)
    own, cached = ("winoground/images", "winoground/data/images"), f"winoground/{REVISION}/images"
    archive = from_hub(REPO, REVISION, "data/images.zip")
    images = ImageFolder(own, cached, archive, 2 * asked.rows, suffix=".png")
    return asked.route(file, [images], Layout(listed(_Entry), _build), _ADVICE, [copy])


def _build(asked: SubsetRequest, entries: Entries[_Entry], find: Find) -> Subset:
    examples = []
    for key, e in entries:
        images = find(e.image_0), find(e.image_1)
        examples.append(asked.example(key, images, [e.caption_0, e.caption_1], tags=e.tags()))
    return Subset(asked.subset, tuple(examples))


BENCHMARK = Declaration(SIZES, _route, runs_by_default=True, may_republish=False)
