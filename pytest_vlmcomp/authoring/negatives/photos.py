"""The photos and true captions that `vlmcomp make` starts from."""

from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from pytest_vlmcomp.authoring.negatives.candidates import Caption
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.picture import Picture, PictureError, source_digest
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.tables import photos as tables
from pytest_vlmcomp.tables.reference import TableRef
from pytest_vlmcomp.wording import counted

Photos = dict[Picture, tuple[str, ...]]


def read_photos(source: str, images: Path | None) -> Photos:
    """`images` is where the source's paths start, if not beside it."""
    found = tables.read_photos(TableRef.of(source, images=images))
    for note in found.notes:
        print(note)
    return found.captions


def sample(photos: Photos, limit: int | None, seed: int) -> list[Caption]:
    """In an order that the source's own does not affect, and without unreadable photos."""
    captions = [
        # The letter stops a spreadsheet from reading 12e4 as a number.
        Caption(f"m{digest_of([picture.name, text])[:12]}", picture, text, tuple(sorted(texts)))
        for picture, texts in photos.items()
        for text in texts
    ]
    captions = sorted(captions, key=lambda caption: digest_of([seed, caption.id]))[:limit]
    pictures, errors = dict.fromkeys(caption.picture for caption in captions), {}
    for picture in tqdm(pictures, "Reading", unit=" photos", delay=5):
        try:
            picture.open()
        except PictureError as error:
            errors[picture] = error
    first = next(iter(errors.values()), None)
    if len(errors) == len(pictures):
        raise UsageError(f"{first}\nNo photo can be read. Name their folder with --images DIR.")
    if errors:
        print(f"Left out {counted(len(errors), 'unreadable photo')}. {first}")
    return [caption for caption in captions if caption.picture not in errors]


def split(captions: Sequence[Caption], share: float, seed: int) -> list[list[Caption]]:
    """The benchmark's captions, then those for training if it has a share of the photos.

    A photo's bytes decide its side, so no new name, copy or later run puts it on the other.
    """
    sides: list[list[Caption]] = [[], []] if share else [[]]
    for caption in captions:
        draw = int(digest_of([seed, source_digest(caption.picture)]), 16) / 2**256
        sides[draw < share].append(caption)
    if not all(sides):
        raise UsageError("There are too few photos for both tables. Add some, or drop --train.")
    return sides
