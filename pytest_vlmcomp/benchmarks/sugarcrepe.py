"""SugarCrepe (Hsieh et al. 2023): a COCO photo, its caption and one hard negative."""

import hashlib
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
from pytest_vlmcomp.sources.downloads import data_home, from_url
from pytest_vlmcomp.sources.routes import Route, Source

NAME = "sugarcrepe"
SIZES = {
    "add_obj": 2062,
    "add_att": 692,
    "replace_att": 788,
    "replace_obj": 1652,
    "replace_rel": 1406,
    "swap_att": 666,
    "swap_obj": 245,
}
IMAGE_COUNT = 1560

COMMIT = "0047054b243992f0fad63d6f64f7544862daf846"
FILES_URL = f"https://raw.githubusercontent.com/RAIVNLab/sugar-crepe/{COMMIT}/data"
IMAGES_URL = "http://images.cocodataset.org/zips/val2017.zip"
SHA256 = {
    "add_att": "012d88d729693d193760e6f3393b06a1cf874380a9db0062e937201199fe044d",
    "add_obj": "1b9d76b93139a937b8dc1ada92a4f05ecc821bb3c291d752428bafadd4bb0682",
    "replace_att": "9fe55fd4c0a9ad1f85d486d9f6d0215b41f867eb025026e7f7b5ce44352545ee",
    "replace_obj": "9d299600639947e9d15281a9ded1382b376cf4ea088a8d08a1314bfe76e81898",
    "replace_rel": "356bcc2fc4c6aed3f4d9fd50acc58489bb1fe70c28791f9368d4cbf9ea39cdc9",
    "swap_att": "7a7ce04e5c4c80412b48c6f0c1347fb1a2f5d54c0be6aa429b64d390e442f8d0",
    "swap_obj": "073cdb8e253d053614e80710834d9773b09dbc1dd0a412f6f9492262caa1dcad",
}

_ADVICE = (
    "Run `vlmcomp download sugarcrepe` with network access, or pass --vlm-data=DIR with "
    "SugarCrepe's <subset>.json files and COCO's val2017/ in DIR/sugarcrepe/."
)


class _Row(BaseModel):
    filename: ImagePath
    caption: Caption
    negative_caption: Caption


_ROWS = TypeAdapter(dict[str, _Row])


def routes(request: DataRequest) -> dict[str, Route]:
    images = ImageFolder(
        user_path(request.data_dir, "sugarcrepe/val2017"),
        data_home() / "coco" / "val2017",
        from_url(IMAGES_URL),
        IMAGE_COUNT,
    )
    return {name: Route((_source(name, request.data_dir, images),), _ADVICE) for name in SIZES}


def _source(name: str, data_dir: Path | None, images: ImageFolder) -> Source:
    file = AnnotationFile(
        user_path(data_dir, f"sugarcrepe/{name}.json"),
        data_home() / NAME / COMMIT / f"{name}.json",
        from_url(f"{FILES_URL}/{name}.json", SHA256[name]),
        lambda text: validate(_ROWS, parse_json(text)),
        SIZES[name],
    )
    return Source(
        f"{name}.json in the data folder" if file.local else f"RAIVNLab/sugar-crepe@{COMMIT[:7]}",
        lambda: file.is_on_disk() and images.is_on_disk(),
        partial(_read, name, file, images),
    )


def _read(name: str, file: AnnotationFile[dict[str, _Row]], images: ImageFolder) -> Subset:
    # A fault in the user's file shows before any download. Otherwise the shared photos come
    # first, so that with no network all seven subsets fail once, with one message.
    if file.local is None:
        images.get()
    rows, folder = file.read(), images.get()
    examples = tuple(
        Example(
            NAME,
            name,
            key,
            (picture_in(folder, row.filename),),
            (row.caption, row.negative_caption),
        )
        for key, row in rows.items()
    )
    return Subset(name, examples, is_sample=not _is_official(name, file.path))


def _is_official(name: str, path: Path) -> bool:
    """Git on Windows and editors change a file's line ends and leave its rows as they are."""
    plain = path.read_text(encoding="utf-8-sig").rstrip("\n").encode()
    forms = (path.read_bytes(), plain, plain + b"\n")
    return any(hashlib.sha256(form).hexdigest() == SHA256[name] for form in forms)
