"""Captions, image paths and names, as people type them."""

import ast
import json
import math
import os
import posixpath
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

from pytest_vlmcomp.examples.picture import Picture

MAX_CAPTION = 2_000
MAX_NAME = 100
MAX_PATH = 1_000

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = re.compile(rf"(?:np\.str_\(({_QUOTED})\)|({_QUOTED})|None|nan|<NA>)(?:\s*,\s*|\s+|$)")
_BRACKETED = re.compile(
    r"\[(.*)\]|array\(\[(.*)\](?:,\s*dtype=.{1,20})?\)|\((?=.*,|\))(.*)\)", re.S
)


def plain(cell: object) -> object:
    """A typed cell as a text file would give it: text, a list, or None for a gap."""
    if hasattr(cell, "tolist"):  # NumPy's arrays and scalars.
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return [plain(item) for item in cell]
    if isinstance(cell, bytes):
        return cell.decode()
    if isinstance(cell, float) and math.isnan(cell):
        return None
    if isinstance(cell, dict):
        return {"keys": list(cell)}
    return cell if cell is None or isinstance(cell, bool) else str(cell)


def listed(cell: str) -> object:
    """The list that JSON, Python or NumPy printed into a cell, or else the cell."""
    text = cell.strip()
    if not text.startswith(("[", "(", "array(")):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    whole = _BRACKETED.fullmatch(text)
    inside = "".join(whole.groups("")).strip() if whole else ""
    if whole and not _ITEM.sub("", inside):
        # Item by item, because Python would join NumPy's ['a' 'b'] into one.
        with suppress(SyntaxError):
            return [ast.literal_eval(a or b or "None") for a, b in _ITEM.findall(inside)]
    is_cut_or_mistyped = re.match(r"""\[+\s*['"\u2018\u201c]""", text) and (
        whole or "]" not in text
    )
    if is_cut_or_mistyped or (text[0] == "[" and "," in inside and "]" not in inside):
        raise ValueError(f'{text!r:.60} looks like a list. Write one as ["a cat", "a dog"]')
    return cell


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
    if len(text) > MAX_PATH:
        raise ValueError(f"{text!r:.40}... is over the limit of {MAX_PATH:,} characters for a path")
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
