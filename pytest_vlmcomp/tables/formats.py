"""Which reader a table needs, and the readers of workbooks, folders and rows in memory."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError, VlmcompError, needing
from pytest_vlmcomp.files.text_files import IMAGE_ENDINGS, check_size, read_text
from pytest_vlmcomp.tables import arrow, text
from pytest_vlmcomp.tables.cells import plain
from pytest_vlmcomp.tables.columns import IMAGES, MAX_ROWS, Columns, TableRow, check_row_count
from pytest_vlmcomp.tables.reference import HUB_SCHEME, TableRef, path_of

_READERS: dict[str, Callable[[Path, Columns], Iterable[TableRow]]] = {
    ".csv": text.read_delimited,
    ".tsv": text.read_delimited,
    ".jsonl": text.read_json_lines,
    ".ndjson": text.read_json_lines,
    ".json": text.read_json,
    ".parquet": arrow.read_file,
    ".tar": arrow.read_file,
}
ENDINGS = (*_READERS, ".xlsx")
_SAVED = "state.json"
"""What `save_to_disk` leaves in the folder of each split."""


def is_table(name: str, folder: Path) -> bool:
    """True if the text names a table. The caller has ruled out built-in benchmarks."""
    if name.startswith(HUB_SCHEME):
        return True
    path = path_of(name, folder)
    is_spelt_as_path = name.startswith((".", "/", "~")) or name.endswith(("/", "\\"))
    if is_spelt_as_path or path.suffix.lower() in ENDINGS or path.is_file():
        return True
    return path.is_dir() and bool(_tables_in(path) or _splits_in(path))


@dataclass(frozen=True, slots=True)
class Table:
    source: str
    """What messages call it."""
    folder: Path
    """Where its image paths start."""
    rows: Sequence[TableRow]


def read_table(ref: TableRef, columns: Columns) -> Table:
    try:
        source, folder, rows = _open(ref, columns)
        table = Table(source, Path(ref.images or folder), list(islice(rows, MAX_ROWS + 1)))
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"Cannot read {ref.location}: {error}.") from error
    check_row_count(len(table.rows), source)
    return table


def _open(ref: TableRef, columns: Columns) -> tuple[str, Path, Iterable[TableRow]]:
    if ref.location.startswith(HUB_SCHEME):
        return ref.location, Path(), arrow.read_hub(ref, columns)
    if ref.revision:
        raise UsageError(f"{ref.location}: revision= is for Hub data sets (hf:OWNER/NAME).")
    if ref.rows is not None:
        return ref.location, Path.cwd(), _read_memory(ref, columns)
    path = Path(ref.location)
    tables = _tables_in(path)
    if path.is_dir() and not tables and (splits := _splits_in(path)):
        return _open(replace(ref, location=splits[ref.choose_split(splits)], split=None), columns)
    if len(tables) > 1:
        raise UsageError(f"{path} holds {' and '.join(t.name for t in tables)}. Name one of them.")
    path = tables[0] if tables else path
    ending = path.suffix.lower()
    if not path.exists() and ending in (*ENDINGS, ""):
        raise UsageError(f"There is no file {path}. In a marker, a path starts at the test file.")
    if ending == ".xlsx":
        return str(path), path.parent, _read_workbook(path, ref, columns)
    ref.refuse_split()
    if path.is_dir():
        return str(path), path, _read_folder(path, columns)
    if tables and path.name == _SAVED:
        return ref.location, path.parent, arrow.read_file(path.parent, columns)
    if ending not in _READERS:
        raise UsageError(f"{path}: a table's name must end in one of {', '.join(ENDINGS)}.")
    return str(path), path.parent, _READERS[ending](path, columns)


def _tables_in(folder: Path) -> list[Path]:
    names = (_SAVED, *(f"metadata{ending}" for ending in ENDINGS))
    return [folder / name for name in names if (folder / name).is_file()]


def _splits_in(folder: Path) -> dict[str, str]:
    return {inner.name: str(inner) for inner in sorted(folder.glob("*/")) if _tables_in(inner)}


def _read_folder(folder: Path, columns: Columns) -> Iterator[TableRow]:
    """Images with a caption on each line of NAME.caption or NAME.txt, or WebDataset shards."""
    paths = sorted(
        path for path in folder.rglob("*") if "/." not in f"/{path.relative_to(folder).as_posix()}"
    )
    # Taggers write NAME.txt too, so NAME.caption goes first.
    sidecars = {
        p.with_suffix(""): p for end in (".txt", ".caption") for p in paths if p.suffix == end
    }
    photos = [path for path in paths if path.suffix.lower() in IMAGE_ENDINGS]
    if not any(photo.with_suffix("") in sidecars for photo in photos):
        if shards := [path for path in paths if path.suffix == ".tar"]:
            yield from (row for shard in shards for row in arrow.read_file(shard, columns))
            return
        raise UsageError(
            f"{folder} holds no table. A folder needs metadata.csv or the like, NAME.txt or "
            "NAME.caption beside each image, WebDataset shards, or the files of save_to_disk."
        )
    columns.find(["image", "caption"], str(folder))
    owners: dict[Path, Path] = {}
    for photo in photos:
        sidecar, name = sidecars.get(photo.with_suffix("")), photo.relative_to(folder).as_posix()
        if sidecar and owners.setdefault(sidecar, photo) != photo:
            raise UsageError(
                f"{sidecar} could describe {owners[sidecar].name} or {photo.name}. Rename one."
            )
        lines = read_text(sidecar).splitlines() if sidecar else None
        yield name, {"image": name, "caption": lines}


def _read_workbook(path: Path, ref: TableRef, columns: Columns) -> Iterator[TableRow]:
    """Each sheet that has our columns counts as a split."""
    with needing("excel", f"Reading {path.name}"):
        from openpyxl import load_workbook
        from openpyxl.utils.escape import unescape

    def rows_of(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
        sheet.reset_dimensions()  # Some programs declare a size that leaves rows out.
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            yield number, [unescape(c) if isinstance(c, str) else plain(c) for c in row]

    def header_of(sheet: Any) -> tuple[int, int, list[str]]:
        top = islice(rows_of(sheet), text.MAX_TITLE_LINES + 1)
        headers = [(number, [str(cell or "") for cell in row]) for number, row in top]
        counted = ((columns.count_known(names), number, names) for number, names in headers)
        return max(counted, key=lambda header: header[0], default=(0, 0, []))

    check_size(path)
    try:
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            headers = {sheet.title: header_of(sheet) for sheet in book.worksheets}
            least = min(2, max(count for count, _, _ in headers.values()))
            title = ref.choose_split([name for name in headers if headers[name][0] >= least])
            _, start, header = headers[title]
            positions = columns.find(header, f"{path}, sheet {title!r}, row {start}")
            for number, row in islice(rows_of(book[title]), start, None):
                if any(row) and row != header:
                    cells = {name: row[i] for name, i in positions.items() if i < len(row)}
                    yield f"row {number}", cells
    except VlmcompError:
        raise
    except Exception as error:  # The library passes on what its ZIP and XML readers raise.
        raise UsageError(f"Cannot read {path} as an Excel workbook: {error}") from error


def _read_memory(ref: TableRef, columns: Columns) -> Iterable[TableRow]:
    rows: Any = ref.rows
    # Both are slow to import, and a caller with one of their tables has done so already.
    datasets, pandas = sys.modules.get("datasets"), sys.modules.get("pandas")
    if datasets and isinstance(rows, datasets.DatasetDict):
        rows = rows[ref.choose_split(rows)]
    else:
        ref.refuse_split()
    if datasets and isinstance(rows, datasets.Dataset):
        return arrow.read_dataset(rows, ref.location, columns)
    if pandas and isinstance(rows, pandas.DataFrame):
        columns.find([*map(str, rows.columns)], ref.location)  # Dicts would hide a repeated column.
        rows = rows.rename(columns=str).to_dict("records")
    if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
        raise UsageError(
            "A table is a path, a datasets.Dataset, a DataFrame or a list with a dict for each "
            f"row, not a {type(rows).__name__}."
        )
    numbered = ((f"row {number}", row) for number, row in enumerate(rows, 1))
    return (
        (place, {name: cell if name in IMAGES else plain(cell) for name, cell in row.items()})
        for place, row in text.object_rows(ref.location, numbered, columns)
    )
