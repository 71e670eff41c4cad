"""Gathering every item's outcome, then saving and gating the run, with or without xdist."""

from collections.abc import Collection, Generator
from pathlib import Path

import pytest

from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN
from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.gate.judging import (
    GateOptions,
    check_baseline,
    check_one_model_per_record,
    gate_run,
)
from pytest_vlmcomp.gate.store import write_judgements
from pytest_vlmcomp.plugin.exchange import ATTRIBUTE, Parcel, RowKey, Selection
from pytest_vlmcomp.plugin.gate_items import report_failure, report_verdicts
from pytest_vlmcomp.plugin.invocation import Invocation, path_option, project_folder
from pytest_vlmcomp.plugin.options import option_or_ini
from pytest_vlmcomp.plugin.out_folder import prepare_out_folder
from pytest_vlmcomp.plugin.progress import Progress, preview
from pytest_vlmcomp.plugin.scope import left_out_by_paths
from pytest_vlmcomp.reports.printable import printable
from pytest_vlmcomp.reports.publish import publish
from pytest_vlmcomp.reports.terminal import render_run, render_skips
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Run
from pytest_vlmcomp.results.store import SUMMARY, write_run
from pytest_vlmcomp.runs.evaluator import Effort
from pytest_vlmcomp.runs.gathering import Collector, by_model_and_mode
from pytest_vlmcomp.runs.tasks import Row, Task
from pytest_vlmcomp.wording import seen_from


class Controller:
    def __init__(self, config: pytest.Config, invocation: Invocation) -> None:
        self.scored = 0
        self._config = config
        self._invocation = invocation
        self._gate = GateOptions(
            path_option(config, "baseline-dir") or project_folder(config) / "baselines",
            option_or_ini(config, "baseline"),
            strict=bool(option_or_ini(config, "strict")),
            update=bool(config.getoption("vlm_update_baseline")),
        )
        if self._gate.update and invocation.settings.shard:
            raise UsageError(
                "A shard cannot be recorded. Use `vlmcomp merge --vlm-update-baseline`."
            )
        self._collector = Collector((), invocation.settings)
        self._tasks: dict[str, Task] = {}
        self._left_out: tuple[str, ...] = ()
        self._folder: Path | None = None
        self._progress: Progress | None = None
        self._has_started = False
        self._fatal: VlmcompError | None = None
        self._summary: list[str] = []

    def begin(self, selection: Selection) -> None:
        """Refuse what can be refused before any model loads, then say what will run."""
        try:
            if selection.error is not None:
                raise UsageError(selection.error)
            unselected = {
                n for n in selection.named if self._invocation.settings.subsets_of(n) is None
            }
            self._left_out = tuple(
                sorted(left_out_by_paths(self._config, selection.named) | unselected)
            )
            self._check_baselines(selection)
            if not self._config.option.collectonly:
                self._folder = prepare_out_folder(self._config)
        except VlmcompError as error:
            raise pytest.UsageError(str(error)) from None
        self._collector = Collector(selection.offers, self._invocation.settings)
        self._tasks = {task.key: task for offer in selection.offers for task in offer.tasks}
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal is not None and not (
            self._config.option.collectonly and terminal.verbosity < 0
        ):
            lines = preview(self._invocation, selection)
            self._progress = Progress(
                terminal, sum(row is not None for row in selection.rows), lines
            )

    def record_failure(self, key: RowKey, message: str) -> None:
        row = Row(self._tasks[key[0]], key[1])
        self._collector.add(row, Outcome(row.example, None, error=message))

    def fail(self, error: VlmcompError) -> None:
        """The first such error is reported in place of the verdicts."""
        self._fatal = self._fatal or error

    def pytest_runtest_logstart(self) -> None:
        if self._progress is not None and not self._has_started:
            self._has_started = True
            self._progress.start()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not hasattr(report, ATTRIBUTE):
            return
        parcel = Parcel(**getattr(report, ATTRIBUTE))
        setattr(report, ATTRIBUTE, None)  # pytest keeps every report.
        row = Row(self._tasks[parcel.task], parcel.index)
        if parcel.fatal is not None:
            kind = UsageError if parcel.is_usage_error else VlmcompError
            self.fail(kind(parcel.fatal))
        for effort in parcel.efforts:
            try:
                self._collector.add_effort(row.task, Effort(**effort))
            except VlmcompError as error:
                self.fail(error)
        if outcome := parcel.unpack(row):
            self._collector.add(row, outcome)
            self.scored += outcome.is_scored
            if self._progress is not None:
                self._progress.advance(outcome.cached)
        if parcel.shown is not None:
            self._summary.append(printable(parcel.shown))

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """Leave out the dot of an example that was scored."""
        if report.passed and report.when == "call" and hasattr(report, ATTRIBUTE):
            return None if hasattr(report, "wasxfail") else ("passed", "", "PASSED")
        return None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            result = yield
        except BaseException as stop:
            # xdist passes a worker's stop on as a KeyboardInterrupt.
            if self._fatal is None or not isinstance(stop, session.Failed | KeyboardInterrupt):
                self._finish(session, str(stop) or "interrupted")
                raise
            result = True
        self._finish(session, None)
        return result

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # With more shards than images, some have nothing to do.
        empty = session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED
        if empty and self._invocation.settings.shard and self._tasks:
            session.exitstatus = pytest.ExitCode.OK

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._summary:
            terminalreporter.section("vlmcomp")
            terminalreporter.write_line("\n\n".join(self._summary))

    def _check_baselines(self, selection: Selection) -> None:
        lanes, names = by_model_and_mode(selection.offers), self._invocation.baseline_names
        for (model, mode), offers in lanes.items():
            check_one_model_per_record(((m, names[m]) for m, at in lanes if at == mode), self._gate)
            known: dict[str, Collection[str] | None] = dict.fromkeys(
                [*BUILT_IN, *selection.named, *self._left_out]
            )
            known |= {offer.benchmark: offer.metric_names for offer in offers}
            check_baseline(names[model], mode, self._gate, known)

    def _finish(self, session: pytest.Session, stopped: str | None) -> None:
        if self._folder is None:
            return
        if self._progress is not None:
            self._progress.close()
        run = Run(
            self._collector.mode_runs(self._invocation.baseline_names),
            shard=self._invocation.settings.shard,
            stopped=str(self._fatal) if self._fatal else stopped,
            failed_items=session.testsfailed,
            left_out=self._left_out,
            selection=self._invocation.settings.selection,
            gating=self._gate.as_seen_from(self._config.invocation_params.dir),
        )
        try:
            write_run(run, self._folder)
            if self._fatal is not None:
                raise self._fatal
            judgements = gate_run(run, self._gate)
            report_verdicts(session, judgements)
            self._summary += filter(None, [render_run(run, judgements), render_skips(judgements)])
            write_judgements(judgements, self._folder)
            publish(run, judgements, self._folder)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        except VlmcompError as error:
            report_failure(session, "run", str(error))
        if (self._folder / SUMMARY).exists():
            folder = seen_from(self._config.invocation_params.dir, self._folder)
            self._summary.append(
                f"Results are in {folder}. For a page of them: vlmcomp report {folder}"
            )
