"""Gathering every item's outcome, then saving and gating the run, with or without xdist."""

from collections.abc import Collection, Generator
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.files.redaction import redact_command
from pytest_vlmcomp.gate.gating import gate_run
from pytest_vlmcomp.gate.verdict import Judgement, write_judgements
from pytest_vlmcomp.plugin.console import Console, as_usage_error
from pytest_vlmcomp.plugin.exchange import ATTRIBUTE, ItemResult, RowKey, Selection
from pytest_vlmcomp.plugin.gate_items import report_failure, report_verdicts
from pytest_vlmcomp.plugin.gating import check_baselines, early_stops
from pytest_vlmcomp.plugin.invocation import shared_options
from pytest_vlmcomp.plugin.out_folder import OutFolder, current_commit
from pytest_vlmcomp.plugin.progress import Progress, preview
from pytest_vlmcomp.plugin.scope import left_out
from pytest_vlmcomp.reports.publish import publish
from pytest_vlmcomp.reports.terminal import render_run
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import ModeRun, Run
from pytest_vlmcomp.results.store import SUMMARY, write_run
from pytest_vlmcomp.runs.evaluator import ScoringStats
from pytest_vlmcomp.runs.gathering import Collector
from pytest_vlmcomp.runs.request import Request
from pytest_vlmcomp.runs.settings import why_left_out
from pytest_vlmcomp.runs.signals import sigterm_ignored
from pytest_vlmcomp.runs.tasks import Row, Task
from pytest_vlmcomp.stopping.watching import EarlyStop
from pytest_vlmcomp.wording import counted, seen_from


