"""The `vlm` fixture's object: it holds one model at a time and scores a unit at a time."""

import gc
from collections.abc import Generator, Sequence
from functools import partial

import pytest

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.devices import release_memory
from pytest_vlmcomp.plugin.collection import Collection
from pytest_vlmcomp.plugin.console import UNSCORED
from pytest_vlmcomp.plugin.exchange import ATTRIBUTE, Exchange, ItemResult
from pytest_vlmcomp.plugin.progress import uncaptured
from pytest_vlmcomp.reports.printable import for_log, one_line
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.runs.evaluator import Evaluator, Job
from pytest_vlmcomp.runs.lazy_model import lazy_model_for
from pytest_vlmcomp.runs.showing import describe
from pytest_vlmcomp.runs.tasks import Row, Task


class Vlm:
    def __init__(
        self, config: pytest.Config, collection: Collection, exchange: Exchange | None
    ) -> None:
        self._config = config
        self._collection = collection
        self._exchange = exchange
        self._evaluators: dict[str, Evaluator] = {}
        self._ready: dict[Row, Outcome] = {}
        self._alone: set[Row] = set()
        """Rows to score one at a time, because their batch failed."""
        self._running: tuple[Row, ItemResult] | None = None

    def evaluate(self, example: Example) -> Outcome:
        """Score an example with this test's model and mode.

        Only the test's own `example` counts towards the metrics. Any other is scored alone.
        """
        __tracebackhide__ = True
        if self._running is None:
            pytest.fail("vlm.evaluate() needs a test with the vlm_benchmark marker.", pytrace=False)
        row, result = self._running
        try:
            if example != row.example:
                return self._score([(row.task, example)], result)[0]
            if row not in self._ready:
                self._score_from(row, result)
            outcome = self._ready[row]
            if self._collection.request.settings.show is not None:
                result.shown = describe(row.task, outcome, self._evaluator(row.task).lazy_model)
        except VlmcompError as error:
            result.fatal, result.is_usage_error = str(error), isinstance(error, UsageError)
            pytest.skip("The run stopped.")
        result.pack(outcome)
        return outcome

    def unload(self) -> None:
        while self._evaluators:
            self._evaluators.popitem()[1].close()
            release_memory()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Spare each of thousands of items two costs that pytest would give it."""
        # pytest would look up the same function's file and line for every one of its items.
        firsts: dict[object, pytest.Item] = {}
        for item in filter(self._collection.row_of, session.items):
            first = firsts.setdefault((item.parent, item.name.partition("[")[0]), item)
            path, line, name = first.location
            item.location = path, line, name.removesuffix(first.name) + item.name
        # The items live to the end, so the garbage collector need not go through them again.
        gc.freeze()
        self._config.add_cleanup(gc.unfreeze)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        row = self._collection.row_of(item)
        self._running = (row, ItemResult(row.task.key, row.index)) if row else None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._running is not None:
            row, result = self._running
            outcome = self._ready.get(row)
            if report.failed and result.outcome and outcome and outcome.error:
                # The error is the whole story, and it can hold a user's text.
                report.longrepr = for_log(one_line(outcome.error))
                setattr(report, UNSCORED, True)
            if result.outcome or result.fatal or result.stats:
                setattr(report, ATTRIBUTE, vars(result))
                self._running = row, ItemResult(row.task.key, row.index)
            if report.when == "teardown" and outcome and outcome.error:
                del self._ready[row]  # A rerun asks the model again.
                self._alone.add(row)
            if result.fatal:
                item.session.shouldfail = "the run stopped"
        return report

    def _score_from(self, row: Row, result: ItemResult) -> None:
        """Score the rest of the unit, or the row alone if the unit timed out or killed a worker."""
        exchange = self._exchange
        suspects = exchange.read("suspects") if exchange and exchange.has("suspects") else ()
        if row in self._alone or (row.task.key, row.index) in suspects:
            (self._ready[row],) = self._score([(row.task, row.example)], result)
            return
        unit = self._collection.units[row]
        rows = unit[unit.index(row) :]
        try:
            outcomes = self._score([(each.task, each.example) for each in rows], result)
        except pytest.fail.Exception:
            self._alone.update(rows)
            raise
        self._ready = dict(zip(rows, outcomes, strict=True))

    def _score(self, jobs: Sequence[Job], result: ItemResult) -> list[Outcome]:
        evaluator = self._evaluator(jobs[0][0])
        try:
            return evaluator.evaluate(jobs)
        except (pytest.skip.Exception, pytest.xfail.Exception) as error:
            raise VlmcompError(f"The model tried to skip a row: {error}") from error
        finally:
            result.add_stats(evaluator.take_stats())

    def _evaluator(self, task: Task) -> Evaluator:
        name, settings = task.model.name, self._collection.request.settings
        if name not in self._evaluators:
            if self._evaluators:
                gc.unfreeze()  # A py: model may have been built before collection.
                self.unload()
            plans = [plan for plan in self._collection.plans if plan.model.name == name]
            lazy_model = lazy_model_for(
                task.model,
                [task for plan in plans for task in plan.tasks],
                settings,
                getattr(self._config, "workerinput", {}).get("vlmcomp_slot", 0),
                partial(uncaptured, self._config),
            )
            self._evaluators[name] = Evaluator(lazy_model, settings)
        return self._evaluators[name]


VLM_KEY = pytest.StashKey[Vlm]()
