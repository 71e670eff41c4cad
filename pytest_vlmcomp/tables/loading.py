"""A user's own benchmark, from a table."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Benchmark, DataRequest, Example, Subset, words_of
from pytest_vlmcomp.examples.measure import usual_measures
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.tables import cells
from pytest_vlmcomp.tables.cells import MAX_NAME, is_empty, safe_name, text_in, tidy
from pytest_vlmcomp.tables.columns import FALSE_IMAGE, NEGATIVE, PAIRED, SINGLE, Columns, family
from pytest_vlmcomp.tables.formats import ENDINGS, Table, read_table
from pytest_vlmcomp.tables.reference import HUB_SCHEME, TableRef
from pytest_vlmcomp.wording import some

MAX_CAPTIONS = 50
MAX_ID = 200

T = TypeVar("T")
_CAPTION_COLUMNS = (*SINGLE[1:], *PAIRED[2:])


def table_name(ref: TableRef) -> str:
    """The benchmark's name, without reading the table."""
    if ref.location.startswith(HUB_SCHEME):
        repository, config = ref.hub_parts()
        own = repository.rpartition("/")[2] + (f"-{config}" if config else "")
    else:
        path = Path(ref.location)
        own = path.stem if path.suffix.lower() in ENDINGS else path.name
    name = safe_name(ref.name or own)
    if not name or len(name) > MAX_NAME:
        raise UsageError(
            f"{ref.location}: {ref.name or own!r:.120} cannot name a benchmark. "
            f"Pass name= to the marker, with 1 to {MAX_NAME} letters or digits."
        )
    return name


def load_table(ref: TableRef, request: DataRequest) -> Benchmark:
    """Every row of every subset. The catalogue applies the rest of the request."""
    name, columns = table_name(ref), Columns(ref.columns)
    table = read_table(ref, columns)
    rows = {}
    try:
        for place, row in table.rows:
            if example := _at(place, _example, name, row, table.folder, request):
                rows[place] = example
        subsets = tuple(_subset(*part, table.source) for part in sorted(_by_subset(rows).items()))
    except ValueError as error:
        raise UsageError(f"{table.source}, {error}.") from error
    if not subsets:
        raise UsageError(f"{table.source} has no rows.")
    _check_metric_names(subsets, table.source)
    notes = tuple(f"{name}: {note}" for note in _notes(table, len(rows), columns))
    return Benchmark(name, tuple(subset.name for subset in subsets), subsets, notes=notes)


def _at(place: str, read: Callable[..., T], *arguments: object) -> T:
    """Call `read`, and start its error's message with the row or column that it was reading."""
    try:
        return read(*arguments)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from error


def _example(
    benchmark: str, typed: Mapping[str, object], folder: Path, request: DataRequest
) -> Example | None:
    """None for an empty row. An id or a subset that the row lacks is left empty."""
    row = {column: _at(column, _parsed, column, cell) for column, cell in typed.items()}
    row = {column: cell for column, cell in row.items() if not is_empty(cell)}
    if not row:
        return None
    is_paired = any(column in PAIRED for column in row)
    if is_paired and any(family(column) in (*SINGLE, FALSE_IMAGE) for column in row):
        raise ValueError("the row fills both one-image and two-image columns")
    columns = PAIRED[:2] if is_paired else ("image", *row.keys() & {FALSE_IMAGE})
    images = tuple(_at(column, cells.picture_in, row.get(column), folder) for column in columns)
    true = _captions(row, "caption_0" if is_paired else "caption")
    false = _captions(row, "caption_1" if is_paired else NEGATIVE, optional=FALSE_IMAGE in row)
    if FALSE_IMAGE in row and images[0] == images[1]:
        raise ValueError(f"{FALSE_IMAGE}: it is the true image")
    if FALSE_IMAGE in row and len(false) > 1:
        raise ValueError(f"with a {FALSE_IMAGE}, give only the caption that is true of it")
    if false and not is_paired and request.protocol == "standard":
        # The protocol drops a false caption that has a true one's words.
        words = {tuple(words_of(caption)): caption for caption in true}
        if all(tuple(words_of(caption)) in words for caption in false):
            same = words[tuple(words_of(false[0]))][:200]
            raise ValueError(f"the row has no false caption whose words differ from {same!r}")
    id_ = _at("id", _label, row.get("id"), MAX_ID)
    subset = _at("subset", _label, row.get("subset"), MAX_NAME)
    tags = cells.blind_tags(row.get("blind_guess"))
    captions = (*true, *false)
    return Example(benchmark, subset, id_, images, captions, tags=tags, true_captions=len(true))


