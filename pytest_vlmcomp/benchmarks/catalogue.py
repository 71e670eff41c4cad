"""Every benchmark by name, loaded the way that a run asks for it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_vlmcomp.benchmarks.retrieval import RetrievalRef, photos_of, retrieval_benchmark
from pytest_vlmcomp.discovery import declared_in
from pytest_vlmcomp.errors import DataUnavailable, UsageError, unknown_name
from pytest_vlmcomp.examples.example import Benchmark, DataRequest, Subset, standardise
from pytest_vlmcomp.examples.measure import contests
from pytest_vlmcomp.examples.sampling import limit_rows
from pytest_vlmcomp.sources.declaration import UNPINNED, Declaration, Source, SubsetRequest
from pytest_vlmcomp.tables.formats import is_table
from pytest_vlmcomp.tables.loading import load_table, table_name
from pytest_vlmcomp.tables.photos import read_photos
from pytest_vlmcomp.tables.reference import TableRef, path_of, split_options

Reference = str | TableRef | RetrievalRef
"""What names a benchmark. Text is the name of a built-in one, or of one in an eval file."""

_DECLARED: Mapping[str, Declaration] = dict(
    sorted(declared_in(__package__, "BENCHMARK").items(), key=lambda d: not d[1].runs_by_default)
)
RETRIEVAL_SCHEME = "retrieval:"
OFFICIAL_ROWS = {name: declared.sizes for name, declared in _DECLARED.items()}
BUILT_IN = {name: tuple(sizes) for name, sizes in OFFICIAL_ROWS.items()}


def parse_reference(given: object, folder: Path, **options: Any) -> Reference:
    """A name comes back as it was typed. Paths start at `folder`, and `options` are a table's."""
    if isinstance(given, TableRef | RetrievalRef):
        return given
    if not isinstance(given, str):
        return TableRef.of(given, folder=folder, **options)
    if given.startswith(RETRIEVAL_SCHEME):
        return RetrievalRef(
            _retrieval_source(given.removeprefix(RETRIEVAL_SCHEME), folder, options)
        )
    if given.strip("/") in (*BUILT_IN, "all") and not any(options.values()):
        return given  # Even if a folder has that name.
    if any(options.values()) or split_options(given)[1] or is_table(given, folder):
        return TableRef.of(given, folder=folder, **options)
    return given


def reference_text(ref: Reference, folder: Path) -> str | None:
    """What `parse_reference` reads back as `ref`, from that folder. None for rows in memory."""
    if isinstance(ref, RetrievalRef):
        return f"{RETRIEVAL_SCHEME}{reference_text(ref.source, folder)}"
    if isinstance(ref, TableRef):
        return ref.text(folder) if ref.rows is None else None
    return ref


def _retrieval_source(text: str, folder: Path, options: dict[str, Any]) -> str | TableRef:
    source = parse_reference(text, folder, **options)
    if not text or isinstance(source, RetrievalRef):
        raise UsageError("retrieval: takes a benchmark, a table or a folder: retrieval:photos.csv")
    if isinstance(source, TableRef):
        return source
    if text.partition("/")[0] in BUILT_IN:
        return text.strip("/").removesuffix("/all")
    if "/" in text or path_of(text, folder).exists():
        return TableRef.of(text, folder=folder)
    raise unknown_name("benchmark, table or folder for retrieval:", text, BUILT_IN)


def runs_by_default(ref: Reference) -> bool:
    """Whether it runs without being named. A table does, whatever it is called."""
    return not isinstance(ref, str) or ref not in _DECLARED or _DECLARED[ref].runs_by_default


def may_republish(name: str) -> bool:
    """False if the name contains a restricted benchmark's, as `my-winoground` does."""
    return all(one.may_republish for own, one in _DECLARED.items() if own in name.lower())


def benchmark_name(ref: Reference) -> str:
    """The start of its metrics' names. A table may not take a default benchmark's name."""
    if isinstance(ref, str):
        return ref
    if isinstance(ref, RetrievalRef):
        return ref.benchmark_name
    name = table_name(ref)
    if name.casefold() in BUILT_IN and runs_by_default(name.casefold()):
        raise UsageError(
            f"{ref.location}: {name!r} is the name of a built-in benchmark, so their metrics "
            f'would mix. Rename the table, or give its marker name="my-{name}".'
        )
    return name


def load_benchmark(ref: Reference, request: DataRequest) -> Benchmark:
    """Download what is missing, then apply the protocol's caption rules and the limit."""
    benchmark = _load_built_in(ref, request) if isinstance(ref, str) else _load_own(ref, request)
    limited = tuple(limit_rows(subset, request.limit, request.seed) for subset in benchmark.subsets)
    return replace(benchmark, subsets=limited)


