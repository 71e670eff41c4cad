"""One test item per example, model and mode, ordered and cut into units."""

import copy
import gc
import socket
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from pytest_vlmcomp.benchmarks.catalogue import Reference, benchmark_name, reference_text
from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.sampling import drawn_as
from pytest_vlmcomp.files.storage import cache_home, digest_of
from pytest_vlmcomp.plugin.console import uncaptured
from pytest_vlmcomp.plugin.exchange import POSITION, Exchange, Selection
from pytest_vlmcomp.plugin.options import MARKER
from pytest_vlmcomp.plugin.scope import Scope
from pytest_vlmcomp.reports.printable import for_log
from pytest_vlmcomp.runs.planning import plan_benchmark
from pytest_vlmcomp.runs.request import Request
from pytest_vlmcomp.runs.settings import DEFAULT_BATCH_SIZE
from pytest_vlmcomp.runs.showing import is_named
from pytest_vlmcomp.runs.tasks import Plan, Row, image_of, in_shard, rows_of, units_of
from pytest_vlmcomp.stopping.order import DrawOrder, draw_order

# pytest would add a skipped item for an empty list of parameters. This one is dropped instead.
_NOTHING = object()

Parameter = tuple[object, str]
"""A value of `example`, and its part of the test's id."""


class Collection:
    def __init__(
        self,
        config: pytest.Config,
        request: Request,
        exchange: Exchange | None,
        announce: Callable[[Selection], object],
    ) -> None:
        self.selection = Selection()
        self._config = config
        self._request = request
        self._exchange = exchange
        self._announce = announce
        self._scope = Scope(config, request)
        self._directories: dict[Path, pytest.Collector] = {}
        self._parameters: dict[str, list[Parameter]] = {}
        self._rows: dict[int, Row] = {}
        """By the `id()` of the example that a test is given."""
        self._has_skipped_file = False
        # Added this early, it runs after pytest's last garbage collection, which keeps that short.
        config.add_cleanup(gc.unfreeze)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        # The items live to the end of the run, so the garbage collector need never go through them.
        # That would be a third of the time that collection takes.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return (yield)
        finally:
            gc.freeze()
            if was_enabled:
                gc.enable()

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Directory):
            self._directories.setdefault(collector.path, collector)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._has_skipped_file |= not report.passed

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        test = metafunc.definition
        marker = test.get_closest_marker(MARKER)
        if marker is None:
            return
        if "example" not in metafunc.fixturenames:
            self.selection.error = f"{test.nodeid} needs an `example` argument."
            return
        parameters: list[Parameter] = []
        with self._saving_the_error():
            if not self.selection.error and (ref := self._scope.benchmark_to_run(marker, test)):
                parameters = self._parameters_for(ref, test)
        values, ids = zip(*parameters or [(_NOTHING, "nothing")], strict=True)
        metafunc.parametrize("example", values, ids=ids)

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, object, object]:
        made = yield
        if isinstance(made, list):
            return [item for item in made if _example_of(item) is not _NOTHING]
        return made

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        # Stand-ins go where an eval file would be, so that the same conftest.py files apply.
        evals = self._scope.project / "evals"
        directory = next(filter(None, map(self._directories.get, (evals, *evals.parents))), session)
        with self._saving_the_error():
            for ref in self._scope.without_eval_file():
                items += session.genitems(_StandIn.for_benchmark(ref, directory))
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        selection, show = self.selection, self._request.settings.show
        with self._saving_the_error():
            if not session.testsfailed:  # A file that failed to import could name any benchmark.
                self._scope.check_names()
                if show is not None and not self._rows:
                    raise UsageError(
                        f"No example in this run has the id {show!r}. "
                        "Write it as ID, SUBSET/ID or BENCHMARK/SUBSET/ID."
                    )
        if selection.error:
            session.items.clear()
        else:
            selection.named = set(self._scope.named)
            selection.left_out = tuple(
                sorted(self._scope.left_out(session, self._has_skipped_file))
            )
            self._arrange(session.items)
        self._announce(selection)

    @contextmanager
    def _saving_the_error(self) -> Iterator[None]:
        """Keep the first error for the controller. Raised in a hook, it would be a traceback."""
        try:
            yield
        except VlmcompError as error:
            self.selection.error = self.selection.error or str(error)

    def _parameters_for(self, ref: Reference, test: pytest.Item) -> list[Parameter]:
        name = benchmark_name(ref)
        if name not in self._parameters:
            make = partial(self._plan, ref, test)
            # Each machine may keep its downloads in a place of its own.
            key = digest_of([name, socket.gethostname(), str(cache_home())])
            plans = self._exchange.once(key, make) if self._exchange else make()
            self.selection.plans += plans
            self._parameters[name] = list(self._examples(plans))
        return self._parameters[name]

    def _plan(self, ref: Reference, test: pytest.Item) -> list[Plan]:
        name, settings, recipes = benchmark_name(ref), self._request.settings, self._request.recipes
        plans: list[Plan] = []
        # Models with one recipe share the loading of the data.
        for recipe, specs in groupby(
            self._request.specs, lambda s: recipes.get(s.name, {}).get(name)
        ):
            if recipe or not recipes or self._scope.is_chosen(test):
                with uncaptured(self._config):
                    plans += plan_benchmark(ref, list(specs), settings, recipe)
        reference = reference_text(ref, self._scope.project)
        has_file = not isinstance(test.parent, _StandIn)
        return [replace(plan, reference=reference, has_eval_file=has_file) for plan in plans]

    def _examples(self, plans: list[Plan]) -> Iterator[Parameter]:
        shard, show = self._request.settings.shard, self._request.settings.show
        for plan in plans:
            rows, prefix = rows_of(plan.tasks), f"{plan.model.name}-{plan.mode.name}"
            for row in in_shard(rows, *shard) if shard else rows:
                if show is None or is_named(row, show):
                    # Modes share their examples. A copy's identity tells which one an item is for.
                    example = copy.copy(row.example)
                    self._rows[id(example)] = row
                    name = f"{prefix}-{example.subset}-{example.id}"
                    yield example, for_log(name) if "##" in name else name
        # One skipped item stands for all the subsets whose data is missing.
        if causes := dict.fromkeys(cause for plan in plans for _, cause in plan.unavailable):
            yield pytest.param(None, marks=pytest.mark.skip(reason=" ".join(causes))), "unavailable"

    def _arrange(self, items: list[pytest.Item]) -> None:
        """Put the ordinary tests first, and then each model's items, unit by unit."""
        items_of: dict[Row | None, list[pytest.Item]] = defaultdict(list)
        for item in items:
            items_of[self._rows.get(id(_example_of(item)))].append(item)
        items[:] = items_of.pop(None, [])
        selection = self.selection
        selection.rows = [None] * len(items)
        selection.unit_ends = list(range(1, len(items) + 1))
        for unit in self._units(list(filter(None, items_of))):
            for row in unit:
                for item in items_of[row]:
                    item.stash[POSITION] = len(items)
                    items.append(item)
                    selection.rows.append(row)
            selection.unit_ends.append(len(items))
        # pytest would look up the same function's file and line for every one of its items.
        firsts: dict[object, pytest.Item] = {}
        for item in (item for item in items if POSITION in item.stash):
            first = firsts.setdefault((item.parent, item.name.partition("[")[0]), item)
            path, line, name = first.location
            item.location = path, line, name.removesuffix(first.name) + item.name

    def _units(self, rows: list[Row]) -> list[list[Row]]:
        self.selection.orders = orders = self._draw_orders(rows)
        places = {task: order.places for plan, order in orders.items() for task in plan.tasks}

        def image_key(row: Row) -> int | str:
            return places[row.task][drawn_as(row.example)] if row.task in places else image_of(row)

        units = units_of(
            rows, max(DEFAULT_BATCH_SIZE, self._request.settings.batch_size), image_key
        )
        models = [spec.name for spec in self._request.specs]
        return sorted(units, key=lambda unit: models.index(unit[0].task.model.name))

    def _draw_orders(self, rows: list[Row]) -> dict[Plan, DrawOrder]:
        """For each plan that may stop early. A shard, a base and a new record are scored whole."""
        gating = self._request.gating
        if not self._request.settings.stop_early or gating.update or gating.is_off:
            return {}
        selected = Counter(row.task for row in rows)
        return {
            plan: draw_order([task.subset for task in plan.tasks], plan.tasks[0].seed)
            for plan in self.selection.plans
            if plan.tasks and plan.model.name != gating.against
            if all(selected[task] == len(task.subset.examples) for task in plan.tasks)
        }


class _StandIn(pytest.Module):
    """The eval file of a benchmark that has none."""

    @classmethod
    def for_benchmark(cls, ref: Reference, directory: pytest.Collector) -> "_StandIn":
        def test_table(vlm: Any, example: Example) -> None:
            outcome = vlm.evaluate(example)
            if not outcome.is_scored:
                pytest.fail(outcome.error, pytrace=False)

        # pytest finds an item's hooks by its path, which has to exist.
        name = benchmark_name(ref)
        made = cls.from_parent(directory, path=directory.path, name=name, nodeid=name)
        made.obj = ModuleType(__name__)
        made.obj.__file__ = __file__
        made.obj.test_table = getattr(pytest.mark, MARKER)(ref)(test_table)
        return made


def _example_of(item: pytest.Item) -> object:
    callspec = getattr(item, "callspec", None)
    return callspec and callspec.params.get("example")