def _parsed(column: str, cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    if cell in cells.FAILED_FORMULAS:
        raise ValueError(f"{cell} is a spreadsheet formula that failed")
    return cells.listed(cell) if family(column) in _CAPTION_COLUMNS else cell


def _captions(row: Mapping[str, Any], wanted: str, optional: bool = False) -> list[str]:
    """The captions in all of the row's columns of one family."""
    found: list[str] = []
    for column, cell in row.items():
        if family(column) != wanted:
            continue
        if found and cell in cells.PRINTED_GAPS:
            raise ValueError(f"{column}: {cell} looks like a gap. Leave the cell empty")
        items = cell if isinstance(cell, list) and column not in PAIRED else [cell]
        found += [_at(column, cells.caption_in, item) for item in items if not is_empty(item)]
    if len(found) > MAX_CAPTIONS:
        kind = "false" if wanted == NEGATIVE else "true"
        raise ValueError(f"the row is over the limit of {MAX_CAPTIONS} {kind} captions")
    if not found and not optional:
        raise ValueError(f"{wanted}: it is empty")
    return found


def _label(cell: object, limit: int) -> str:
    label = text_in(cell)
    if len(label) > limit:
        raise ValueError(f"it is over the limit of {limit} characters")
    # pandas and spreadsheets write 12 as 12.0 once its column has a gap.
    return label.removesuffix(".0") if re.fullmatch(r"[0-9]+\.0", label) else label


def _kind(row: Example) -> str:
    """Rows of one kind have the same measures."""
    if len(row.images) == 1:
        return "singles"
    return "pairs" if len(row.captions) > row.true_captions else "false_images"


def _by_subset(rows: Mapping[str, Example]) -> dict[str, dict[str, Example]]:
    """The rows of each subset, by their place in the table."""
    subsets: defaultdict[str, dict[str, Example]] = defaultdict(dict)
    if not any(row.subset for row in rows.values()):
        # `all` is the benchmark's total, so it can name a subset only if there is no other.
        is_one = set(map(_kind, rows.values())) in ({"singles"}, {"false_images"})
        for place, row in rows.items():
            subsets["all" if is_one else _kind(row)][place] = row
        return subsets
    firsts: dict[str, tuple[str, Example]] = {}
    for place, row in rows.items():
        if not (name := safe_name(row.subset)):
            raise ValueError(
                f"{place}: other rows have a subset, so this one needs one too, "
                "with a letter or a digit in it"
            )
        first_place, first = firsts.setdefault(name.casefold(), (place, row))
        if first.subset != row.subset:
            raise ValueError(
                f"{place}: the subset {row.subset!r} is too like {first.subset!r} on "
                f"{first_place}. Spell them the same, or give them different names"
            )
        if _kind(first) != _kind(row):
            raise ValueError(
                f"{place}: the subset {row.subset!r} mixes {_kind(row)} with {_kind(first)} "
                f"(see {first_place}). Give each kind of row its own subset"
            )
        subsets[name][place] = row
    return subsets


def _subset(name: str, rows: Mapping[str, Example], source: str) -> Subset:
    examples = []
    places: dict[str, str] = {}
    copies: Counter[str] = Counter()
    for place, row in rows.items():
        id_ = row.id
        if not id_:
            several = [row.true_captions] if row.true_captions > 1 else []
            content = digest_of([[image.name for image in row.images], row.captions, *several])[:12]
            copies[content] += 1
            id_ = content if copies[content] == 1 else f"{content}-{copies[content]}"
        if places.setdefault(id_, place) != place:
            raise ValueError(f"{place}: the id {id_!r} is also on {places[id_]}")
        examples.append(replace(row, subset=name, id=id_))
    prefix = f"{name}_" if any(row.subset for row in rows.values()) else ""
    measures = usual_measures(name, examples[0].shape, prefix)
    return Subset(name, tuple(examples), source=source, measures=measures)


def _check_metric_names(subsets: Sequence[Subset], source: str) -> None:
    taken = {"all": "the benchmark's total"} if len(subsets) > 1 else {}
    for subset in subsets:
        others = (measure.name for measure in subset.measures if measure.name != subset.name)
        taken |= dict.fromkeys(others, f"a metric of {subset.name!r}")
    for name in (subset.name for subset in subsets if subset.name in taken):
        raise UsageError(f"{source}: the subset {name!r} has the name of {taken[name]}. Rename it.")


def _notes(table: Table, rows: int, columns: Columns) -> Iterator[str]:
    filled = (row.get("machine_made") for _, row in table.rows)
    typed = (tidy(str(cell))[:MAX_NAME] for cell in filled if not is_empty(cell))
    if makers := Counter(name for name in typed if name.lower() not in ("false", "no", "0", "0.0")):
        named = [maker for maker in makers if maker.lower() not in ("true", "yes", "1", "1.0")]
        by = f" ({some(named, 3)})" if named else ""
        yield f"{makers.total():,} of {rows:,} rows have machine-made false captions{by}."
    if unused := [f"{name!r:.40}" for name in columns.unused]:
        yield f"these columns were not used: {some(unused, 12)}."
