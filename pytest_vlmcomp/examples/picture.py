"""A reference to an image. Making one reads nothing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pytest_vlmcomp.errors import ExampleError

if TYPE_CHECKING:
    from PIL.Image import Image

SCENE_SCHEME = "scene:"


@dataclass(frozen=True, slots=True)
class Picture:
    name: str
    """Names the source image, the same on every machine. Rows batch and cluster by it."""
    location: str
    """An absolute path, `scene:` and the description of a drawing, or `blank`."""
    crop: tuple[int, int, int, int] | None = None
    """Left, top, right and bottom, in pixels."""

    def open(self) -> Image:
        """Decode what a person would see: upright, cropped, 8-bit RGB."""
        from pytest_vlmcomp.examples.decoding import decode

        return decode(self)


BLANK = Picture("blank", "blank")


class PictureError(ExampleError):
    """A missing or broken image."""

    def __init__(self, picture: Picture, cause: str) -> None:
        super().__init__(f"Cannot read image {picture.location}: {cause}")
        self.picture = picture
