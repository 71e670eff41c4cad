"""Reading photos and their true captions: COCO's and Karpathy's JSON, or any table."""

import json
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.tables.cells import picture_at, tidy
from pytest_vlmcomp.tables.loading import captioned_pictures
from pytest_vlmcomp.tables.reference import TableRef

Photos = dict[Picture, tuple[str, ...]]


def read_photos(source: str, images: Path | None) -> Photos:
    """`images` is where the source's paths start, if not beside it."""
    ref = TableRef.of(source)
    photos = _read_coco(Path(ref.location)) or captioned_pictures(ref)
    if images is None:
        return photos
    folder = images.expanduser().absolute()
    return {picture_at(picture.name, folder): captions for picture, captions in photos.items()}


def _read_coco(path: Path) -> Photos | None:
    try:
        data = json.loads(path.read_bytes()) if path.suffix.lower() == ".json" else None
    except (OSError, ValueError):
        return None  # The reader of tables says what is wrong with it.
    if not (isinstance(data, dict) and isinstance(data.get("images"), list)):
        return None
    photos: Photos = {}
    try:
        for name, caption in _captions_in(data):
            if not isinstance(caption, str):
                raise ValueError(f"a caption of {name} is {json.dumps(caption):.40}")
            picture = picture_at(name, path.parent)
            photos[picture] = tuple(dict.fromkeys((*photos.get(picture, ()), tidy(caption))))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UsageError(
            f"{path} is not a COCO captions file: {cause}. It needs `images` with `id` and "
            "`file_name`, and `annotations` with `image_id` and `caption`."
        ) from error
    return photos


def _captions_in(data: dict[str, Any]) -> list[tuple[str, str]]:
    if "sentences" in data["images"][0]:
        held_out = [image for image in data["images"] if image.get("split") == "test"]
        return [
            (str(Path(image.get("filepath", ""), image["filename"])), sentence["raw"])
            for image in held_out or data["images"]
            for sentence in image["sentences"]
        ]
    names = {image["id"]: image["file_name"] for image in data["images"]}
    return [(names[note["image_id"]], note["caption"]) for note in data["annotations"]]
