"""`format-1/` is a project as the first release left it. Never write its files again."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.forking import run_pytest

STORED = Path(__file__).with_name("format-1")
COMMANDS = json.loads((STORED / "commands.json").read_text())


@pytest.fixture
def folder(pytester, monkeypatch):
    shutil.copytree(STORED, pytester.path, dirs_exist_ok=True)
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:hypothesispytest -p no:anyio")
    return pytester.path


def vlmcomp(*args):
    return subprocess.run([Path(sys.executable).with_name("vlmcomp"), *args]).returncode


def rows(run):
    lines = map(json.loads, (run / "results.jsonl").read_text().splitlines())
    return {(row["shots"], row["demos"], row["subset"], row["id"]): row for row in lines}


def metrics(run):
    return {
        (part["shots"], name, figure): metric[figure]
        for part in json.loads((run / "summary.json").read_text())["runs"]
        for name, metric in part["metrics"].items()
        for figure in ("accuracy", "n", "chance")
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_the_same_command_gives_the_same_run_and_passes_its_baseline(pytester, folder, name):
    options = (f"--vlm-baseline={name}", "--vlm-strict", "--vlm-out=now")
    assert run_pytest(pytester, *COMMANDS[name].split(), *options).ret == 0

    then, now = rows(folder / "runs" / name), rows(folder / "now")
    assert list(now) == list(then)
    for key, row in then.items():
        assert now[key]["scores"] == [pytest.approx(scores) for scores in row["scores"]]
        assert (now[key]["correct"], now[key]["content"]) == (row["correct"], row["content"])
    assert metrics(folder / "now") == pytest.approx(metrics(folder / "runs" / name))
    assert vlmcomp("compare", f"runs/{name}", "now", "--vlm-strict", "--max-drop=0") == 0


@pytest.mark.parametrize("name", COMMANDS)
def test_a_stored_run_opens_whole(folder, name):
    stored = folder / "runs" / name
    assert vlmcomp("compare", str(stored), str(stored), "--vlm-strict", "--out=copy") == 0
    assert metrics(folder / "copy") == pytest.approx(metrics(stored))
    assert {key: row["scores"] for key, row in rows(folder / "copy").items()} == {
        key: row["scores"] for key, row in rows(stored).items()
    }
    assert vlmcomp("report", str(stored)) == 0


def test_stored_shards_merge(folder):
    assert vlmcomp("merge", "runs/shard-1", "runs/shard-2", "--out=merged") == 0
    assert metrics(folder / "merged") == pytest.approx(metrics(folder / "runs" / "cosine"))
