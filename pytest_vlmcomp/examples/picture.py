"""A reference to an image, and turning it into the pixels that a person would see."""

import hashlib
import io
import re
import stat
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from PIL import Image, ImageOps, UnidentifiedImageError

from pytest_vlmcomp.errors import ExampleError
from pytest_vlmcomp.examples.scenes import draw
from pytest_vlmcomp.files.storage import file_digest

SCENE_SCHEME = "scene:"
MAX_PIXELS = 80_000_000
# Pillow knows more, but hands some of them to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")

_Stamp = tuple[int, int, int]


@dataclass(frozen=True, slots=True)
class Picture:
    """Making one reads nothing."""

    name: str
    """Names the source image, the same on every machine. Rows batch and cluster by it."""
    location: str
    """An absolute path, `scene:` and the description of a drawing, or `blank`."""
    crop: tuple[int, int, int, int] | None = None
    """Left, top, right and bottom, in pixels."""

    def open(self) -> Image.Image:
        """An upright, cropped, 8-bit RGB image that the caller may change."""
        try:
            whole = _whole(self.location)
            if self.crop is None:
                return whole.copy()
            left, top, right, bottom = self.crop
            if right <= left or bottom <= top:
                raise ValueError(f"the crop {self.crop} is empty")
            _check_size(right - left, bottom - top)
            return whole.crop(self.crop)
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders raise nearly every built-in type.
            raise PictureError(self, _cause(error, self.location)) from error


BLANK = Picture("blank", "blank")


class PictureError(ExampleError):
    """A missing or broken image."""

    def __init__(self, picture: Picture, cause: str) -> None:
        super().__init__(f"Cannot read image {picture.location}: {cause}")
        self.picture = picture


def source_digest(picture: Picture) -> str:
    """SHA-256 of the file's bytes or the scene's description, whatever the crop."""
    if picture.location == BLANK.location or picture.location.startswith(SCENE_SCHEME):
        return hashlib.sha256(picture.location.encode()).hexdigest()
    try:
        return _digest(picture.location, _stamp(picture.location))
    except (OSError, ValueError) as error:
        raise PictureError(picture, _cause(error, picture.location)) from error


def _whole(location: str) -> Image.Image:
    if location == BLANK.location:
        return Image.new("RGB", (384, 384), (128, 128, 128))
    if location.startswith(SCENE_SCHEME):
        return draw(location.removeprefix(SCENE_SCHEME))
    return _read(location, _stamp(location))


def _stamp(location: str) -> _Stamp:
    """Changes when the file does, so it keys the caches below."""
    status = Path(location).stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a file")
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=200_000)
def _digest(location: str, stamp: _Stamp) -> str:
    return file_digest(Path(location))


# Rows that share an image arrive together, so a few entries serve all their crops.
@lru_cache(maxsize=8)
def _read(location: str, stamp: _Stamp) -> Image.Image:
    with Image.open(location, formats=FORMATS) as image:
        return as_seen(image)


def as_seen(image: Image.Image) -> Image.Image:
    """Upright and in 8-bit RGB. This may change `image`."""
    _check_size(*image.size)
    ImageOps.exif_transpose(image, in_place=True)
    seen = _as_rgb(image)
    # A processor that found the orientation or the profile would apply it a second time.
    seen.info.clear()
    return seen


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no set brightness; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        image = _to_eight_bits(image)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        return _from_print_colours(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep greys, which Pillow's own conversion clips to white."""
    import numpy as np

    deep = np.asarray(image)
    if deep.min() < 0 or deep.max() > 65535:
        raise ValueError("32-bit pixels have no set brightness; save it with 8 or 16 bits")
    grey = ((deep.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if "transparency" in image.info:
        grey[deep == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _from_print_colours(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
    transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), "CMYK", "RGB")
    return transform.apply(image)


def _cause(error: Exception, location: str) -> str:
    if isinstance(error, FileNotFoundError):
        return "there is no such file"
    if isinstance(error, UnidentifiedImageError):
        with Path(location).open("rb") as file:
            start = file.read(32)
        if start[4:8] == b"ftyp" and re.search(b"he[iv][cxms]", start):
            return "it is a HEIC photo, as iPhones take them. Convert it to JPEG"
        return f"it is damaged, or in none of the formats {', '.join(FORMATS)}"
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return f"it is over the limit of {MAX_PIXELS:,} pixels"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
