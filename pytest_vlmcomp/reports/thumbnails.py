"""Small copies of the page's pictures, within a size."""

import base64
import io
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from PIL import Image

from pytest_vlmcomp.benchmarks.catalogue import may_republish
from pytest_vlmcomp.examples.picture import Picture, PictureError
from pytest_vlmcomp.reports.gallery import Gallery

_SMALLEST_SIDE, _LARGEST_SIDE = 320, 640
_BYTES_PER_PIXEL = 0.17
"""The size of a thumbnail in base64, divided by the square of its longer side."""
_FEWEST_BYTES = 8_000
"""Each picture counts as at least this many bytes, which limits how many are read."""


def thumbnails(gallery: Gallery, room: int, restricted: bool) -> tuple[dict[int, str], list[str]]:
    """`data:` addresses by picture number, within `room` bytes, and notes on those left out."""
    if not room:
        return {}, ["Pictures were left out, as asked."]
    benchmarks = {example.benchmark for example in gallery.examples}
    withheld = sorted(name for name in benchmarks if not (restricted or may_republish(name)))
    ranked = gallery.pictures_by_need(withheld)
    pictures = list(gallery.pictures)
    addresses: dict[int, str] = {}
    unreadable = 0
    wanted = [pictures[number] for number in ranked[: math.ceil(room / _FEWEST_BYTES)]]
    for number, address in zip(ranked, data_addresses(wanted, room), strict=False):
        if address is None:
            unreadable += 1
        elif (room := room - len(f'"{number}": "{address}", ')) < 0:
            break
        else:
            addresses[number] = address
    left_out = []
    if withheld:
        left_out.append(
            f"The pictures of {', '.join(withheld)} may not be republished. "
            "--restricted-pictures puts them in, for your own use."
        )
    if unreadable:
        left_out.append(f"Pictures missing or broken when the page was made: {unreadable:,}.")
    if rest := len(ranked) - len(addresses) - unreadable:
        left_out.append(f"Pictures left out to keep the page small: {rest:,}.")
    return addresses, left_out


def data_addresses(pictures: Sequence[Picture], room: int) -> Iterator[str | None]:
    """None for an unreadable picture. The fewer there are, the more pixels each gets."""
    side = math.isqrt(int(room / _BYTES_PER_PIXEL / max(1, len(pictures))))
    address_of = partial(_address, side=min(max(side, _SMALLEST_SIDE), _LARGEST_SIDE))
    with ThreadPoolExecutor(max_workers=4) as pool:
        yield from pool.map(address_of, pictures)


def _address(picture: Picture, side: int) -> str | None:
    try:
        image = picture.open()
    except PictureError:
        return None
    image.thumbnail((side, side), Image.Resampling.HAMMING, reducing_gap=1.0)
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=65, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
