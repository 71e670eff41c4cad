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


def test_a_run_of_hours_says_once_how_to_do_less(monkeypatch):
    clock = SimpleNamespace(now=1.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    terminal = Mock(verbosity=0, isatty=lambda: False)
    bar = progress.Progress(terminal, 1000, [])
    for _ in range(5):
        clock.now += 400
        bar.advance(cached=False)
    lines = [call.args[0] for call in terminal.write_line.call_args_list]
    assert ["--vlm-limit" in line for line in lines] == [False, True, False, False, False]


def test_many_rows_on_a_cpu_are_announced_before_the_model_loads(project):
    project.make_sugarcrepe(images=150)
    project.write("mine.py", "def build(device): raise OSError\n")
    project.write("evals/models.yaml", "big: {model: 'py:mine:build', kind: generative}")
    result = project.run("--vlm-device=cpu", "--vlm-dtype=float32", model="big")
    assert result.ret == 4
    result.stdout.fnmatch_lines(["big: *, on cpu in float32", "*1,050 rows*hours*--vlm-limit N*"])
