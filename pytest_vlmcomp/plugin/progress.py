"""What is about to run, then rows done, rate and time left in place of thousands of dots."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import timedelta

import pytest

from pytest_vlmcomp.benchmarks.catalogue import runs_by_default
from pytest_vlmcomp.models.loading import files_used, pending_download
from pytest_vlmcomp.plugin.exchange import Selection
from pytest_vlmcomp.plugin.invocation import Invocation
from pytest_vlmcomp.reports.printable import for_log, one_line
from pytest_vlmcomp.runs.gathering import by_model_and_mode
from pytest_vlmcomp.wording import counted


def preview(invocation: Invocation, selection: Selection) -> Iterator[str]:
    selected = Counter(key for key, _ in set(filter(None, selection.rows)))
    for (model, mode), offers in by_model_and_mode(selection.offers).items():
        parts = []
        for offer in offers:
            rows = sum(len(task.subset.examples) for task in offer.tasks)
            chosen = sum(selected[task.key] for task in offer.tasks)
            count = ("" if chosen == rows else f"{chosen:,} of ") + counted(rows, "row")
            sample = ", a sample" if any(task.subset.is_sample for task in offer.tasks) else ""
            scorers = " and ".join(dict.fromkeys(task.scorer.name for task in offer.tasks))
            if rows:
                parts.append(f"{offer.benchmark} ({count}{sample}; {scorers})")
        name = replace(mode, draw=None).name
        if mode.draw:
            name += f" in {invocation.settings.draws} draws"
        if mode.draw in (None, 1):
            yield f"{model}, {name}: {', '.join(parts) or 'no rows'}"
    if shard := invocation.settings.shard:
        yield f"Shard {shard[0]} of {shard[1]}."
    for spec in invocation.specs:
        yield f"{spec.name}: {files_used(spec)}"
        if download := pending_download(spec):
            yield f"To download for {spec.name}: {download}"
    skipped = dict.fromkeys(
        f"{offer.benchmark}/{subset}" if offer.tasks else offer.benchmark
        for offer in selection.offers
        for subset, _ in offer.unavailable
    )
    if skipped:
        yield f"Skipped for lack of data: {', '.join(skipped)}. The summary says how to get it."
    idle = selection.named - {offer.benchmark for offer in selection.offers}
    optional = sorted(name for name in idle if not runs_by_default(name))
    if optional and not invocation.settings.selection:
        yield f"With --vlm-benchmark NAME or all: {', '.join(optional)}."
    yield from invocation.notes


# A batch's rows are reported in a burst. A longer pause than this means that one was being scored.
_PAUSE_SECONDS = 0.05
_BURST_SECONDS = 3
_FIRST_LOG_SECONDS, _LOG_SECONDS = 10, 300


class Progress:
    def __init__(
        self, terminal: pytest.TerminalReporter, total: int, preview: Iterable[str]
    ) -> None:
        self._terminal = terminal
        self._total = total
        self._is_live = bool(terminal.isatty()) and terminal.verbosity <= 0
        self._done = 0
        self._last = time.monotonic()
        self._due = self._last + (0 if self._is_live else _FIRST_LOG_SECONDS)
        # Timing starts at the first computed row, which leaves out loading and the cache.
        self._first_computed: float | None = None
        self._computed = 0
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
        """None during the first batch's burst of rows, which says nothing of it."""
        seconds = now - (self._first_computed or now)
        return self._computed / seconds if seconds > _BURST_SECONDS else None

    def _line(self, now: float) -> str:
        line = f"{self._done:,} of {self._total:,} rows"
        if (rate := self._rate(now)) is None:
            return f"{line}, measuring the rate"
        left = timedelta(seconds=round((self._total - self._done) / rate))
        return f"{line}, {rate:,.1f} rows/s, {left} left"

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
