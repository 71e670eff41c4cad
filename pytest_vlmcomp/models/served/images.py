"""Encoding a picture for a request."""

import base64
import io
from pathlib import Path

from PIL import ExifTags, Image

from pytest_vlmcomp.examples.picture import Picture

# In base64 this is 5 MB, the limit of some hosted APIs.
_LARGEST_PNG = 3_750_000


def data_url(picture: Picture) -> str:
    """The file's own bytes if they show what a local model sees, or else those pixels as a PNG."""
    pixels, path = picture.open(), Path(picture.location)
    kind = None
    if path.is_absolute():
        with Image.open(path) as original:
            kind = original.format
            if picture.crop is None and _can_be_sent_as_is(original):
                return _encode(path.read_bytes(), str(kind))
    pixels.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    if buffer.tell() <= _LARGEST_PNG or kind not in ("JPEG", "MPO"):
        return _encode(buffer.getvalue(), "PNG")
    # A camera's photo is lossy already, and several times larger as a PNG.
    pixels.save(buffer := io.BytesIO(), "JPEG", quality=95)
    return _encode(buffer.getvalue(), "JPEG")


def _can_be_sent_as_is(image: Image.Image) -> bool:
    """Servers differ on rotation, transparency and colour modes. A GPS position is private."""
    exif = image.getexif()
    return (
        image.format in ("JPEG", "PNG")
        and image.mode == "RGB"
        and not image.has_transparency_data
        and exif.get(ExifTags.Base.Orientation, 1) == 1
        and ExifTags.Base.GPSInfo not in exif
    )


def _encode(content: bytes, kind: str) -> str:
    return f"data:image/{kind.lower()};base64,{base64.b64encode(content).decode()}"
