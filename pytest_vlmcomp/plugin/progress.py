"""Rows done, rate and time left, in place of thousands of dots."""

import time
from collections.abc import Iterable
from datetime import timedelta

import pytest

from pytest_vlmcomp.reports.printable import for_log, one_line

DOING_LESS = "To score fewer: --vlm-limit N, --vlm-benchmark NAME or, in a gate, --vlm-stop-early."
# A batch's rows are reported in a burst. A longer pause than this means that one was being scored.
_PAUSE_SECONDS = 0.05
_BURST_SECONDS = 3
_LONG_RUN_SECONDS = 3600
_FIRST_LOG_SECONDS, _LOG_SECONDS = 10, 300


class Progress:
    def __init__(self, terminal: pytest.TerminalReporter, total: int, lines: Iterable[str]) -> None:
        """`lines` are printed first."""
        self.total = total
        self._terminal = terminal
        self._is_live = bool(terminal.isatty()) and terminal.verbosity <= 0
        self._done = self._computed = 0
        self._last = time.monotonic()
        self._due = self._last + (0 if self._is_live else _FIRST_LOG_SECONDS)
        # Timing starts at the first computed row, which leaves out loading and the cache.
        self._first_computed: float | None = None
        self._has_advised = False
        terminal.showfspath = False
        self._erase()
        for line in lines:
            terminal.write_line(for_log(one_line(line)))

    def pytest_runtest_logstart(self) -> None:
        """Loading and the first batch can take minutes, in which no row is reported."""
        if self._is_live and not self._done:
            self._show(time.monotonic(), "")

    def advance(self, cached: bool, status: str = "") -> None:
        """`status` says how near the verdict is, in a run that may stop early."""
        now = time.monotonic()
        is_between_batches = now - self._last > _PAUSE_SECONDS or self._done % 256 == 0
        if now > self._due and self._done and is_between_batches:
            self._show(now, status)
        self._last = now
        self._done += 1
        if not cached:
            self._computed += 1
            self._first_computed = self._first_computed or now

    def close(self) -> None:
        self._erase()
        self._is_live = False

    def _erase(self) -> None:
        if self._is_live:
            self._terminal.rewrite("", erase=True)
            self._terminal.write("\r")

    def _show(self, now: float, status: str) -> None:
        seconds = now - (self._first_computed or now)
        pace, left = "measuring the rate", 0
        if seconds > _BURST_SECONDS:
            rate = self._computed / seconds
            left = round((self.total - self._done) / rate)
            pace = (
                f"{rate:,.1f} rows/s, {'at most ' if status else ''}{timedelta(seconds=left)} left"
            )
        elif not self._is_live:
            return  # A log gets few lines, so each must say how long is left.
        line = f"{self._done:,} of {self.total:,} rows, {pace}"
        if status:
            line += f"; {for_log(one_line(status))}"
        if self._is_live:
            self._terminal.rewrite(line, erase=True)
        else:
            self._terminal.write_line(line)
        if left > _LONG_RUN_SECONDS and not status and not self._has_advised:
            self._has_advised = True
            self._terminal.write_line(f". {DOING_LESS}" if self._is_live else DOING_LESS)
        self._terminal.flush()
        self._due = now + (0.2 if self._is_live else _LOG_SECONDS)
