"""Rows done, rate and time left, in place of tens of thousands of dots."""

import time
from collections.abc import Iterable
from datetime import timedelta

import pytest

# A batch's rows are reported in a burst. A longer pause than this means that one was being scored.
_PAUSE_SECONDS = 0.05


class Progress:
    def __init__(
        self, terminal: pytest.TerminalReporter, total: int, preview: Iterable[str]
    ) -> None:
        self._terminal = terminal
        self._total = total
        self._is_live = bool(terminal.isatty()) and terminal.verbosity <= 0
        self._done = 0
        self._shown = self._last = time.monotonic()
        # Timing starts at the first computed row, which leaves out loading and the cache.
        self._first_computed: float | None = None
        self._computed = 0
        terminal.showfspath = False
        if self._is_live:
            terminal.rewrite("", erase=True)
            terminal.write("\r")
        for line in preview:
            terminal.write_line(line)

    def start(self) -> None:
        """Loading and the first batch can take minutes, in which no row is reported."""
        if self._is_live:
            self._show(self._line(time.monotonic()))

    def advance(self, cached: bool) -> None:
        now = time.monotonic()
        is_due = now - self._shown > (0.2 if self._is_live else 10)
        if is_due and self._done and (now - self._last > _PAUSE_SECONDS or self._done % 256 == 0):
            self._shown = now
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

    def _line(self, now: float) -> str:
        line = f"{self._done:,} of {self._total:,} rows"
        if self._first_computed is None:
            return f"{line}, measuring the rate"
        rate = self._computed / (now - self._first_computed)
        left = timedelta(seconds=round((self._total - self._done) / rate))
        return f"{line}, {rate:,.1f} rows/s, {left} left"

    def _show(self, line: str) -> None:
        if self._is_live:
            self._terminal.rewrite(line, erase=True)
        else:
            self._terminal.write_line(line)
        self._terminal.flush()