class Controller:
    def __init__(self, config: pytest.Config, request: Request, console: Console) -> None:
        self.scored = 0
        self.machines: Collection[str] = ()
        """The machines of remote workers. Empty if all scoring is done on this one."""
        self._console = console
        self._config = config
        self._request = request
        self._collector = Collector(())
        self._selection: Selection | None = None
        self._unreported = 0
        self._started = datetime.now().astimezone().isoformat(timespec="seconds")
        self._tasks: dict[str, Task] = {}
        self._stops: dict[str, EarlyStop] = {}
        """By task. The tasks of one plan share theirs."""
        self._left_out: tuple[str, ...] = ()
        self._out: OutFolder | None = None
        self._progress: Progress | None = None
        self._has_started = False
        self._fatal: VlmcompError | None = None

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    def begin(self, selection: Selection) -> None:
        """Refuse what can be refused before any model loads, then say what will run."""
        self._selection, self._unreported = selection, len(selection.rows)
        with as_usage_error():
            if selection.error is not None:
                raise UsageError(selection.error)
            others = left_out(self._session, selection, self._request.gated)
            self._left_out = tuple(sorted(selection.unasked | others))
            notes = check_baselines(self._request, selection, self._left_out)
            lines = [*preview(self._request, selection, is_local=not self.machines), *notes]
            if not self._config.option.collectonly:
                self._out = OutFolder(self._config)
        self._collector = Collector(selection.plans)
        self._tasks = {task.key: task for plan in selection.plans for task in plan.tasks}
        self._stops = dict(early_stops(self._request, selection, self._collector))
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal is not None and not (
            self._config.option.collectonly and terminal.verbosity < 0
        ):
            self._progress = Progress(
                terminal, sum(row is not None for row in selection.rows), lines
            )

    def record_failure(self, key: RowKey, message: str) -> None:
        row = Row(self._tasks[key[0]], key[1])
        self._add(row, Outcome(row.example, None, error=message))

    def drops(self, key: RowKey | None, items: int = 1) -> bool:
        """True if this row's benchmark is decided. That many items are then not expected to run."""
        stop = self._stops.get(key[0]) if key else None
        if stop is None or stop.stopped_at is None:
            return False
        self._unreported -= items
        if self._progress is not None:
            self._progress.total -= items
        return True

    def fail(self, error: VlmcompError) -> None:
        """The first such error is reported in place of the verdicts."""
        self._fatal = self._fatal or error

    def pytest_runtest_logstart(self) -> None:
        if self._progress is not None and not self._has_started:
            self._has_started = True
            self._progress.start()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._unreported -= report.when not in ("setup", "call")
        if not hasattr(report, ATTRIBUTE):
            return
        result = ItemResult(**getattr(report, ATTRIBUTE))
        setattr(report, ATTRIBUTE, None)  # pytest keeps every report.
        row = Row(self._tasks[result.task], result.index)
        if result.fatal is not None:
            kind = UsageError if result.is_usage_error else VlmcompError
            self.fail(kind(result.fatal))
        for stats in result.stats:
            try:
                self._collector.add_stats(row.task, ScoringStats(**stats))
            except VlmcompError as error:
                self.fail(error)
        if outcome := result.unpack(row):
            self._add(row, outcome)
            self.scored += outcome.is_scored
            if self._progress is not None:
                self._progress.advance(outcome.cached)
        if result.shown is not None:
            self._console.shown.append(result.shown)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            result = yield
        except BaseException as stop:
            # xdist passes a worker's stop on as a KeyboardInterrupt.
            if self._fatal is None or not isinstance(stop, session.Failed | KeyboardInterrupt):
                self._finish(session, str(stop) or "interrupted", interrupted=True)
                raise
            result = True
        if self._selection is None:
            self.fail(
                VlmcompError("Every worker died while collecting. Run without -n to see why.")
            )
        elif self._unreported > 0:
            # xdist ends a run quietly when it is out of restarts.
            left = counted(self._unreported, "item")
            how = "If workers died, raise --max-worker-restart."
            self.fail(VlmcompError(f"The run ended with {left} not run. {how}"))
        empty = None if self._fatal or session.testsfailed else self._why_empty()
        self._finish(session, empty, interrupted=False)
        if empty and not session.testsfailed:
            report_failure(self._config, empty)
        return result

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._tasks and self._selection and not self._selection.rows and not self._fatal:
            # With more shards than images, some have nothing to do. Otherwise -k selected nothing.
            code = pytest.ExitCode
            is_spare = (
                self._request.settings.shard and session.exitstatus == code.NO_TESTS_COLLECTED
            )
            session.exitstatus = code.OK if is_spare else code.NO_TESTS_COLLECTED

    @property
    def _can_resume(self) -> bool:
        """Each machine has its own cache, and the next run may give it other rows."""
        return self._collector.is_cached and len(self.machines) <= 1

    def _add(self, row: Row, outcome: Outcome) -> None:
        self._collector.add(row, outcome)
        if stop := self._stops.get(row.task.key):
            stop.add(outcome)
            if self._progress is not None:
                self._progress.status = stop.status and f"{row.task.benchmark}: {stop.status}"

    def _as_decided(self, run: ModeRun) -> ModeRun:
        sections = []
        for section in run.sections:
            stop = self._stops.get(
                f"{run.model}/{run.mode.name}/{section.benchmark}/{section.subset}"
            )
            sections.append(stop.finished(section) if stop else section)
        return replace(run, sections=tuple(sections))

    def _why_empty(self) -> str | None:
        """A run that was asked to score must score: with each model, at each number of shots."""
        assert self._selection is not None
        plans, option = self._selection.plans, self._config.option
        if option.collectonly or option.setuponly:
            return None
        served = {(plan.model.name, plan.mode.shots) for plan in plans if plan.tasks}
        for plan in plans:
            if (plan.model.name, plan.mode.shots) not in served:
                cause = "".join(message for _, message in plan.unavailable[:1])
                return f"Nothing could be scored for {plan.model.name}, {plan.mode.name}. {cause}"
        if not plans and (missing := self._request.gated - self._selection.named):
            return f"Nothing was scored: the baseline gates {min(missing)}, and no test names it."
        if not plans and self._selection.named:
            name = min(self._selection.named)
            return f"Nothing was scored: {name} runs only when named, as by --vlm-benchmark {name}."
        for spec in self._request.specs:
            can_run = not all(why_left_out(spec, n, None) for n in self._request.settings.shots)
            if can_run and all(plan.model.name != spec.name for plan in plans):
                return f"Nothing was scored for {spec.name}: no test names what its baseline gates."
        if any(self._selection.rows) and not self.scored:
            return "Nothing was scored: each test was skipped, or did not call vlm.evaluate()."
        return None

    @sigterm_ignored()
    def _finish(self, session: pytest.Session, stopped: str | None, interrupted: bool) -> None:
        if self._selection is None and not self._config.option.collectonly:
            self._out = OutFolder(self._config)
        if self._out is None:
            return
        # A model that cannot be loaded, or a stop before the first row, replaces no finished run.
        has_nothing = self._selection and self._collector.is_empty and (self._fatal or interrupted)
        folder = self._out.claim(isinstance(self._fatal, UsageError) or bool(has_nothing))
        if self._progress is not None:
            self._progress.close()
        here, gating = self._config.invocation_params.dir, self._request.gating
        run = Run(
            tuple(map(self._as_decided, self._collector.mode_runs(self._request.baseline_names))),
            shard=self._request.settings.shard,
            stopped=str(self._fatal) if self._fatal else stopped,
            failed_items=session.testsfailed,
            left_out=self._left_out,
            selection=self._request.settings.selection,
            started=self._started,
            commit=current_commit(self._config),
            gating=replace(
                gating, baseline_dir=seen_from(here, Path(gating.baseline_dir)).as_posix()
            ),
            options=shared_options(self._config),
        )
        judgements: tuple[Judgement, ...] = ()
        try:
            write_run(run, folder)
            if self._fatal is None:
                judgements = gate_run(run, gating)
                report_verdicts(self._config, judgements)
                write_judgements(judgements, folder)
            publish(run, judgements, folder)
        except VlmcompError as error:
            self.fail(error)
        if isinstance(self._fatal, UsageError):
            with as_usage_error():
                raise self._fatal
        if self._fatal is not None:
            report_failure(self._config, str(self._fatal))
            run = replace(run, stopped=str(self._fatal))
        command = redact_command(["pytest", *map(str, self._config.invocation_params.args)])
        self._console.summary = render_run(
            run,
            judgements,
            seen_from(here, folder) if (folder / SUMMARY).exists() else None,
            verbose=self._config.get_verbosity() > 0,
            command=command if self._can_resume or not run.stopped else None,
        )
