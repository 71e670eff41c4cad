"""Captions, names and images, as people put them in cells."""

import ast
import base64
import hashlib
import io
import json
import math
import os
import posixpath
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

from PIL import Image

from pytest_vlmcomp.examples.example import BLIND_RIGHT, BLIND_WRONG
from pytest_vlmcomp.examples.picture import Picture, as_seen
from pytest_vlmcomp.files.storage import write_bytes
from pytest_vlmcomp.sources.downloads import data_home

MAX_CAPTION = 2_000
MAX_NAME = 100
MAX_PATH = 1_000
PRINTED_GAPS = ("NA", "<NA>", "nan", "NaN", "None", "NULL")
"""How R, pandas and databases write a missing value."""
FAILED_FORMULAS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#SPILL!", "#ERROR!")

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = re.compile(rf"(?:np\.str_\(({_QUOTED})\)|({_QUOTED})|None|nan|<NA>)(?:\s*,\s*|\s+|$)")
_BRACKETED = re.compile(
    r"\[(.*)\]|array\(\[(.*)\](?:,\s*dtype=.{1,20})?\)|\((?=.*,|\))(.*)\)", re.S
)
# Bare base64 is told from a path by the start of a JPEG, PNG, GIF or WebP file, or by its length.
_BASE64 = re.compile(
    r"\s*(?:data:[^,]{0,100};base64,"
    r"|(?=(?:/9j/|iVBORw0K|R0lGOD|UklGR)[\w+/=\s-]{30,}$|[\w+/\r\n-]{1000}))",
    re.ASCII,
)
_PRINTED_BYTES = re.compile(r"""b'.*'|b".*"|\{'(bytes|path)': .*\}""")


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
    if re.fullmatch(r"""\{['"].*['"]\}|set\(\)|b'.*'""", text):
        raise ValueError(f"{text!r:.60} is a printed Python object. Write text, or a list of texts")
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


def is_empty(cell: object) -> bool:
    if isinstance(cell, list):
        return all(map(is_empty, cell))
    is_gap = cell is None or (isinstance(cell, float) and math.isnan(cell))
    return is_gap or (isinstance(cell, str) and not cell.strip())


def text_in(cell: object) -> str:
    if cell is not None and not isinstance(cell, str):
        raise ValueError(f"expected text, but found {cell!r:.60}")
    return tidy(cell or "")


def tidy(text: str) -> str:
    """One spelling of white space and of accents."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def caption_in(cell: object) -> str:
    return check_caption(text_in(cell))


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


def blind_tags(cell: object) -> tuple[str, ...]:
    return {"right": (BLIND_RIGHT,), "wrong": (BLIND_WRONG,)}.get(tidy(str(cell)).lower(), ())


def safe_name(text: str) -> str:
    """Fit for a metric name, a test id and a file name. Empty if nothing is left."""
    plain = unicodedata.normalize("NFKC", text)
    kept = (c if unicodedata.category(c)[0] in "LMN" or c in "._-" else " " for c in plain)
    return "-".join("".join(kept).split()).strip(".-")


def picture_in(cell: object, folder: Path) -> Picture:
    image = picture_or_path(cell)
    return image if isinstance(image, Picture) else picture_at(image, folder)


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


def tables_home() -> Path:
    return data_home() / "tables"


def stored_picture(digest: str) -> Picture:
    return Picture(digest[:16], str(tables_home() / "images" / digest[:2] / digest))


def picture_or_path(cell: object) -> Picture | str:
    """An image that the cell holds becomes a file in the cache, named by its digest."""
    if isinstance(cell, str) and _PRINTED_BYTES.fullmatch(cell):  # As pandas writes a CSV file.
        try:
            cell = ast.literal_eval(cell)
        except (SyntaxError, ValueError) as error:
            raise ValueError(f"cannot read {cell!r:.40}... as an image's bytes") from error
    if isinstance(cell, dict) and cell.keys() & {"bytes", "path"}:  # The Image of `datasets`.
        content = cell.get("bytes")
        cell = content if content and isinstance(content, bytes) else cell.get("path") or content
    if isinstance(cell, bytes | bytearray) and _BASE64.match(cell[:1100].decode("latin-1")):
        cell = cell.decode("latin-1")
    if isinstance(cell, str) and (start := _BASE64.match(cell)):
        cell = _from_base64(cell[start.end() :])
    if isinstance(cell, bytes | bytearray):
        picture = stored_picture(hashlib.sha256(cell).hexdigest())
        if not Path(picture.location).exists():
            write_bytes(Path(picture.location), bytes(cell))
        return picture
    if isinstance(cell, str | os.PathLike | None):
        return os.fspath(cell or "")
    return cell if isinstance(cell, Picture) else _from_pixels(cell)


def _from_base64(text: str) -> bytes:
    try:
        bare = "".join(text.split()).rstrip("=")
        return base64.b64decode(bare + "=" * (-len(bare) % 4), altchars="-_", validate=True)
    except ValueError as error:
        raise ValueError(f"its base64 text ({len(text):,} characters) is cut or damaged") from error


def _from_pixels(image: object) -> Picture:
    if not isinstance(image, Image.Image):
        shown = " ".join(repr(image)[:60].split())
        raise ValueError(
            f"expected a path, an image file's bytes or a PIL image, but found {shown}"
        )
    seen = as_seen(image)
    # Named by its pixels, which unlike a PNG file's bytes are the same on every machine.
    picture = stored_picture(hashlib.sha256(f"{seen.size}".encode() + seen.tobytes()).hexdigest())
    if not Path(picture.location).exists():
        seen.save(content := io.BytesIO(), "PNG", compress_level=1)
        write_bytes(Path(picture.location), content.getvalue())
    return picture
