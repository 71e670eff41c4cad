"""Captions, image paths and names, as people type them."""

import hashlib
import os
import posixpath
import re
import unicodedata
from pathlib import Path

from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.sources.downloads import data_home
from pytest_vlmcomp.sources.unpacking import write_image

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
    if control := re.search(r"[\x00-\x1f\x7f]", caption):
        raise ValueError(f"it holds the control character {control[0]!r}")
    return caption


def safe_name(text: str) -> str:
    """Fit for a metric name, a test id and a file name. Empty if nothing is left."""
    plain = unicodedata.normalize("NFKC", text)
    kept = (c if unicodedata.category(c)[0] in "LMN" or c in "._-" else " " for c in plain)
    return "-".join("".join(kept).split()).strip(".-")


def picture_at(text: str, folder: Path) -> Picture:
    """The image at a path relative to `folder`, whether or not it is there."""
    if re.match(r"\s*([a-zA-Z][a-zA-Z0-9+]+://|data:)", text):
        raise ValueError(f"{text!r:.80} is a URL. Download the image and give its path")
    if not text.strip():
        raise ValueError("it is empty")
    # Strings, not Path objects, which would take most of the time on a large table.
    inside = folder.as_posix().rstrip("/") + "/"
    typed = posixpath.normpath(text.strip().replace("\\", "/")).removeprefix(inside)
    name = unicodedata.normalize("NFC", typed)
    base = "" if os.path.isabs(typed) else inside  # noqa: PTH117
    if not name.isascii():
        # macOS treats both spellings of an accent as one file, so its tables mix them.
        spellings = (typed, name, unicodedata.normalize("NFD", name))
        typed = next((s for s in spellings if os.path.exists(base + s)), typed)  # noqa: PTH110
    return Picture(name, base + typed)


def tables_home() -> Path:
    return data_home() / "tables"


def stored_path(digest: str) -> Path:
    return tables_home() / "images" / digest[:2] / digest


def store(content: bytes) -> str:
    """Keep an embedded image under the digest of its bytes."""
    if not stored_path(digest := hashlib.sha256(content).hexdigest()).exists():
        write_image(stored_path(digest), content)
    return digest
