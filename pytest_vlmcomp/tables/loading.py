"""A user's own benchmark, from a table on disk or on the Hub."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.captions import words_of
from pytest_vlmcomp.examples.example import Benchmark, DataRequest, Example, Subset
from pytest_vlmcomp.examples.measure import usual_measures
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.files.digests import digest_of
from pytest_vlmcomp.tables import text as table_text
from pytest_vlmcomp.tables.arrow import read_hub, read_parquet
from pytest_vlmcomp.tables.cells import (
    MAX_NAME,
    check_caption,
    picture_at,
    safe_name,
    stored_path,
    tidy,
)
from pytest_vlmcomp.tables.columns import (
    FALSE_IMAGE,
    NEGATIVE,
    PAIRED,
    SINGLE,
    Columns,
    TableRow,
    check_row_count,
    family,
)
from pytest_vlmcomp.tables.reference import HUB_SCHEME, TableRef

MAX_CAPTIONS = 50
MAX_ID = 200

_KINDS = {
    "singles": "one image",
    "pairs": "two images and a caption for each",
    "false_images": "a false image and no false caption",
}

_READERS: dict[str, Callable[[Path, Columns], Iterable[TableRow]]] = {
    ".csv": table_text.read_delimited,
    ".tsv": table_text.read_delimited,
    ".jsonl": table_text.read_json_lines,
    ".ndjson": table_text.read_json_lines,
    ".json": table_text.read_json,
    ".parquet": read_parquet,
}


@dataclass(frozen=True, slots=True)
class _Entry:
    """A row whose cells have been checked. An id or a subset that it lacks is empty."""

    place: str
    id: str
    subset: str
    images: tuple[Picture, ...]
    captions: tuple[str, ...]
    true_captions: int
    is_paired: bool

    @property
    def kind(self) -> str:
        """Rows of one kind have the same measures."""
        if len(self.images) == 1:
            return "singles"
        return "pairs" if len(self.captions) > self.true_captions else "false_images"


def table_name(ref: TableRef) -> str:
    """The benchmark's name, without reading the table."""
    if ref.location.startswith(HUB_SCHEME):
        repository, config = ref.hub_parts()
        own = repository.rpartition("/")[2] + (f"-{config}" if config else "")
    else:
        own = Path(ref.location).stem
    name = safe_name(ref.name or own)
    if not name or len(name) > MAX_NAME:
        raise UsageError(
            f"{ref.location}: {ref.name or own!r:.120} cannot name a benchmark. "
            f"Pass name= to the marker, with 1 to {MAX_NAME} letters or digits."
        )
    return name


def load_table(ref: TableRef, request: DataRequest) -> Benchmark:
    """Every row of every subset. The catalogue applies the request."""
    name = table_name(ref)
    entries = _entries(ref, needs_false=True)
    if request.protocol == "standard":
        _check_false_captions(entries, ref.location)
    subsets = tuple(
        _subset(name, subset, members, ref.location)
        for subset, members in _by_subset(entries, ref.location).items()
    )
    _check_metric_names(subsets, ref.location)
    return Benchmark(name, tuple(subset.name for subset in subsets), subsets)


def captioned_pictures(ref: TableRef) -> dict[Picture, tuple[str, ...]]:
    """Each picture of a table with all its true captions. False ones need not be there."""
    found: dict[Picture, dict[str, None]] = {}
    for entry in _entries(ref, needs_false=False):
        found.setdefault(entry.images[0], {}).update(
            dict.fromkeys(entry.captions[: entry.true_captions])
        )
        if entry.kind == "pairs":
            found.setdefault(entry.images[1], {})[entry.captions[-1]] = None
    return {picture: tuple(captions) for picture, captions in found.items()}


def _entries(ref: TableRef, needs_false: bool) -> list[_Entry]:
    folder = Path(ref.location).parent
    entries = []
    try:
        for count, row in enumerate(_read(ref, Columns(ref.columns, needs_false)), 1):
            check_row_count(count, ref.location)
            if entry := _entry(row, ref.location, folder, needs_false):
                entries.append(entry)
    except OSError as error:
        raise UsageError(f"Cannot read {ref.location}: {error.strerror or error}.") from error
    if not entries:
        raise UsageError(f"{ref.location} has no rows.")
    return entries


def _read(ref: TableRef, columns: Columns) -> Iterable[TableRow]:
    if ref.location.startswith(HUB_SCHEME):
        return read_hub(ref, columns)
    path = Path(ref.location)
    if ref.split or ref.revision:
        raise UsageError(f"{path}: split= and revision= are for Hub data sets (hf:OWNER/NAME).")
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise UsageError(f"{path}: a table's name must end in one of {', '.join(_READERS)}.")
    if not path.is_file():
        raise UsageError(f"There is no file {path}. A table's path is relative to the test file.")
    return reader(path, columns)


