"""Winoground (Thrush et al. 2022): two images, and two captions made of the same words."""

from collections import Counter
from functools import partial
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from pytest_vlmcomp.examples.example import DataRequest, Example, Subset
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
from pytest_vlmcomp.sources.downloads import data_home
from pytest_vlmcomp.sources.hub import HubCopy, from_hub, hub_source
from pytest_vlmcomp.sources.routes import Route, Source

NAME = "winoground"
SIZES = {"pairs": 400}
REPO = "facebook/winoground"
REVISION = "b400e173549071916ad1b3d449293bc8d8b4b763"

_ADVICE = (
    f"Winoground is gated: accept its terms at https://huggingface.co/datasets/{REPO}, set "
    "HF_TOKEN or run `hf auth login`, and run `vlmcomp download winoground`. Or pass "
    "--vlm-data=DIR with examples.jsonl and images/ in DIR/winoground/."
)


class _Row(BaseModel):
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
            tags.append(f"{self.num_main_preds} predicate{'s' * (self.num_main_preds != 1)}")
        return tuple(dict.fromkeys(tag.strip() for tag in tags if tag.strip()))


_ROWS = TypeAdapter(list[_Row])


def routes(request: DataRequest) -> dict[str, Route]:
    cached = data_home() / NAME / REVISION
    file = AnnotationFile(
        user_path(request.data_dir, "winoground/examples.jsonl", "winoground/data/examples.jsonl"),
        cached / "examples.jsonl",
        from_hub(REPO, REVISION, "data/examples.jsonl"),
        _parse_lines,
        SIZES["pairs"],
    )
    images = ImageFolder(
        user_path(request.data_dir, "winoground/images", "winoground/data/images"),
        cached / "images",
        from_hub(REPO, REVISION, "data/images.zip"),
        2 * SIZES["pairs"],
    )
    copy = HubCopy(REPO, REVISION, ("image_0", "image_1"), SIZES["pairs"])
    official = Source(
        "examples.jsonl in the data folder" if file.local else copy.label,
        lambda: file.is_on_disk() and images.is_on_disk(),
        lambda: _build(".png", file.read(), images.get()),
    )
    if file.local:
        return {"pairs": Route((official,), _ADVICE)}
    parquet = hub_source(copy, _parse, partial(_build, ""))
    return {"pairs": Route((official, parquet) if images.local else (parquet, official), _ADVICE)}


def _parse_lines(text: str) -> list[_Row]:
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                rows.append(parse_json(line))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from error
    return _parse(rows)


def _parse(value: object) -> list[_Row]:
    rows = validate(_ROWS, value)
    for row_id, count in Counter(row.id for row in rows).most_common(1):
        if count > 1:
            raise ValueError(f"the id {row_id} is repeated")
    return rows


def _build(suffix: str, rows: list[_Row], folder: Path) -> Subset:
    examples = tuple(
        Example(
            NAME,
            "pairs",
            str(row.id),
            (picture_in(folder, row.image_0 + suffix), picture_in(folder, row.image_1 + suffix)),
            (row.caption_0, row.caption_1),
            tags=row.tags(),
        )
        for row in rows
    )
    return Subset("pairs", examples, is_sample=len(rows) != SIZES["pairs"])
