"""Gathering every item's outcome, then saving and gating the run, with or without xdist."""

import signal
from collections.abc import Generator
from dataclasses import replace
from datetime import datetime
from itertools import product
from pathlib import Path

import pytest

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.files.redaction import redact_command
from pytest_vlmcomp.gate.gating import gate_run
from pytest_vlmcomp.gate.verdict import Judgement, write_judgements
from pytest_vlmcomp.plugin.console import Console, as_usage_error, report_failure, report_verdicts
from pytest_vlmcomp.plugin.exchange import POSITION, RESULT, ItemResult, Selection
from pytest_vlmcomp.plugin.invocation import shared_options
from pytest_vlmcomp.plugin.out_folder import OutFolder, current_commit
from pytest_vlmcomp.plugin.preview import check_baselines, preview
from pytest_vlmcomp.plugin.progress import Progress
from pytest_vlmcomp.reports.publish import publish
from pytest_vlmcomp.reports.terminal import render_run
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Run
from pytest_vlmcomp.results.store import SUMMARY, write_run
from pytest_vlmcomp.runs.evaluator import ScoringStats
from pytest_vlmcomp.runs.gathering import Collector
from pytest_vlmcomp.runs.request import Request
from pytest_vlmcomp.runs.settings import why_left_out
from pytest_vlmcomp.runs.signals import handling_sigterm
from pytest_vlmcomp.runs.tasks import Row, Task
from pytest_vlmcomp.stopping.watching import EarlyStop, early_stop_for
from pytest_vlmcomp.wording import counted, seen_from, some


