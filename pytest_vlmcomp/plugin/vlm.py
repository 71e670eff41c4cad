"""The `vlm` fixture's object: it holds one model at a time and scores a unit at a time."""

from collections.abc import Generator, Sequence
from functools import partial

import pytest

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.devices import release_memory
from pytest_vlmcomp.plugin.collection import Collection
from pytest_vlmcomp.plugin.console import UNSCORED
from pytest_vlmcomp.plugin.exchange import ATTRIBUTE, Exchange, Parcel
from pytest_vlmcomp.plugin.progress import uncaptured
from pytest_vlmcomp.reports.printable import for_log, one_line
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.runs.evaluator import Evaluator, Job
from pytest_vlmcomp.runs.resident import resident_for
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
        self._running: tuple[Row, Parcel] | None = None

    def evaluate(self, example: Example) -> Outcome:
        """Score an example with this test's model and mode.

        Only the test's own `example` counts towards the metrics. Any other is scored alone.
        """
        __tracebackhide__ = True
        if self._running is None:
            pytest.fail("vlm.evaluate() needs a test with the vlm_benchmark marker.", pytrace=False)
        row, parcel = self._running
        try:
            if example != row.example:
                return self._score([(row.task, example)], parcel)[0]
            if row not in self._ready:
                rows = self._batch_from(row)
                outcomes = self._score([(each.task, each.example) for each in rows], parcel)
                self._ready = dict(zip(rows, outcomes, strict=True))
            outcome = self._ready[row]
            if self._collection.invocation.show is not None:
                parcel.shown = describe(row.task, outcome, self._evaluator(row.task).resident)
        except VlmcompError as error:
            parcel.fatal, parcel.is_usage_error = str(error), isinstance(error, UsageError)
            pytest.skip("The run stopped.")
        parcel.pack(outcome)
        return outcome

    def unload(self) -> None:
        while self._evaluators:
            self._evaluators.popitem()[1].close()
            release_memory()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        row = self._collection.row_of(item)
        self._running = (row, Parcel(row.task.key, row.index)) if row else None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._running is not None:
            row, parcel = self._running
            outcome = self._ready.get(row)
            if report.failed and parcel.outcome and outcome and outcome.error:
                # The error is the whole story, and it can hold a user's text.
                report.longrepr = for_log(one_line(outcome.error))
                setattr(report, UNSCORED, True)
            if parcel.outcome or parcel.fatal or parcel.efforts:
                setattr(report, ATTRIBUTE, vars(parcel))
                self._running = row, Parcel(row.task.key, row.index)
            if parcel.fatal:
                item.session.shouldfail = "the run stopped"
        return report

    def _batch_from(self, row: Row) -> list[Row]:
        """The rest of the unit, or the row alone if the unit has killed a worker."""
        exchange = self._exchange
        suspects = exchange.read("suspects") if exchange and exchange.has("suspects") else ()
        if (row.task.key, row.index) in suspects:
            return [row]
        unit = self._collection.units[row]
        return unit[unit.index(row) :]

    def _score(self, jobs: Sequence[Job], parcel: Parcel) -> list[Outcome]:
        evaluator = self._evaluator(jobs[0][0])
        try:
            return evaluator.evaluate(jobs)
        finally:
            parcel.add_effort(evaluator.take_effort())

    def _evaluator(self, task: Task) -> Evaluator:
        name, settings = task.model.name, self._collection.invocation.settings
        if name not in self._evaluators:
            self.unload()
            offers = [offer for offer in self._collection.offers if offer.model.name == name]
            resident = resident_for(
                task.model,
                [task for offer in offers for task in offer.tasks],
                settings,
                getattr(self._config, "workerinput", {}).get("vlmcomp_slot", 0),
                partial(uncaptured, self._config),
            )
            self._evaluators[name] = Evaluator(resident, settings)
        return self._evaluators[name]


VLM_KEY = pytest.StashKey[Vlm]()
