"""Captions, image paths and names, as people type them."""

import os
import posixpath
import re
import unicodedata
from pathlib import Path, PurePosixPath

from pytest_vlmcomp.benchmarks.picture import Picture

MAX_CAPTION = 2_000
MAX_NAME = 100


def tidy(text: str) -> str:
    """One spelling of white space and of accents."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def check_caption(caption: str) -> str:
    if not caption:
        raise ValueError("it is empty")
    if len(caption) > MAX_CAPTION:
        raise ValueError(f"it is over the limit of {MAX_CAPTION:,} characters")
    if re.search(r"[\ud800-\udfff]", caption):  # No tokenizer takes these.
        raise ValueError("it holds half of a surrogate pair, as a cut emoji does")
    return caption


def safe_name(text: str) -> str:
    """Fit for a metric name, a test id and a file name. Empty if nothing is left."""
    kept = (c if unicodedata.category(c)[0] in "LMN" or c in "._-" else " " for c in tidy(text))
    return "-".join("".join(kept).split()).strip(".-")


def picture_at(text: str, folder: Path) -> Picture:
    """The image at a path relative to `folder`, whether or not it is there."""
    if re.match(r"\s*([a-zA-Z][a-zA-Z0-9+]+://|data:)", text):
        raise ValueError(f"{text!r:.80} is a URL. Download the image and give its path")
    if not text.strip():
        raise ValueError("it is empty")
    typed = PurePosixPath(posixpath.normpath(text.strip().replace("\\", "/")))
    if typed.is_relative_to(folder.as_posix()):
        typed = typed.relative_to(folder.as_posix())
    name = unicodedata.normalize("NFC", str(typed))
    location = folder / typed
    if not name.isascii():
        # macOS treats both spellings of an accent as one file, so its tables mix them.
        spellings = (location, folder / name, folder / unicodedata.normalize("NFD", name))
        location = next((path for path in spellings if os.path.exists(path)), location)  # noqa: PTH110
    return Picture(name, str(location))
