"""One test item per example, model and mode, ordered and cut into units."""

import copy
import gc
import socket
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import pytest

from pytest_vlmcomp.benchmarks.catalogue import (
    BUILT_IN,
    Reference,
    benchmark_name,
    parse_reference,
    reference_text,
    runs_by_default,
)
from pytest_vlmcomp.errors import UsageError, VlmcompError, unknown_name
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.sampling import drawn_as
from pytest_vlmcomp.files.storage import cache_home
from pytest_vlmcomp.plugin.exchange import Exchange, Selection
from pytest_vlmcomp.plugin.invocation import given_paths, project_folder
from pytest_vlmcomp.plugin.options import MARKER
from pytest_vlmcomp.plugin.progress import uncaptured
from pytest_vlmcomp.plugin.scope import (
    benchmark_of,
    is_asked_for,
    is_given_by_path,
    is_in_the_only_file,
)
from pytest_vlmcomp.plugin.table_eval import TableEval
from pytest_vlmcomp.reports.printable import for_log
from pytest_vlmcomp.runs.planning import plan_benchmark
from pytest_vlmcomp.runs.request import Request
from pytest_vlmcomp.runs.settings import DEFAULT_BATCH_SIZE
from pytest_vlmcomp.runs.showing import is_named
from pytest_vlmcomp.runs.tasks import Plan, Row, cut, image_of, in_shard, rows_of, work_order
from pytest_vlmcomp.stopping.order import DrawOrder, draw_order
from pytest_vlmcomp.tables.reference import TableRef

# pytest would add a skipped item for an empty list of parameters. This one is dropped instead.
_NOTHING = object()