class Controller:
    def __init__(self, config: pytest.Config, request: Request) -> None:
        self.selection = Selection()
        self.has_begun = False
        self.scored = 0
        self.machines = 0
        """How many machines a run with remote workers has. 0 in any other run."""
        self._config = config
        self._request = request
        self._console = Console()
        config.pluginmanager.register(self._console)
        self._collector = Collector(())
        self._items_left = 0
        self._started = datetime.now().astimezone().isoformat(timespec="seconds")
        self._stops: dict[Task, EarlyStop] = {}
        self._out: OutFolder | None = None
        self._progress: Progress | None = None
        self._fatal: VlmcompError | None = None
        """The first error that stopped the run. It is reported in place of the verdicts."""

    @as_usage_error()
    def begin(self, selection: Selection) -> None:
        """Refuse what can be refused before any model loads, then say what will run."""
        self.selection, self.has_begun, self._items_left = selection, True, len(selection.rows)
        if selection.error is not None:
            raise UsageError(selection.error)
        config, request = self._config, self._request
        notes = check_baselines(request, selection)
        lines = [*preview(request, selection, is_local=not self.machines), *notes]
        if not config.option.collectonly:
            self._out = OutFolder(config)
        self._collector = Collector(selection.plans)
        for plan, order in selection.orders.items():
            stop = early_stop_for(plan, order, request, self._collector)
            self._stops |= dict.fromkeys(plan.tasks, stop)
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        if terminal and not (config.option.collectonly and terminal.verbosity < 0):
            self._progress = Progress(terminal, sum(map(bool, selection.rows)), lines)
            config.pluginmanager.register(self._progress)

    def add_failure(self, row: Row, message: str) -> None:
        self._collector.add(row, Outcome(row.example, None, error=message))

    def drop_if_decided(self, position: int, items: int = 1) -> bool:
        """True if this item's benchmark has stopped early. That many items must then not run."""
        row = self.selection.rows[position]
        if row is None or row.task not in self._stops or not self._stops[row.task].stopped_at:
            return False
        self._items_left -= items
        if self._progress:
            self._progress.total -= items
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """Without xdist, take a decided benchmark's items out of pytest's list."""

        def is_dropped(item: pytest.Item) -> bool:
            return POSITION in item.stash and self.drop_if_decided(item.stash[POSITION])

        if not (self._stops and is_dropped(item)):
            return None
        items = item.session.items
        start = items.index(item) + 1
        items[start:] = later = [each for each in items[start:] if not is_dropped(each)]
        # The last item that ran left its fixtures set up for this one, and no hook undoes that.
        item.session._setupstate.teardown_exact(later[0] if later else None)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when not in ("setup", "call"):  # Its teardown, or the death of its worker.
            self._items_left -= 1
        if not hasattr(report, RESULT):
            return
        result = ItemResult(**getattr(report, RESULT))
        setattr(report, RESULT, None)  # pytest keeps every report.
        row = self.selection.rows[result.position]
        assert row is not None
        if result.fatal is not None:
            self._fail((UsageError if result.is_usage_error else VlmcompError)(result.fatal))
        try:
            for stats in result.stats:
                self._collector.add_stats(row.task, ScoringStats(**stats))
        except VlmcompError as error:
            self._fail(error)
        if result.shown is not None:
            self._console.shown.append(result.shown)
        if result.outcome is not None:
            outcome = Outcome(row.example, *result.outcome)
            self._collector.add(row, outcome)
            self.scored += outcome.is_scored
            if stop := self._stops.get(row.task):
                stop.add(outcome)
            if self._progress:
                self._progress.advance(outcome.cached, stop.status if stop else "")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            yield
        except BaseException as stop:
            # xdist passes a worker's stop on as a KeyboardInterrupt.
            if self._fatal is None or not isinstance(stop, session.Failed | KeyboardInterrupt):
                self._finish(session, str(stop) or "interrupted", interrupted=True)
                raise
        if not self.has_begun:
            self._fail(
                VlmcompError("Every worker died while collecting. To see why, leave out -n.")
            )
        elif self._items_left > 0:
            # xdist ends a run quietly when it is out of restarts.
            left = counted(self._items_left, "item")
            how = "If workers died, raise --max-worker-restart."
            self._fail(VlmcompError(f"The run ended with {left} not run. {how}"))
        empty = None if self._fatal or session.testsfailed else self._why_empty()
        self._finish(session, empty, interrupted=False)
        if empty and not session.testsfailed:
            report_failure(self._config, empty)
        return True

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        has_tasks = any(plan.tasks for plan in self.selection.plans)
        if has_tasks and not self.selection.rows and not self._fatal:
            # With more shards than images, some have nothing to do. Otherwise -k selected nothing.
            no_tests = pytest.ExitCode.NO_TESTS_COLLECTED
            is_spare = self._request.settings.shard and session.exitstatus == no_tests
            session.exitstatus = pytest.ExitCode.OK if is_spare else no_tests

    def _fail(self, error: VlmcompError) -> None:
        self._fatal = self._fatal or error

    def _why_empty(self) -> str | None:
        """A run that was asked to score must score: with each model, at each number of shots."""
        if self._config.option.collectonly or self._config.option.setuponly:
            return None
        settings = self._request.settings
        for spec, shots, ablation in product(
            self._request.specs, settings.shots, settings.ablations
        ):
            plans = [p for p in self.selection.plans if (p.model, p.mode.shots) == (spec, shots)]
            if plans and not any(plan.tasks for plan in plans):
                cause = "".join(message for _, message in plans[0].unavailable[:1])
                return f"Nothing could be scored for {spec.name}, {plans[0].mode.name}. {cause}"
            if not plans and not why_left_out(spec, shots, ablation):
                return (
                    f"Nothing was scored for {spec.name}: no test names a benchmark that its "
                    "baseline gates or that runs by default. Choose one with --vlm-benchmark: "
                    f"{some(sorted(self.selection.named))}."
                )
        if any(self.selection.rows) and not self.scored:
            return "Nothing was scored: each test was skipped, or did not call vlm.evaluate()."
        return None

    @handling_sigterm(signal.SIG_IGN)
    @as_usage_error()
    def _finish(self, session: pytest.Session, stopped: str | None, interrupted: bool) -> None:
        config = self._config
        if self.has_begun and self._out is None:
            return  # The run was refused, or only collects.
        if self._progress:
            self._progress.close()
        # A model that cannot be loaded, or a stop before the first row, replaces no finished run.
        has_nothing = self.has_begun and self._collector.is_empty and (self._fatal or interrupted)
        keep_earlier = isinstance(self._fatal, UsageError) or bool(has_nothing)
        folder = (self._out or OutFolder(config)).claim(keep_earlier)
        run = self._run(str(self._fatal) if self._fatal else stopped, session.testsfailed)
        judgements: tuple[Judgement, ...] = ()
        try:
            write_run(run, folder)
            if self._fatal is None:
                judgements = gate_run(run, self._request.gating)
                report_verdicts(config, judgements)
                write_judgements(judgements, folder)
            publish(run, judgements, folder)
        except VlmcompError as error:
            self._fail(error)
        if isinstance(self._fatal, UsageError):
            raise self._fatal
        if self._fatal is not None:
            report_failure(config, str(self._fatal))
            run = replace(run, stopped=str(self._fatal))
        # Each machine has its own cache, and the next run may give it other rows.
        can_resume = self._collector.is_cached and self.machines <= 1
        command = redact_command(["pytest", *map(str, config.invocation_params.args)])
        self._console.summary = render_run(
            run,
            judgements,
            seen_from(config.invocation_params.dir, folder)
            if (folder / SUMMARY).exists()
            else None,
            verbose=config.get_verbosity() > 0,
            command=command if can_resume or not run.stopped else None,
        )

    def _run(self, stopped: str | None, failed_items: int) -> Run:
        request = self._request
        for plan in self.selection.orders:
            if sections := self._stops[plan.tasks[0]].decided_sections():
                self._collector.decided.update(zip(plan.tasks, sections, strict=True))
        baselines = seen_from(self._config.invocation_params.dir, Path(request.gating.baseline_dir))
        return Run(
            self._collector.mode_runs(request.baseline_names),
            shard=request.settings.shard,
            stopped=stopped,
            failed_items=failed_items,
            left_out=self.selection.left_out,
            selection=request.settings.selection,
            started=self._started,
            commit=current_commit(self._config),
            gating=replace(request.gating, baseline_dir=baselines.as_posix()),
            options=shared_options(self._config),
        )
