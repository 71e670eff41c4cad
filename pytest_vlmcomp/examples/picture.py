"""A reference to an image, and turning it into the pixels that a person would see."""

import hashlib
import io
import stat
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from pytest_vlmcomp.errors import ExampleError
from pytest_vlmcomp.examples.scenes import draw
from pytest_vlmcomp.files.memo import file_stamp
from pytest_vlmcomp.files.storage import file_digest

SCENE_SCHEME = "scene:"
MAX_PIXELS = 80_000_000
# Pillow knows more, but hands some of them to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")


@dataclass(frozen=True, slots=True)
class Picture:
    """Where an image is. Only `open` reads it."""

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
            raise PictureError(self, _cause(error)) from error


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
        raise PictureError(picture, _cause(error)) from error


def _whole(location: str) -> Image.Image:
    if location == BLANK.location:
        return Image.new("RGB", (384, 384), (128, 128, 128))
    if location.startswith(SCENE_SCHEME):
        return draw(location.removeprefix(SCENE_SCHEME))
    return _read(location, _stamp(location))


def _stamp(location: str) -> object:
    if not stat.S_ISREG(Path(location).stat().st_mode):
        raise ValueError("it is not a file")
    return file_stamp(Path(location))


# `stamp` changes when the file does, so these caches never give an old result.
@lru_cache(maxsize=200_000)
def _digest(location: str, stamp: object) -> str:
    return file_digest(Path(location))


# Rows that share an image arrive together, so a few entries serve all their crops.
@lru_cache(maxsize=8)
def _read(location: str, stamp: object) -> Image.Image:
    with Image.open(location, formats=FORMATS) as image:
        return as_seen(image)


def as_seen(image: Image.Image) -> Image.Image:
    """A copy that is upright and in 8-bit RGB."""
    _check_size(*image.size)
    seen = ImageOps.exif_transpose(image)
    if seen.mode == "F" or seen.mode.startswith("I"):
        seen = _to_eight_bits(seen, image)
    if seen.mode == "CMYK" and seen.info.get("icc_profile"):
        seen = _from_print_colours(seen)
    if seen.has_transparency_data:
        seen = Image.alpha_composite(Image.new("RGBA", seen.size, "white"), seen.convert("RGBA"))
    seen = seen if seen.mode == "RGB" else seen.convert("RGB")
    # A processor that found the orientation or the profile would apply it a second time.
    seen.info.clear()
    return seen


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")


def _to_eight_bits(image: Image.Image, original: Image.Image) -> Image.Image:
    """Scale deep greys, which Pillow's own conversion clips to white."""
    import numpy as np

    # Of Pillow's 32-bit images, only those from a PGM file have a known range.
    if not image.mode.startswith("I;16") and (image.mode, original.format) != ("I", "PPM"):
        raise ValueError(
            "signed, 32-bit and floating-point pixels have no set brightness; "
            "save it with 8 or 16 unsigned bits"
        )
    # Pillow stretches other formats to 16 bits, but leaves a TIFF file's values as they are.
    tags = getattr(original, "tag_v2", {})
    white = 2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    deep = np.asarray(image).astype(np.uint32)
    grey = ((deep * 255 + white // 2) // white).astype(np.uint8)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # Zero is white.
        grey = 255 - grey
    if "transparency" in image.info:
        grey[deep == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _from_print_colours(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
    transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), "CMYK", "RGB")
    return transform.apply(image)


def _cause(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "there is no such file"
    if isinstance(error, UnidentifiedImageError):
        return f"it is damaged, or in none of the formats {', '.join(FORMATS)} (HEIC is not one)"
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return f"it is over the limit of {MAX_PIXELS:,} pixels"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
