"""What is about to run, then rows done, rate and time left in place of thousands of dots."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import timedelta

import pytest

from pytest_vlmcomp.benchmarks.catalogue import runs_by_default
from pytest_vlmcomp.models.devices import choose_runtime
from pytest_vlmcomp.models.loading import files_used, pending_download
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.plugin.exchange import Selection
from pytest_vlmcomp.reports.printable import for_log, one_line
from pytest_vlmcomp.runs.gathering import by_model_and_mode
from pytest_vlmcomp.runs.request import Request
from pytest_vlmcomp.runs.settings import Settings
from pytest_vlmcomp.wording import counted, some

_MANY_ROWS_ON_A_CPU = {"generative": 500, "contrastive": 20_000}
_DOING_LESS = "To score fewer: --vlm-limit N, --vlm-benchmark NAME or, in a gate, --vlm-stop-early."


def preview(request: Request, selection: Selection, is_local: bool) -> Iterator[str]:
    """What will run. `is_local` is False if other machines, with their own devices, score it."""
    selected = Counter(key for key, _ in set(filter(None, selection.rows)))
    for (model, mode), plans in by_model_and_mode(selection.plans).items():
        parts = []
        for plan in plans:
            rows = sum(len(task.subset.examples) for task in plan.tasks)
            chosen = sum(selected[task.key] for task in plan.tasks)
            count = ("" if chosen == rows else f"{chosen:,} of ") + counted(rows, "row")
            if plan.benchmark in request.recipes.get(model, {}) and not request.settings.selection:
                count += ", as recorded"
            sample = ", a sample" if any(task.subset.is_sample for task in plan.tasks) else ""
            scorers = " and ".join(dict.fromkeys(task.scorer.name for task in plan.tasks))
            if rows:
                parts.append(f"{plan.benchmark} ({count}{sample}; {scorers})")
        name = replace(mode, draw=None).name
        if mode.draw:
            name += f" in {request.settings.draws} draws"
        if mode.draw in (None, 1):
            yield f"{model}, {name}: {', '.join(parts) or 'no rows'}"
    if shard := request.settings.shard:
        yield f"Shard {shard[0]} of {shard[1]}."
    for spec in request.specs:
        tasks = [task for plan in selection.plans if plan.model == spec for task in plan.tasks]
        if is_local:
            yield from _model_lines(spec, request.settings, sum(selected[t.key] for t in tasks))
        else:
            yield f"{spec.name}: {files_used(spec)}"
    skipped = dict.fromkeys(
        f"{plan.benchmark}/{subset}" if plan.tasks else plan.benchmark
        for plan in selection.plans
        for subset, _ in plan.unavailable
    )
    if skipped:
        yield f"Skipped for lack of data: {', '.join(skipped)}. See `vlmcomp download`."
    idle = selection.named - {plan.benchmark for plan in selection.plans}
    optional = sorted(name for name in idle if request.recipes or not runs_by_default(name))
    if optional and not request.settings.selection:
        why = "Not in the record, so run only with" if request.recipes else "With"
        yield f"{why} --vlm-benchmark NAME or all: {some(optional, 8)}."
    yield from request.notes


def _model_lines(spec: ModelSpec, settings: Settings, rows: int) -> Iterator[str]:
    runtime = choose_runtime(spec, settings.device, settings.dtype_of(spec))
    device = runtime.device.partition(":")[0]
    where = f", on {device} in {runtime.dtype}" if device else ""
    yield f"{spec.name}: {files_used(spec)}{where}"
    if download := pending_download(spec):
        yield f"To download for {spec.name}: {download}. `vlmcomp list` shows the other presets."
    if (
        device == "cpu"
        and not settings.stop_early
        and rows >= _MANY_ROWS_ON_A_CPU[spec.kind or "generative"]
    ):
        yield f"On a CPU, {rows:,} rows can take hours, unless they are cached. {_DOING_LESS}"


# A batch's rows are reported in a burst. A longer pause than this means that one was being scored.
_PAUSE_SECONDS = 0.05
_BURST_SECONDS = 3
_LONG_RUN_SECONDS = 3600
_FIRST_LOG_SECONDS, _LOG_SECONDS = 10, 300


class Progress:
    def __init__(
        self, terminal: pytest.TerminalReporter, total: int, preview: Iterable[str]
    ) -> None:
        self._terminal = terminal
        self.total = total
        self.status = ""
        """How near the verdict is, in a run that may stop early."""
        self._is_live = bool(terminal.isatty()) and terminal.verbosity <= 0
        self._done = 0
        self._last = time.monotonic()
        self._due = self._last + (0 if self._is_live else _FIRST_LOG_SECONDS)
        # Timing starts at the first computed row, which leaves out loading and the cache.
        self._first_computed: float | None = None
        self._computed = 0
        self._has_advised = False
        terminal.showfspath = False
        if self._is_live:
            terminal.rewrite("", erase=True)
            terminal.write("\r")
        for line in preview:
            terminal.write_line(for_log(one_line(line)))

    def start(self) -> None:
        """Loading and the first batch can take minutes, in which no row is reported."""
        if self._is_live:
            self._show(self._line(time.monotonic()))

    def advance(self, cached: bool) -> None:
        now = time.monotonic()
        # A log gets few lines, so each must say how long is left.
        is_due = now > self._due and (self._is_live or self._rate(now) is not None)
        if is_due and self._done and (now - self._last > _PAUSE_SECONDS or self._done % 256 == 0):
            self._due = now + (0.2 if self._is_live else _LOG_SECONDS)
            self._show(self._line(now))
            is_long = not self.status and (self._seconds_left(now) or 0) > _LONG_RUN_SECONDS
            if is_long and not self._has_advised:
                self._has_advised = True
                self._terminal.write_line(f". {_DOING_LESS}" if self._is_live else _DOING_LESS)
        self._last = now
        self._done += 1
        if not cached:
            self._computed += 1
            self._first_computed = self._first_computed or now

    def close(self) -> None:
        if self._is_live:
            self._show("")
            self._terminal.write("\r")

    def _rate(self, now: float) -> float | None:
        """Rows a second. None at first, since the first batch's rows all arrive at once."""
        seconds = now - (self._first_computed or now)
        return self._computed / seconds if seconds > _BURST_SECONDS else None

    def _seconds_left(self, now: float) -> int | None:
        rate = self._rate(now)
        return None if rate is None else round((self.total - self._done) / rate)

    def _line(self, now: float) -> str:
        line = f"{self._done:,} of {self.total:,} rows"
        status = f"; {for_log(one_line(self.status))}" if self.status else ""
        if (rate := self._rate(now)) is None:
            return f"{line}, measuring the rate{status}"
        left = timedelta(seconds=self._seconds_left(now) or 0)
        return f"{line}, {rate:,.1f} rows/s, {'at most ' if status else ''}{left} left{status}"

    def _show(self, line: str) -> None:
        if self._is_live:
            self._terminal.rewrite(line, erase=True)
        else:
            self._terminal.write_line(line)
        self._terminal.flush()


def uncaptured(config: pytest.Config) -> AbstractContextManager[object]:
    """Lets a download's progress bar through to a person, but not into a log."""
    manager = config.pluginmanager.get_plugin("capturemanager")
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    is_watched = manager and terminal and terminal.isatty()
    return manager.global_and_fixture_disabled() if manager and is_watched else nullcontext()