def _entry(row: TableRow, source: str, folder: Path, needs_false: bool) -> _Entry | None:
    """None for an empty row."""
    column = ""

    def captions_in(wanted: str, required: bool) -> list[str]:
        nonlocal column
        found = []
        for column in (name for name in cells if family(name) == wanted):
            cell = cells[column]
            several = cell if isinstance(cell, list) and column not in PAIRED else [cell]
            found += [check_caption(_text(item)) for item in several if not _is_empty(item)]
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
            if not _is_empty(cell):
                cells[column] = cell
        if not cells:
            return None
        is_paired = any(name in PAIRED for name in cells)
        if is_paired and any(family(name) in (*SINGLE, FALSE_IMAGE) for name in cells):
            raise UsageError(f"{where}: the row fills both one-image and two-image columns.")
        images = []
        for column in PAIRED[:2] if is_paired else ("image", *cells.keys() & {FALSE_IMAGE}):
            images.append(_picture(cells.get(column), folder))
        if is_paired:
            true, false = (captions_in(name, required=True) for name in PAIRED[2:])
        else:
            if images[1:] == images[:1]:
                raise ValueError("it is the true image")
            true = captions_in("caption", required=True)
            false = captions_in(NEGATIVE, required=needs_false and len(images) == 1)
            if len(images) > 1 and len(false) > 1:
                raise ValueError(f"with a {FALSE_IMAGE}, give only the caption that is true of it")
        labels = []
        for column, limit in (("id", MAX_ID), ("subset", MAX_NAME)):
            labels.append(_label(cells.get(column), limit))
    except ValueError as error:
        raise UsageError(f"{where}: {column}: {error}.") from error
    id_, subset = labels
    return _Entry(row.place, id_, subset, tuple(images), (*true, *false), len(true), is_paired)


def _is_empty(cell: object) -> bool:
    if isinstance(cell, list):
        return all(map(_is_empty, cell))
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _text(cell: object) -> str:
    if cell is not None and not isinstance(cell, str):
        raise ValueError(f"expected text, but found {cell!r:.60}")
    return tidy(cell or "")


def _label(cell: object, limit: int) -> str:
    label = _text(cell)
    if len(label) > limit:
        raise ValueError(f"it is over the limit of {limit} characters")
    # pandas and spreadsheets write 12 as 12.0 once its column has a gap.
    return label.removesuffix(".0") if re.fullmatch(r"[0-9]+\.0", label) else label


def _picture(cell: object, folder: Path) -> Picture:
    if isinstance(cell, dict) and "stored" in cell:
        return Picture(cell["stored"][:16], str(stored_path(cell["stored"])))
    if isinstance(cell, dict) and "path" in cell:  # The Image feature of `datasets`, as JSON.
        cell = cell["path"]
    if cell is not None and not isinstance(cell, str):
        raise ValueError(f"expected a path, but found {cell!r:.60}")
    return picture_at(cell or "", folder)


def _check_false_captions(entries: Sequence[_Entry], source: str) -> None:
    """The standard protocol drops a false caption that has the true one's words."""
    for entry in entries:
        words = [words_of(caption) for caption in entry.captions]
        true, false = words[: entry.true_captions], words[entry.true_captions :]
        if false and not entry.is_paired and all(other in true for other in false):
            raise UsageError(
                f"{source}, {entry.place}: the row has no false caption whose words differ from "
                f"the true one, {entry.captions[true.index(false[0])][:200]!r}."
            )


def _by_subset(entries: Sequence[_Entry], source: str) -> dict[str, list[_Entry]]:
    """Subsets in alphabetical order, so that sorting the table changes no result."""
    subsets: dict[str, list[_Entry]] = {}
    if not any(entry.subset for entry in entries):
        # `all` is the benchmark's total, so it can name a subset only if there is no other.
        is_one = {entry.kind for entry in entries} in ({"singles"}, {"false_images"})
        for entry in entries:
            subsets.setdefault("all" if is_one else entry.kind, []).append(entry)
        return dict(sorted(subsets.items()))
    firsts: dict[str, _Entry] = {}
    for entry in entries:
        where = f"{source}, {entry.place}"
        name = safe_name(entry.subset)
        if not name:
            raise UsageError(
                f"{where}: other rows have a subset, so this one needs one too, "
                "with a letter or a digit in it."
            )
        first = firsts.setdefault(name.casefold(), entry)
        if first.subset != entry.subset:
            raise UsageError(
                f"{where}: the subset {entry.subset!r} is too like {first.subset!r} on "
                f"{first.place}. Spell them the same, or give them different names."
            )
        if first.kind != entry.kind:
            raise UsageError(
                f"{where}: the subset {entry.subset!r} mixes rows with {_KINDS[entry.kind]} and "
                f"rows with {_KINDS[first.kind]} (see {first.place}). "
                "Give each kind its own subset."
            )
        subsets.setdefault(name, []).append(entry)
    return dict(sorted(subsets.items()))


def _subset(benchmark: str, name: str, entries: Sequence[_Entry], source: str) -> Subset:
    examples = []
    places: dict[str, str] = {}
    copies: Counter[str] = Counter()
    for entry in entries:
        id_ = entry.id
        if not id_:
            several = [entry.true_captions] if entry.true_captions > 1 else []
            content = digest_of([[i.name for i in entry.images], entry.captions, *several])[:12]
            copies[content] += 1
            id_ = content if copies[content] == 1 else f"{content}-{copies[content]}"
        if id_ in places:
            raise UsageError(f"{source}, {entry.place}: the id {id_!r} is also on {places[id_]}.")
        places[id_] = entry.place
        examples.append(
            Example(
                benchmark,
                name,
                id_,
                entry.images,
                entry.captions,
                true_captions=entry.true_captions,
            )
        )
    measures = usual_measures(name, examples[0].shape, f"{name}_" if entries[0].subset else "")
    return Subset(name, tuple(examples), source=source, measures=measures)


def _check_metric_names(subsets: Sequence[Subset], source: str) -> None:
    taken = {"all": "the benchmark's total"} if len(subsets) > 1 else {}
    for subset in subsets:
        for measure in subset.measures:
            if measure.name != subset.name:
                taken[measure.name] = f"a metric of {subset.name!r}"
    for subset in subsets:
        if subset.name in taken:
            raise UsageError(
                f"{source}: the subset {subset.name!r} has the name of {taken[subset.name]}. "
                "Rename it."
            )