class Collection:
    def __init__(
        self,
        request: Request,
        exchange: Exchange | None,
        announce: Callable[[Selection], None] | None = None,
    ) -> None:
        self.request = request
        self.plans: list[Plan] = []
        self.units: dict[Row, list[Row]] = {}
        """Each selected row's unit."""
        self._exchange = exchange
        self._announce = announce
        self._named: set[str] = set()
        self._unasked: set[str] = set()
        self._without_a_file: set[str] = set()
        self._marked: list[Reference] = []
        """What the markers name, whether it runs or not."""
        self._directories: dict[Path, pytest.Collector] = {}
        self._refs: dict[str, Reference] = {}
        self._rows: dict[int, Row] = {}
        self._parameters: dict[str, list[tuple[object, str]]] = {}
        self._error: str | None = None
        self._eval_files: set[Path] = set()
        self._has_skipped_file = False

    def row_of(self, item: pytest.Item) -> Row | None:
        return self._rows.get(id(_example_of(item)))

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        # Collection makes only objects that live on, so looking for garbage is a third of its time.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return (yield)
        finally:
            if was_enabled:
                gc.enable()

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        marker = metafunc.definition.get_closest_marker(MARKER)
        if marker is None:
            return
        if "example" not in metafunc.fixturenames:
            self._error = f"{metafunc.definition.nodeid} needs an `example` argument."
            return
        parameters: list[tuple[object, str]] = []
        try:
            if self._error is None:
                parameters = self._parameters_for(marker, metafunc.definition)
        except VlmcompError as error:
            self._error = str(error)
        values, ids = zip(*parameters or [(_NOTHING, "nothing")], strict=True)
        metafunc.parametrize("example", values, ids=ids)

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, object, object]:
        made = yield
        if isinstance(made, list):
            return [item for item in made if _example_of(item) is not _NOTHING]
        return made

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Directory):
            self._directories.setdefault(collector.path, collector)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._has_skipped_file |= not report.passed

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        for text, table in self.request.settings.tables.items():
            marked = [ref for ref in self._marked if _is_same_table(table, ref)]
            # A folder may be called like the benchmark of an eval file.
            if text in self._refs or any(ref in self._refs.values() for ref in marked):
                continue
            if marked:
                name = benchmark_name(marked[0])
                self._error = f"An eval file reads {text}. Run it with --vlm-benchmark {name}."
            else:
                items += self._items_without_a_file(table, session)
        for ref in self._other_benchmarks(session.config):
            items += self._items_without_a_file(ref, session)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        try:
            self._check_names(session)
            selection = self._select(session.items, session.config)
        except VlmcompError as error:
            session.items[:] = []
            selection = Selection(error=str(error))
        if self._exchange is not None:
            self._exchange.once("selection", lambda: selection)
        if self._announce is not None:
            self._announce(selection)

    def _other_benchmarks(self, config: pytest.Config) -> Iterator[Reference]:
        """Those that no eval file names: built-ins that are selected, and what was recorded so."""
        settings, project = self.request.settings, project_folder(config)
        selected = dict.fromkeys(name.partition("/")[0] for name in settings.selection)
        recipes = {
            name: each for own in self.request.recipes.values() for name, each in own.items()
        }
        is_whole = any(path.is_dir() for path in given_paths(config))
        for name in selected | recipes:
            reference = recipes[name].reference if name in recipes else ""
            is_asked = name in selected or (is_whole and settings.subsets_of(name) is not None)
            if name in self._named:
                continue
            if reference and is_asked:
                yield parse_reference(reference, project)
            elif reference:
                self._unasked.add(name)
            elif name in BUILT_IN and name in selected:
                yield name

    def _items_without_a_file(self, ref: Reference, session: pytest.Session) -> list[pytest.Item]:
        self._without_a_file.add(benchmark_name(ref))
        return list(session.genitems(TableEval.of(ref, self._eval_directory(session))))

    def _eval_directory(self, session: pytest.Session) -> pytest.Collector:
        """Where an eval file would be, so that the same `conftest.py` files apply to a table."""
        evals = project_folder(session.config) / "evals"
        found = filter(None, map(self._directories.get, (evals, *evals.parents)))
        return next(found, session)

    def _parameters_for(self, marker: pytest.Mark, test: pytest.Item) -> list[tuple[object, str]]:
        ref = benchmark_of(marker, test.path)
        name, settings = benchmark_name(ref), self.request.settings
        self._eval_files.add(test.path.resolve())
        if isinstance(ref, str) and ref not in BUILT_IN:
            raise unknown_name("benchmark", ref, BUILT_IN)
        self._named.add(name)
        subsets = settings.subsets_of(name)
        self._marked.append(ref)
        if subsets is None or not is_asked_for(test):
            self._unasked.add(name)
            return []
        is_chosen = bool(settings.selection) or is_given_by_path(test)
        is_usual = (runs_by_default(ref) or is_in_the_only_file(test)) and not self.request.recipes
        # A table may have the name of a built-in benchmark that does not run by default.
        is_gated = name in self.request.gated and self._refs.get(name, ref) == ref
        if not (is_chosen or is_usual or is_gated):
            return []
        if self._refs.setdefault(name, ref) != ref:
            raise UsageError(
                f"Two benchmarks are called {name!r}. Rename a table, or give its marker a name=."
            )
        if name not in self._parameters:
            make = partial(self._plan, ref, subsets, is_chosen, test.config)
            # Each machine may keep its downloads in a place of its own.
            key = f"plan {name} {socket.gethostname()} {cache_home()}"
            plans = self._exchange.once(key, make) if self._exchange else make()
            if isinstance(plans, str):
                raise UsageError(plans)
            self.plans += plans
            self._parameters[name] = [*self._examples(plans), *_skips(plans)]
        return self._parameters[name]

    def _plan(
        self, ref: Reference, subsets: tuple[str, ...], is_chosen: bool, config: pytest.Config
    ) -> list[Plan] | str:
        """Returns the message of an error, so that it can be passed to the other workers."""
        request, name = self.request, benchmark_name(ref)
        plans: list[Plan] = []
        # Models with one recipe share the loading of the data.
        for recipe, specs in groupby(
            request.specs, lambda s: request.recipes.get(s.name, {}).get(name)
        ):
            if request.recipes and recipe is None and not is_chosen:
                continue
            wanted = recipe.subsets if recipe and not request.settings.selection else subsets
            try:
                with uncaptured(config):  # Downloads show their progress.
                    plans += plan_benchmark(ref, wanted, list(specs), request.settings, recipe)
            except VlmcompError as error:
                return str(error)
        reference = reference_text(ref, project_folder(config))
        has_file = name not in self._without_a_file
        return [replace(plan, reference=reference, has_eval_file=has_file) for plan in plans]

    def _examples(self, plans: list[Plan]) -> Iterator[tuple[Example, str]]:
        shard, show = self.request.settings.shard, self.request.settings.show
        for plan in plans:
            rows = rows_of(plan.tasks)
            for row in in_shard(rows, *shard) if shard else rows:
                if show is None or is_named(row, show):
                    # Modes share their examples. A copy's identity tells which one an item is for.
                    example = copy.copy(row.example)
                    self._rows[id(example)] = row
                    name = f"{plan.model.name}-{plan.mode.name}-{example.subset}-{example.id}"
                    yield example, for_log(name) if "##" in name else name

    def _check_names(self, session: pytest.Session) -> None:
        if self._error is not None:
            raise UsageError(self._error)
        if session.testsfailed:
            return  # Some files were not read, so what they name is unknown.
        if not self._named:
            raise UsageError(
                f"A model was given, but no test here has the {MARKER} marker. "
                "Give the path of the eval files, which `vlmcomp init` writes."
            )
        for selected in sorted(set(self.request.settings.selection) - {"all"}):
            name = selected.partition("/")[0]
            if name not in self._named:
                raise unknown_name("benchmark", name, self._named | BUILT_IN.keys())
        if self.request.settings.show is not None and not self._rows:
            raise UsageError(
                f"No example in this run has the id {self.request.settings.show!r}. "
                "Write it as ID, SUBSET/ID or BENCHMARK/SUBSET/ID."
            )

    def _select(self, items: list[pytest.Item], config: pytest.Config) -> Selection:
        rows = {item: row for item in items if (row := self.row_of(item))}
        others = [item for item in items if item not in rows]
        orders = self._draw_orders(set(rows.values()))
        models = {spec.name: place for place, spec in enumerate(self.request.specs)}
        by_task = {task: orders.get(plan.key) for plan in self.plans for task in plan.tasks}

        def image_key(row: Row) -> str:
            """Sorts as the images are to be scored."""
            order = by_task[row.task]
            return f"{order.places[drawn_as(row.example)]:09}" if order else image_of(row)

        def place(item: pytest.Item) -> tuple[object, ...]:
            return models[rows[item].task.model.name], work_order(rows[item], image_key)

        items[:] = others + sorted(rows, key=place)
        # Several tests can ask for one row. It is scored once.
        asked = Counter(rows[item] for item in items[len(others) :])
        units = cut(
            list(asked), max(DEFAULT_BATCH_SIZE, self.request.settings.batch_size), image_key
        )
        self.units = {row: unit for unit in units for row in unit}
        keys = [(row.task.key, row.index) if (row := rows.get(item)) else None for item in items]
        sizes = [1] * len(others) + [sum(asked[row] for row in unit) for unit in units]
        files = {path for path in given_paths(config) if not path.is_dir()}
        return Selection(
            tuple(self.plans),
            named=frozenset(self._named),
            unasked=frozenset(self._unasked - self._refs.keys()),
            has_skipped_file=self._has_skipped_file,
            has_only_eval_files=files <= self._eval_files,
            rows=tuple(keys),
            unit_sizes=tuple(sizes),
            orders=orders,
        )

    def _draw_orders(self, selected: set[Row]) -> dict[str, DrawOrder]:
        """For each plan that may stop early. A shard, a base and a new record are scored whole."""
        gating = self.request.gating
        if not self.request.settings.stop_early or gating.update or gating.is_off:
            return {}
        counts = Counter(row.task for row in selected)
        return {
            plan.key: draw_order([task.subset for task in plan.tasks], plan.tasks[0].seed)
            for plan in self.plans
            if plan.tasks and plan.model.name != gating.against
            if all(counts[task] == len(task.subset.examples) for task in plan.tasks)
        }


def _is_same_table(given: Reference, marked: Reference) -> bool:
    """A bare path means the marker's table, whichever columns or split the marker names."""
    return given == marked or (isinstance(marked, TableRef) and given == TableRef(marked.location))


def _example_of(item: pytest.Item) -> object:
    callspec = getattr(item, "callspec", None)
    return callspec and callspec.params.get("example")


def _skips(plans: list[Plan]) -> Iterator[tuple[object, str]]:
    """One skipped item for all that cannot be had."""
    messages = dict.fromkeys(message for plan in plans for _, message in plan.unavailable)
    if messages:
        yield pytest.param(None, marks=pytest.mark.skip(reason=" ".join(messages))), "unavailable"
