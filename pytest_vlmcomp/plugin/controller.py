"""Gathering every item's outcome, then saving and gating the run, with or without xdist."""

from collections.abc import Collection, Generator
from dataclasses import replace
from datetime import datetime

import pytest

from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN
from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.files.redaction import redact_command
from pytest_vlmcomp.gate.baseline import points_of
from pytest_vlmcomp.gate.judging import (
    GateOptions,
    check_baseline,
    check_one_model_per_record,
    gate_run,
    gated_benchmarks,
)
from pytest_vlmcomp.gate.verdict import Judgement, write_judgements
from pytest_vlmcomp.plugin.console import Console, as_usage_error
from pytest_vlmcomp.plugin.exchange import ATTRIBUTE, ItemResult, RowKey, Selection
from pytest_vlmcomp.plugin.gate_items import report_failure, report_verdicts
from pytest_vlmcomp.plugin.invocation import path_option, project_folder
from pytest_vlmcomp.plugin.options import option_or_ini
from pytest_vlmcomp.plugin.out_folder import OutFolder, current_commit
from pytest_vlmcomp.plugin.progress import Progress, preview
from pytest_vlmcomp.plugin.scope import left_out
from pytest_vlmcomp.reports.publish import publish
from pytest_vlmcomp.reports.terminal import render_run
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Run
from pytest_vlmcomp.results.store import SUMMARY, write_run
from pytest_vlmcomp.runs.evaluator import ScoringStats
from pytest_vlmcomp.runs.gathering import Collector, by_model_and_mode
from pytest_vlmcomp.runs.request import Request
from pytest_vlmcomp.runs.signals import sigterm_ignored
from pytest_vlmcomp.runs.tasks import Row, Task
from pytest_vlmcomp.wording import counted, seen_from


class Controller:
    def __init__(self, config: pytest.Config, request: Request, console: Console) -> None:
        self.scored = 0
        self.machines: Collection[str] = ()
        """The machines of remote workers. Empty if all scoring is done on this one."""
        self._console = console
        self._config = config
        self._request = request
        limit = option_or_ini(config, "no-worse-than")
        self._gate = GateOptions(
            path_option(config, "baseline-dir") or project_folder(config) / "baselines",
            option_or_ini(config, "baseline"),
            strict=bool(option_or_ini(config, "strict")),
            update=bool(config.getoption("vlm_update_baseline")),
            no_worse_than=None if limit is None else points_of("--vlm-no-worse-than", limit),
        )
        if self._gate.update and request.settings.shard:
            raise UsageError(
                "A shard cannot be recorded. Use `vlmcomp merge --vlm-update-baseline`."
            )
        self._collector = Collector(())
        self._selection: Selection | None = None
        self._unreported = 0
        self._started = datetime.now().astimezone().isoformat(timespec="seconds")
        self._tasks: dict[str, Task] = {}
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
            names = self._request.baseline_names.values()
            gated = set().union(*(gated_benchmarks(name, self._gate) for name in names))
            self._left_out = tuple(
                sorted(selection.unasked | left_out(self._session, selection, gated))
            )
            self._check_baselines(selection)
            lines = list(preview(self._request, selection, is_local=not self.machines))
            if not self._config.option.collectonly:
                self._out = OutFolder(self._config)
        self._collector = Collector(selection.plans)
        self._tasks = {task.key: task for plan in selection.plans for task in plan.tasks}
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal is not None and not (
            self._config.option.collectonly and terminal.verbosity < 0
        ):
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
            self._collector.add(row, outcome)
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
        # With more shards than images, some have nothing to do.
        empty = session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED
        if empty and self._request.settings.shard and self._tasks:
            session.exitstatus = pytest.ExitCode.OK

    @property
    def _can_resume(self) -> bool:
        """Each machine has its own cache, and the next run may give it other rows."""
        return self._collector.is_cached and len(self.machines) <= 1

    def _check_baselines(self, selection: Selection) -> None:
        conditions, names = by_model_and_mode(selection.plans), self._request.baseline_names
        for (model, mode), plans in conditions.items():
            check_one_model_per_record(
                ((m, names[m]) for m, at in conditions if at == mode), self._gate
            )
            known: dict[str, Collection[str] | None] = dict.fromkeys(
                [*BUILT_IN, *selection.named, *self._left_out]
            )
            known |= {plan.benchmark: plan.metric_names for plan in plans}
            check_baseline(names[model], mode, self._gate, known)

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
        if not plans and self._selection.named:
            name = min(self._selection.named)
            return f"Nothing was scored: {name} runs only when named, as by --vlm-benchmark {name}."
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
        run = Run(
            self._collector.mode_runs(self._request.baseline_names),
            shard=self._request.settings.shard,
            stopped=str(self._fatal) if self._fatal else stopped,
            failed_items=session.testsfailed,
            left_out=self._left_out,
            selection=self._request.settings.selection,
            started=self._started,
            commit=current_commit(self._config),
            gating=self._gate.as_seen_from(self._config.invocation_params.dir),
        )
        here = self._config.invocation_params.dir
        judgements: tuple[Judgement, ...] = ()
        try:
            write_run(run, folder)
            if self._fatal is None:
                judgements = gate_run(run, self._gate)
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
