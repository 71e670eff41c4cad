"""A table's rows with their cells checked, whatever its format."""

import re
from dataclasses import dataclass
from pathlib import Path

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import BLIND_RIGHT, BLIND_WRONG
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.tables.cells import (
    FAILED_FORMULAS,
    MAX_NAME,
    PRINTED_GAPS,
    check_caption,
    is_empty,
    listed,
    picture_in,
    text_in,
    tidy,
)
from pytest_vlmcomp.tables.columns import (
    FALSE_IMAGE,
    NEGATIVE,
    PAIRED,
    SINGLE,
    Columns,
    TableRow,
    family,
)
from pytest_vlmcomp.tables.formats import read_table
from pytest_vlmcomp.tables.reference import TableRef

MAX_CAPTIONS = 50
MAX_ID = 200

_CAPTIONS = (*SINGLE[1:], *PAIRED[2:])


@dataclass(frozen=True, slots=True)
class Entry:
    """A row whose cells have been checked. An id or a subset that it lacks is empty."""

    place: str
    id: str
    subset: str
    images: tuple[Picture, ...]
    captions: tuple[str, ...]
    true_captions: int
    is_paired: bool
    machine_made: str
    """What wrote its false captions, unless a person did."""
    tags: tuple[str, ...]

    @property
    def kind(self) -> str:
        """Rows of one kind have the same measures."""
        if len(self.images) == 1:
            return "singles"
        return "pairs" if len(self.captions) > self.true_captions else "false_images"


def read_entries(ref: TableRef, columns: Columns) -> tuple[str, list[Entry]]:
    """What messages call the table, and its rows that are not empty."""
    table = read_table(ref, columns)
    entries = [entry for row in table.rows if (entry := _entry(row, table.source, table.folder))]
    if not entries:
        raise UsageError(f"{table.source} has no rows.")
    return table.source, entries


def _entry(row: TableRow, source: str, folder: Path) -> Entry | None:
    """None for an empty row."""
    column = ""

    def captions_in(wanted: str, required: bool) -> list[str]:
        nonlocal column
        found: list[str] = []
        for column in (name for name in cells if family(name) == wanted):
            cell = cells[column]
            several = cell if isinstance(cell, list) and column not in PAIRED else [cell]
            if found and cell in PRINTED_GAPS:
                raise ValueError(f"{cell} looks like a gap. Leave the cell empty")
            found += [check_caption(text_in(item)) for item in several if not is_empty(item)]
        column = wanted
        if len(found) > MAX_CAPTIONS:
            kind = "false" if wanted == NEGATIVE else "true"
            raise ValueError(f"the row is over the limit of {MAX_CAPTIONS} {kind} captions")
        if required and not found:
            raise ValueError("it is empty")
        return found

    where = f"{source}, {row.place}"
    try:
        cells = {}
        for column, cell in row.cells.items():
            if isinstance(cell, str) and cell in FAILED_FORMULAS:
                raise ValueError(f"{cell} is a spreadsheet formula that failed")
            if isinstance(cell, str) and family(column) in _CAPTIONS:
                cell = listed(cell)
            if not is_empty(cell):
                cells[column] = cell
        if not cells:
            return None
        is_paired = any(name in PAIRED for name in cells)
        if is_paired and any(family(name) in (*SINGLE, FALSE_IMAGE) for name in cells):
            raise UsageError(f"{where}: the row fills both one-image and two-image columns.")
        images = []
        for column in PAIRED[:2] if is_paired else ("image", *cells.keys() & {FALSE_IMAGE}):
            images.append(picture_in(cells.get(column), folder))
        if is_paired:
            true, false = (captions_in(name, required=True) for name in PAIRED[2:])
        else:
            if images[1:] == images[:1]:
                raise ValueError("it is the true image")
            true = captions_in("caption", required=True)
            false = captions_in(NEGATIVE, required=len(images) == 1)
            if len(images) > 1 and len(false) > 1:
                raise ValueError(f"with a {FALSE_IMAGE}, give only the caption that is true of it")
        labels = []
        for column, limit in (("id", MAX_ID), ("subset", MAX_NAME)):
            labels.append(_label(cells.get(column), limit))
    except ValueError as error:
        raise UsageError(f"{where}: {column}: {error}.") from error
    id_, subset = labels
    maker = tidy(str(cells.get("machine_made", "")))[:MAX_NAME]
    if maker.lower() in ("false", "no", "0", "0.0"):
        maker = ""
    blind = {"right": (BLIND_RIGHT,), "wrong": (BLIND_WRONG,)}
    tags = blind.get(tidy(str(cells.get("blind_guess", ""))).lower(), ())
    return Entry(
        row.place, id_, subset, tuple(images), (*true, *false), len(true), is_paired, maker, tags
    )


def _label(cell: object, limit: int) -> str:
    label = text_in(cell)
    if len(label) > limit:
        raise ValueError(f"it is over the limit of {limit} characters")
    # pandas and spreadsheets write 12 as 12.0 once its column has a gap.
    return label.removesuffix(".0") if re.fullmatch(r"[0-9]+\.0", label) else label
