"""A user's own benchmark, from a table."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Benchmark, DataRequest, Example, Subset, words_of
from pytest_vlmcomp.examples.measure import usual_measures
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.tables.cells import MAX_NAME, safe_name
from pytest_vlmcomp.tables.columns import Columns
from pytest_vlmcomp.tables.entries import Entry, read_entries
from pytest_vlmcomp.tables.formats import ENDINGS
from pytest_vlmcomp.tables.reference import HUB_SCHEME, TableRef
from pytest_vlmcomp.wording import some

_KINDS = {
    "singles": "one image",
    "pairs": "two images and a caption for each",
    "false_images": "a false image and no false caption",
}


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
    """Every row of every subset. The catalogue applies the request."""
    name = table_name(ref)
    columns = Columns(ref.columns)
    source, entries = read_entries(ref, columns)
    if request.protocol == "standard":
        _check_false_captions(entries, source)
    subsets = tuple(
        _subset(name, subset, members, source)
        for subset, members in _by_subset(entries, source).items()
    )
    _check_metric_names(subsets, source)
    notes = tuple(f"{name}: {note}" for note in _notes(entries, columns.unused))
    return Benchmark(name, tuple(subset.name for subset in subsets), subsets, notes=notes)


def _notes(entries: Sequence[Entry], unused: Collection[str]) -> Iterator[str]:
    if makers := Counter(entry.machine_made for entry in entries if entry.machine_made):
        named = [maker for maker in makers if maker.lower() not in ("true", "yes", "1", "1.0")]
        by = f" ({some(named, 3)})" if named else ""
        yield f"{makers.total():,} of {len(entries):,} rows have machine-made false captions{by}."
    if unused:
        yield f"these columns were not used: {some([f'{name!r:.40}' for name in unused], 12)}."


def _check_false_captions(entries: Sequence[Entry], source: str) -> None:
    """Refuse a row whose false captions all have a true one's words: none would be left."""
    for entry in entries:
        words = [words_of(caption) for caption in entry.captions]
        true, false = words[: entry.true_captions], words[entry.true_captions :]
        if false and not entry.is_paired and all(other in true for other in false):
            raise UsageError(
                f"{source}, {entry.place}: the row has no false caption whose words differ from "
                f"the true one, {entry.captions[true.index(false[0])][:200]!r}."
            )


def _by_subset(entries: Sequence[Entry], source: str) -> dict[str, list[Entry]]:
    """Subsets in alphabetical order, so that sorting the table changes no result."""
    subsets: dict[str, list[Entry]] = {}
    if not any(entry.subset for entry in entries):
        # `all` is the benchmark's total, so it can name a subset only if there is no other.
        is_one = {entry.kind for entry in entries} in ({"singles"}, {"false_images"})
        for entry in entries:
            subsets.setdefault("all" if is_one else entry.kind, []).append(entry)
        return dict(sorted(subsets.items()))
    firsts: dict[str, Entry] = {}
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


def _subset(benchmark: str, name: str, entries: Sequence[Entry], source: str) -> Subset:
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
                tags=entry.tags,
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