def sources_on_disk(name: str, data_dir: Path | None) -> dict[str, str | None]:
    """The label of each subset's source on disk, or None if it needs a download."""
    return {
        subset: sources[0].label if sources[0].is_on_disk else None
        for subset, sources in _sources_of(name, DataRequest(data_dir)).items()
    }


def _sources_of(name: str, request: DataRequest) -> dict[str, list[Source]]:
    """Each subset's sources. Those on disk go first, so that a failed download is not retried."""
    if name not in BUILT_IN:
        raise unknown_name("benchmark", name, BUILT_IN)
    if request.data_dir is not None and not request.data_dir.is_dir():
        raise UsageError(f"The data folder {request.data_dir} does not exist.")
    declared, found = _DECLARED[name], {}
    failures: dict[Any, DataUnavailable] = {}
    for subset in _wanted(name, BUILT_IN[name], request):
        asked = SubsetRequest(name, subset, declared.sizes[subset], request, failures)
        found[subset] = sorted(declared.sources(asked), key=lambda source: not source.is_on_disk)
    return found


def _load_built_in(name: str, request: DataRequest) -> Benchmark:
    sources, declared = _sources_of(name, request), _DECLARED[name]
    subsets, unavailable, notes = [], [], []
    for part in sources:
        try:
            subset = _load_first(sources[part])
        except DataUnavailable as error:
            unavailable.append((part, f"{error} {declared.how_to_get(name)}"))
            continue
        is_unverified = subset.is_sample or UNPINNED in subset.source
        if is_unverified and len(subset.examples) == declared.sizes[part]:
            effect = " byte for byte, so it counts as a sample" if subset.is_sample else ""
            notes.append(
                f"{name}/{part} ({subset.source}) has the official number of rows, "
                f"but matches no known checksum{effect}."
            )
        subsets.append(_under_protocol(subset, request, declared.keeps_repeated_captions))
    loaded = Benchmark(name, BUILT_IN[name], tuple(subsets), tuple(unavailable))
    return replace(loaded, default_demos=declared.demos, notes=tuple(notes))


def _load_first(sources: list[Source]) -> Subset:
    failures = []
    for source in sources:
        try:
            return replace(source.load(), source=source.label)
        except DataUnavailable as error:
            failures.append(str(error))
    raise DataUnavailable(" ".join(dict.fromkeys(failures)))


def _load_own(ref: TableRef | RetrievalRef, request: DataRequest) -> Benchmark:
    name = benchmark_name(ref)
    try:
        if isinstance(ref, RetrievalRef):
            _wanted(name, ["all"], request)
            return _load_retrieval(ref, request)
        table = load_table(ref, request)
    except DataUnavailable as error:
        # Its subsets cannot be known without its rows.
        names = request.subsets or ("all",)
        return Benchmark(name, names, (), tuple((subset, str(error)) for subset in names))
    wanted = _wanted(name, table.subset_names, request)
    subsets = (_under_protocol(part, request) for part in table.subsets if part.name in wanted)
    return replace(table, subsets=tuple(subsets))


def _load_retrieval(ref: RetrievalRef, request: DataRequest) -> Benchmark:
    if isinstance(ref.source, TableRef):
        return retrieval_benchmark(ref, read_photos(ref.source), request)
    name, *subsets = ref.source.split("/", 1)
    source = _load_built_in(name, DataRequest(request.data_dir, tuple(subsets)))
    if source.unavailable:  # Every row draws its false captions from all of the subsets.
        raise DataUnavailable(source.unavailable[0][1])
    benchmark = retrieval_benchmark(ref, photos_of(source), request, _DECLARED[name].may_be_true)
    if any(part.is_sample for part in source.subsets):
        benchmark = replace(benchmark, subsets=(replace(benchmark.subsets[0], is_sample=True),))
    return replace(benchmark, default_demos=source.default_demos)


def _wanted(benchmark: str, known: Collection[str], request: DataRequest) -> list[str]:
    for subset in request.subsets:
        if subset not in known:
            raise unknown_name(f"subset of {benchmark}", subset, known)
    return [subset for subset in known if subset in (request.subsets or known)]


def _under_protocol(subset: Subset, request: DataRequest, keep_repeats: bool = False) -> Subset:
    if request.protocol == "paper":
        return subset
    examples = [standardise(example, keep_repeats) for example in subset.examples]
    kept = tuple(example for example in examples if contests(example.shape, "both"))
    if not kept:
        name = f"{examples[0].benchmark}/{subset.name}"
        raise UsageError(f"No row of {name} has a false caption that differs from its true one.")
    return replace(subset, examples=kept)
