"""Finding our columns among a table's own."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pytest_vlmcomp.errors import UsageError, unknown_name

MAX_ROWS = 200_000

NEGATIVE = "negative_caption"
FALSE_IMAGE = "negative_image"
SINGLE = ("image", "caption", NEGATIVE)
PAIRED = ("image_0", "image_1", "caption_0", "caption_1")
IMAGES = ("image", FALSE_IMAGE, "image_0", "image_1")
_LAYOUTS = (SINGLE, ("image", "caption", FALSE_IMAGE), PAIRED)
_LABELS = ("id", "subset", "machine_made", "blind_guess")
_KNOWN = (*SINGLE, FALSE_IMAGE, *PAIRED, *_LABELS)
# What image folders and OpenCLIP call them. Used only where no column has our own name.
_OTHER_NAMES = {
    "filename": "image",
    "captions": "caption",
    "text": "caption",
    "filepath": "image",
    "title": "caption",
    **{f"{name.replace('_', '')}filename": name for name in IMAGES},
}
_PANDAS_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__")

TableRow = tuple[str, dict[str, Any]]
"""A row's place, such as `line 7`, and its cells by our column names."""


def check_row_count(count: int, source: object) -> None:
    if count > MAX_ROWS:
        raise UsageError(f"{source} is over the limit of {MAX_ROWS:,} rows.")


class Columns:
    """Finds our columns in one table's headers, and remembers the unused ones."""

    def __init__(self, mapped: Sequence[tuple[str, str]], needs_false: bool = True) -> None:
        """`mapped` has pairs of our name for a column and the table's."""
        self.mapped = mapped
        self._theirs: dict[str, str] = {}
        for ours, theirs in mapped:
            if (column := _our_name(ours)) is None:
                cause = unknown_name("column", ours, _KNOWN)
                raise UsageError(f"{cause} `columns` maps our names to the table's.")
            if column in self._theirs:
                if family(column) not in SINGLE[1:]:
                    raise UsageError(f"`columns` names several columns for {ours!r}. Keep one.")
                column += f"+{len(self._theirs)}"
            self._theirs[column] = theirs
        self.needs_false = needs_false
        self.unused: dict[str, None] = {}

    def count_known(self, header: Sequence[str]) -> int:
        """How many of our columns a row names, to tell a header from a title."""
        theirs = {_folded(name) for _, name in self.mapped} | _OTHER_NAMES.keys()
        return len({_folded(name) for name in header if _our_name(name) or _folded(name) in theirs})

    def find(self, header: Sequence[str], where: str) -> dict[str, int]:
        """Each of our columns that the header has, with its position."""
        mapped = {ours: _position(theirs, header, where) for ours, theirs in self._theirs.items()}
        found = dict(mapped)
        for position, name in enumerate(header):
            column = _our_name(name)
            if position in mapped.values() or column in mapped:
                continue
            if column is None:
                _check_unused(name, where)
            elif found.setdefault(column, position) != position:
                raise UsageError(f"{where}: there are two {column!r} columns. Keep one.")
        for folded, column in _OTHER_NAMES.items():
            for position, name in enumerate(header):
                if _folded(name) == folded and position not in found.values():
                    found.setdefault(column, position)
        layouts = self._layouts({family(name) for name in found}, header, where)
        # The column map chooses between complete layouts.
        asked_for = [layout for layout in layouts if set(map(family, mapped)) & set(layout)]
        wanted = set(_LABELS).union(*(asked_for or layouts))
        if "image" in wanted:
            wanted |= {NEGATIVE, FALSE_IMAGE}
        # Sorted so that negative_caption_2 precedes negative_caption_10, wherever the file has it.
        names = sorted(found, key=lambda name: (len(name), name))
        used = {name: found[name] for name in names if family(name) in wanted}
        for name in (name for position, name in enumerate(header) if position not in used.values()):
            if PAIRED[0] in wanted and _folded(name) in ("image2", "caption2"):
                raise UsageError(f"{where}: a row has at most two images, so {name!r} is too many.")
            if _folded(name) and not _PANDAS_INDEX.fullmatch(name):
                self.unused[name] = None
        return used

    def _layouts(self, found: set[str], header: Sequence[str], where: str) -> list[Sequence[str]]:
        if complete := [layout for layout in _LAYOUTS if found >= set(layout)]:
            return [*complete]
        minimal = SINGLE if self.needs_false else SINGLE[:2]
        if found >= set(minimal):
            return [minimal]
        nearest = max((minimal, PAIRED), key=lambda layout: len(found & set(layout)))
        missing = [name for name in nearest if name not in found]
        mapping = ",".join(f"{name}=ITS_NAME" for name in missing)
        hint = " `vlmcomp make` writes false captions." if missing == [NEGATIVE] else ""
        raise UsageError(
            f"{where}: there is no {missing[0]!r} column among "
            f"{', '.join(map(repr, header[:20])):.300}. "
            f"A table needs {', '.join(minimal)}; or {', '.join(PAIRED)}. "
            f"Rename your columns, or add #{mapping} to the table's path.{hint}"
        )


def _position(theirs: str, header: Sequence[str], where: str) -> int:
    matches = [i for i, name in enumerate(header) if name == theirs] or [
        i for i, name in enumerate(header) if _folded(name) == _folded(theirs)
    ]
    if not matches:
        raise UsageError(f"{where}: {unknown_name('column', theirs, header)}")
    if len(matches) > 1:
        raise UsageError(f"{where}: there are two {theirs!r} columns. Keep one.")
    return matches[0]


def _check_unused(name: str, where: str) -> None:
    """Ignoring a misspelt column of false captions would make the benchmark easier."""
    stem, wanted = _folded(name).rstrip("0123456789"), _folded(NEGATIVE)
    if wanted not in stem and difflib.get_close_matches(stem, [wanted], cutoff=0.9):
        raise UsageError(f"{where}: the column {name!r} looks like {NEGATIVE!r}. Rename it.")


@lru_cache(maxsize=1024)
def _our_name(name: str) -> str | None:
    folded = _folded(name)
    if match := re.fullmatch(r"negativecaptions?([0-9]{0,4})", folded):
        return f"{NEGATIVE}_{int(match[1])}" if match[1] else NEGATIVE
    return next((known for known in _KNOWN if known.replace("_", "") == folded), None)


@lru_cache(maxsize=1024)
def _folded(name: str) -> str:
    """`Negative Caption`, `negative-caption` and `negativeCaption` are one name."""
    return re.sub(r"[\s_.\-\ufeff\u200b]", "", unicodedata.normalize("NFKC", name).casefold())


def family(name: str) -> str:
    """`caption` for `caption+1`, the second of several that are mapped to it."""
    return NEGATIVE if name.startswith(NEGATIVE) else name.partition("+")[0]
