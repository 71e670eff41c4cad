"""The `vlm` fixture's object: it holds one model at a time and scores a unit at a time."""

import gc
from collections.abc import Generator, Sequence
from contextlib import nullcontext
from dataclasses import fields, replace
from functools import partial
from operator import attrgetter

import pytest

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.devices import release_memory
from pytest_vlmcomp.models.loading import pending_download
from pytest_vlmcomp.plugin.console import UNSCORED, uncaptured
from pytest_vlmcomp.plugin.exchange import POSITION, RESULT, Exchange, ItemResult, Selection
from pytest_vlmcomp.reports.printable import for_log, one_line
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.runs.evaluator import Evaluator
from pytest_vlmcomp.runs.lazy_model import lazy_model_for
from pytest_vlmcomp.runs.settings import Settings
from pytest_vlmcomp.runs.showing import describe
from pytest_vlmcomp.runs.tasks import Row, Task

_fields_of = attrgetter(*(each.name for each in fields(Outcome)[1:]))  # All but the example.


class Vlm:
    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        exchange: Exchange | None,
        selection: Selection,
    ) -> None:
        self._config = config
        self._settings = settings
        self._exchange = exchange
        self._selection = selection
        self._evaluators: dict[str, Evaluator] = {}
        self._ready: dict[Row, Outcome] = {}
        self._alone: set[Row] = set()
        """Rows to score one at a time, because their batch failed."""
        self._row: Row | None = None
        """The running test's."""
        self._result = ItemResult(0)

    def evaluate(self, example: Example) -> Outcome:
        """Score an example with this test's model and mode.

        Only the test's own `example` counts towards the metrics. Any other is scored alone.
        """
        __tracebackhide__ = True
        row, result = self._row, self._result
        if row is None:
            pytest.fail("vlm.evaluate() needs a test with the vlm_benchmark marker.", pytrace=False)
        try:
            if example != row.example:
                return self._score([replace(row, example=example)])[0]
            if row not in self._ready:
                self._score_from(row, result.position)
            outcome = self._ready[row]
            if self._settings.show is not None:
                result.shown = describe(row.task, outcome, self._evaluator(row.task).lazy_model)
        except VlmcompError as error:
            result.fatal, result.is_usage_error = str(error), isinstance(error, UsageError)
            pytest.skip("The run stopped.")
        result.outcome = _fields_of(outcome)
        return outcome

    def unload(self) -> None:
        while self._evaluators:
            self._evaluators.popitem()[1].close()
            release_memory()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        position = item.stash.get(POSITION, None)
        self._row = None if position is None else self._selection.rows[position]
        self._result = ItemResult(position or 0)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        row, result = self._row, self._result
        if row is None:
            return report
        if result.outcome or result.fatal or result.stats:
            setattr(report, RESULT, vars(result))
            self._result = ItemResult(result.position)
        if result.fatal:
            item.session.shouldfail = "the run stopped"
        error = self._ready[row].error if row in self._ready else None
        if error and report.failed and result.outcome:
            # A traceback would add nothing to the error, which can hold a user's text.
            report.longrepr = for_log(one_line(error))
            setattr(report, UNSCORED, True)
        if error and report.when == "teardown":
            del self._ready[row]  # A rerun asks the model again.
            self._alone.add(row)
        return report

    def _score_from(self, row: Row, position: int) -> None:
        """Score the rest of the unit, or the row alone if the unit timed out or killed a worker."""
        if row in self._alone or (self._exchange and position in self._exchange.read("suspects")):
            (self._ready[row],) = self._score([row])
            return
        rest = self._selection.rows[position : self._selection.unit_end(position)]
        rows = list(dict.fromkeys(filter(None, rest)))  # Several tests can ask for one row.
        try:
            self._ready = dict(zip(rows, self._score(rows), strict=True))
        except pytest.fail.Exception:
            self._alone.update(rows)
            raise

    def _score(self, rows: Sequence[Row]) -> list[Outcome]:
        evaluator = self._evaluator(rows[0].task)
        try:
            return evaluator.evaluate(rows)
        except (pytest.skip.Exception, pytest.xfail.Exception) as error:
            raise VlmcompError(f"The model tried to skip a row: {error}") from error
        finally:
            self._result.stats.append(vars(evaluator.take_stats()))

    def _evaluator(self, task: Task) -> Evaluator:
        name = task.model.name
        if name not in self._evaluators:
            if self._evaluators:
                gc.unfreeze()  # A py: model may have been built before collection.
                self.unload()
            plans = [plan for plan in self._selection.plans if plan.model.name == name]
            tasks = [task for plan in plans for task in plan.tasks]
            slot = getattr(self._config, "workerinput", {}).get("vlmcomp_slot", 0)
            will_download = pending_download(task.model)
            showing = partial(uncaptured, self._config) if will_download else nullcontext
            lazy_model = lazy_model_for(task.model, tasks, self._settings, slot, showing)
            self._evaluators[name] = Evaluator(lazy_model, self._settings)
        return self._evaluators[name]
