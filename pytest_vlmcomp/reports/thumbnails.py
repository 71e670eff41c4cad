"""Small copies of the gallery's pictures, within a size."""

import base64
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pytest_vlmcomp.examples.picture import Picture, PictureError

_LONGER_SIDE = 320
_AT_ONCE = 32


@dataclass(frozen=True, slots=True)
class Thumbnails:
    addresses: dict[Picture, str]
    """`data:` addresses."""
    unreadable: int
    without_room: int


def make_thumbnails(pictures: Sequence[Picture], room: int) -> Thumbnails:
    """Earlier pictures come first. The addresses take at most `room` bytes as a JSON list."""
    addresses: dict[Picture, str] = {}
    unreadable = 0
    with ThreadPoolExecutor(max_workers=4) as pool:
        for start in range(0, len(pictures), _AT_ONCE):
            batch = pictures[start : start + _AT_ONCE]
            for picture, address in zip(batch, pool.map(_address, batch), strict=True):
                if address is None:
                    unreadable += 1
                elif (room := room - len(address) - len('"",')) >= 0:
                    addresses[picture] = address
            if room < 0:
                break
    return Thumbnails(addresses, unreadable, len(pictures) - len(addresses) - unreadable)


def _address(picture: Picture) -> str | None:
    try:
        image = picture.open().copy()
    except PictureError:
        return None
    image.thumbnail((_LONGER_SIDE, _LONGER_SIDE))
    # A photo's comment would otherwise travel with it.
    image.info.clear()
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=65, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
