"""Images that a table holds in its cells. Each becomes a file in the cache, named by its digest."""

import ast
import base64
import hashlib
import io
import os
import re
from pathlib import Path

from PIL import Image

from pytest_vlmcomp.examples.picture import Picture, as_seen
from pytest_vlmcomp.sources.downloads import data_home
from pytest_vlmcomp.sources.unpacking import write_image

# Bare base64 is told from a path by the start of a JPEG, PNG, GIF or WebP file, or by its length.
_BASE64 = re.compile(
    r"\s*(?:data:[^,]{0,100};base64,"
    r"|(?=(?:/9j/|iVBORw0K|R0lGOD|UklGR)[\w+/=\s-]{30,}$|[\w+/\r\n-]{1000}))",
    re.ASCII,
)
_PRINTED_BYTES = re.compile(r"""b'.*'|b".*"|\{'(bytes|path)': .*\}""")


def tables_home() -> Path:
    return data_home() / "tables"


def stored_picture(digest: str) -> Picture:
    return Picture(digest[:16], str(tables_home() / "images" / digest[:2] / digest))


def picture_or_path(cell: object) -> Picture | str:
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
            write_image(Path(picture.location), bytes(cell))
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
    seen = as_seen(image.copy())
    # Named by its pixels, which unlike a PNG file's bytes are the same on every machine.
    picture = stored_picture(hashlib.sha256(f"{seen.size}".encode() + seen.tobytes()).hexdigest())
    if not Path(picture.location).exists():
        seen.save(content := io.BytesIO(), "PNG", compress_level=1)
        write_image(Path(picture.location), content.getvalue())
    return picture
