"""Finding our columns among a table's own."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from pytest_vlmcomp.errors import UsageError, unknown_name

MAX_ROWS = 200_000

NEGATIVE = "negative_caption"
SINGLE = ("image", "caption", NEGATIVE)
PAIRED = ("image_0", "image_1", "caption_0", "caption_1")
IMAGES = ("image", "image_0", "image_1")
_KNOWN = (*SINGLE, *PAIRED, "id", "subset")

ColumnMap = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """`line 7`, or `row 7` in a format without lines."""
    cells: Mapping[str, object]
    """By our column names."""


def check_column_map(columns: ColumnMap) -> None:
    for ours, _ in columns:
        if _our_name(ours) is None:
            cause = unknown_name("column", ours, _KNOWN)
            raise UsageError(f"{cause} `columns` maps our names to the table's.")


def check_row_count(count: int, source: object) -> None:
    if count > MAX_ROWS:
        raise UsageError(f"{source} is over the limit of {MAX_ROWS:,} rows.")


def limited(rows: Iterable[Row], source: object) -> Iterator[Row]:
    for count, row in enumerate(rows, 1):
        check_row_count(count, source)
        yield row


def count_known(header: Sequence[str], columns: ColumnMap) -> int:
    """How many of our columns a row names, to tell a header from a title."""
    theirs = {_bare(name) for _, name in columns}
    return len({_bare(name) for name in header if _our_name(name) or _bare(name) in theirs})


def find_columns(header: Sequence[str], columns: ColumnMap, where: str) -> dict[str, int]:
    """Each of our columns that the header has, with its position."""
    found: dict[str, int] = {}
    for ours, theirs in columns:
        found[_our_name(ours) or ours] = _position(theirs, header, where)
    mapped = dict(found)
    for position, name in enumerate(header):
        if position in mapped.values() or _our_name(name) in mapped:
            continue
        column = _our_name(name)
        if column is None:
            _check_unused(name, where)
        elif found.setdefault(column, position) != position:
            raise UsageError(f"{where}: there are two {column!r} columns. Keep one.")
    return _keep_layouts(found, mapped, header, where)


def _keep_layouts(
    found: dict[str, int], mapped: Mapping[str, int], header: Sequence[str], where: str
) -> dict[str, int]:
    """Drop the columns of a layout that is incomplete, or that the column map passes over."""
    layouts = [
        layout for layout in (SINGLE, PAIRED) if set(layout) <= {_family(name) for name in found}
    ]
    if not layouts:
        nearest = max((SINGLE, PAIRED), key=lambda layout: len(found.keys() & layout))
        missing = next(name for name in nearest if name not in map(_family, found))
        raise UsageError(
            f"{where}: there is no {missing!r} column among {_listed(header)}. "
            f"A table needs {', '.join(SINGLE)}; or {', '.join(PAIRED)}. "
            f"Rename a column, or pass columns={{{missing!r}: ITS_NAME}} to the marker."
        )
    asked_for = [layout for layout in layouts if {_family(name) for name in mapped} & set(layout)]
    wanted = {"id", "subset"}.union(*(asked_for or layouts))
    if PAIRED[0] in wanted:
        for name in header:
            if _bare(name) in ("image2", "caption2") and header.index(name) not in found.values():
                raise UsageError(f"{where}: a row has at most two images, so {name!r} is too many.")
    return {name: found[name] for name in sorted(found, key=_order) if _family(name) in wanted}


def _position(theirs: str, header: Sequence[str], where: str) -> int:
    matches = [i for i, name in enumerate(header) if name == theirs] or [
        i for i, name in enumerate(header) if _bare(name) == _bare(theirs)
    ]
    if not matches:
        raise UsageError(f"{where}: {unknown_name('column', theirs, header)}")
    if len(matches) > 1:
        raise UsageError(f"{where}: there are two {theirs!r} columns. Keep one.")
    return matches[0]


def _check_unused(name: str, where: str) -> None:
    """Passing over a misspelt column of false captions would make the benchmark easier."""
    stem, wanted = _bare(name).rstrip("0123456789"), _bare(NEGATIVE)
    if wanted not in stem and difflib.get_close_matches(stem, [wanted], cutoff=0.9):
        raise UsageError(f"{where}: the column {name!r} looks like {NEGATIVE!r}. Rename it.")


@lru_cache(maxsize=1024)
def _our_name(name: str) -> str | None:
    bare = _bare(name)
    if match := re.fullmatch(r"negativecaptions?([0-9]{0,4})", bare):
        return f"{NEGATIVE}_{int(match[1])}" if match[1] else NEGATIVE
    return next((known for known in _KNOWN if known.replace("_", "") == bare), None)


def _bare(name: str) -> str:
    """`Negative Caption`, `negative-caption` and `negativeCaption` are one name."""
    return re.sub(r"[\s_.\-\ufeff\u200b]", "", unicodedata.normalize("NFKC", name).casefold())


def _family(name: str) -> str:
    return NEGATIVE if name.startswith(NEGATIVE) else name


def _order(name: str) -> tuple[int, str]:
    """Puts negative_caption_2 before negative_caption_10, wherever the file has them."""
    return len(name), name


def _listed(header: Sequence[str]) -> str:
    return f"{', '.join(repr(name) for name in header[:20]):.300}"
