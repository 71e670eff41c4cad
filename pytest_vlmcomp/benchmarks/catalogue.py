"""Every benchmark by name, loaded the way that a run asks for it."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from pytest_vlmcomp.benchmarks import aro_order, aro_vg, shapes, sugarcrepe, winoground
from pytest_vlmcomp.errors import DataUnavailable, UsageError, unknown_name
from pytest_vlmcomp.examples.captions import standardise
from pytest_vlmcomp.examples.example import Benchmark, DataRequest, Subset
from pytest_vlmcomp.examples.measure import contests
from pytest_vlmcomp.examples.sampling import limit_rows
from pytest_vlmcomp.sources.routes import Route
from pytest_vlmcomp.tables.loading import load_table, table_name
from pytest_vlmcomp.tables.reference import TableRef

OFFICIAL_ROWS: Mapping[str, Mapping[str, int]] = {
    "shapes": shapes.SIZES,
    "sugarcrepe": sugarcrepe.SIZES,
    "aro": aro_vg.SIZES | aro_order.SIZES,
    "winoground": winoground.SIZES,
}
BUILT_IN: Mapping[str, tuple[str, ...]] = {name: tuple(s) for name, s in OFFICIAL_ROWS.items()}

_ROUTES = {
    "shapes": shapes.routes,
    "sugarcrepe": sugarcrepe.routes,
    "aro": lambda request: aro_vg.routes(request) | aro_order.routes(request),
    "winoground": winoground.routes,
}


def runs_by_default(name: str) -> bool:
    """Whether it runs without being named. A table does."""
    return True


def may_republish(name: str) -> bool:
    """Whether its pictures may go in a report that is shared."""
    return "winoground" not in name.lower()


def benchmark_name(ref: str | TableRef) -> str:
    return ref if isinstance(ref, str) else table_name(ref)


def load_benchmark(ref: str | TableRef, request: DataRequest) -> Benchmark:
    """Download what is missing, then apply the protocol's caption rules and the limit."""
    if request.limit is not None and request.limit < 1:
        raise UsageError(f"The limit must be at least 1, not {request.limit}.")
    benchmark = _load_built_in(ref, request) if isinstance(ref, str) else _load_own(ref, request)
    limited = tuple(limit_rows(subset, request.limit, request.seed) for subset in benchmark.subsets)
    return replace(benchmark, subsets=limited)


def routes_of(name: str, request: DataRequest) -> dict[str, Route]:
    """Where each subset that is asked for would come from. This downloads nothing."""
    if name not in BUILT_IN:
        raise unknown_name("benchmark", name, BUILT_IN)
    if request.data_dir is not None and not request.data_dir.is_dir():
        raise UsageError(f"The data folder {request.data_dir} does not exist.")
    wanted = _wanted(name, BUILT_IN[name], request)
    return {subset: route for subset, route in _ROUTES[name](request).items() if subset in wanted}


def _load_built_in(name: str, request: DataRequest) -> Benchmark:
    subsets, unavailable = [], []
    for subset, route in routes_of(name, request).items():
        try:
            subsets.append(_under_protocol(route.read(), request))
        except DataUnavailable as error:
            unavailable.append((subset, str(error)))
    demos = "drawn" if name == shapes.NAME else "real"
    return Benchmark(name, BUILT_IN[name], tuple(subsets), tuple(unavailable), demos)


def _load_own(ref: TableRef, request: DataRequest) -> Benchmark:
    try:
        table = load_table(ref, request)
    except DataUnavailable as error:
        # Its subsets cannot be known without its rows.
        names = request.subsets or ("all",)
        return Benchmark(table_name(ref), names, (), tuple((name, str(error)) for name in names))
    wanted = _wanted(table.name, table.subset_names, request)
    subsets = tuple(
        _under_protocol(subset, request) for subset in table.subsets if subset.name in wanted
    )
    return replace(table, subsets=subsets)


def _wanted(benchmark: str, known: Collection[str], request: DataRequest) -> set[str]:
    for subset in request.subsets:
        if subset not in known:
            raise unknown_name(f"subset of {benchmark}", subset, known)
    return set(request.subsets or known)


def _under_protocol(subset: Subset, request: DataRequest) -> Subset:
    if request.protocol == "paper":
        return subset
    examples = [standardise(example) for example in subset.examples]
    kept = tuple(example for example in examples if contests(example.shape, "both"))
    if examples and not kept:
        example = examples[0]
        raise UsageError(
            f"Row {example.id!r} of {example.benchmark}/{subset.name} has no false caption "
            f"whose words differ from the true one, {example.captions[0][:200]!r}."
        )
    return replace(subset, examples=kept)
