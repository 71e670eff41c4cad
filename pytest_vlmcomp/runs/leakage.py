"""Refusing a demonstration that shows one of the benchmark's own images."""

import re
from collections.abc import Sequence
from pathlib import Path

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.decoding import source_digest
from pytest_vlmcomp.examples.example import Benchmark
from pytest_vlmcomp.examples.picture import Picture, PictureError
from pytest_vlmcomp.prompting.shots import Shot

# COCO numbers a photo the same in every split and copy, whatever its bytes.
_COCO_NUMBER = re.compile(r"(?<!\d)(0{6}\d{6})\.jpg$")


def refuse_leaks(shots: Sequence[Shot], benchmark: Benchmark) -> None:
    shown = [shot.demonstration.image for shot in shots]
    numbers = {_coco_number(image): image for image in shown}
    digests = {source_digest(image): image for image in shown}
    sizes = set(map(_size, shown))
    asked = {
        image.location: image
        for subset in benchmark.subsets
        for example in subset.examples
        for image in example.images
    }
    for image in asked.values():
        number = _coco_number(image)
        leak = numbers.get(number) if number else None
        if leak is None and _size(image) in sizes:
            try:
                leak = digests.get(source_digest(image))
            except PictureError:
                continue  # It fails its own items later.
        if leak is not None:
            raise UsageError(
                f"The demonstration image {leak.name} is also in {benchmark.name} (as "
                f"{image.name}), which gives answers away. Use another demonstration."
            )


def _coco_number(image: Picture) -> str | None:
    found = _COCO_NUMBER.search(image.name)
    return found[1] if found else None


def _size(image: Picture) -> int | None:
    """Spares reading files that cannot be equal. None for what is not a file."""
    try:
        return Path(image.location).stat().st_size
    except (OSError, ValueError):
        return None
