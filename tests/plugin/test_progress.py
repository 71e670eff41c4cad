"""The progress line, on a clock that the test moves."""

from types import SimpleNamespace
from unittest.mock import Mock

from pytest_vlmcomp.plugin import progress


def test_the_rate_leaves_out_loading_and_cached_rows(monkeypatch):
    clock = SimpleNamespace(now=1.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    terminal = Mock(verbosity=0, isatty=lambda: False)
    bar = progress.Progress(terminal, 1000, ["what will run"])
    for seconds, rows, cached in ((1, 100, True), (300, 60, False), (30, 60, False)):
        clock.now += seconds
        for _ in range(rows):
            bar.advance(cached)
    assert [call.args[0] for call in terminal.write_line.call_args_list] == [
        "what will run",
        "160 of 1,000 rows, 2.0 rows/s, 0:07:00 left",
    ]
