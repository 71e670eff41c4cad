"""The photos and true captions that `vlmcomp make` starts from."""

from pathlib import Path

from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.tables import photos
from pytest_vlmcomp.tables.reference import TableRef

Photos = dict[Picture, tuple[str, ...]]


def read_photos(source: str, images: Path | None) -> Photos:
    """`images` is where the source's paths start, if not beside it."""
    found = photos.read_photos(TableRef.of(source, images=images))
    for note in found.notes:
        print(note)
    return found.captions
