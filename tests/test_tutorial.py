"""The tutorial's own commands and files, with a tiny model and stand-ins for the text models."""

import json
import re
import shlex
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from pytest_vlmcomp.cli.main import main
from tests.support.project import ROOT
from tests.support.text_models import TextModels
from tests.support.tiny_contrastive import tiny_siglip

BLOCK = re.compile(r"(?s)(?:`([^`\n]+)`:\n\n)?```(\w+)\n(.*?)```")
WORKFLOW = Path(".github/workflows/vlmcomp.yml")


def add_photos(metadata):
    colours, things = ["red", "blue", "green", "white"], ["bed", "boat", "truck", "bench"]
    for number, words in enumerate(product(colours, ["dog", "cat", "horse"], things), 3):
        metadata += "{}.jpg,A {} {} is sitting on a {}.\n".format(number, *words)
    for seed, name in enumerate(re.findall(r"\d+\.jpg", metadata)):
        pixels = np.random.default_rng(seed).integers(256, size=(2, 2, 3), dtype="uint8")
        Image.fromarray(pixels).resize((32, 32)).save(f"photos/{name}")
    return metadata


def test_the_pull_request_is_gated(monkeypatch, tmp_path):
    def run(line):
        program, *args = shlex.split(line)
        if program == "pytest":
            # Not through pytester, which would unload the parts of torch that the run imported.
            return pytest.main([*args, "--import-mode=importlib"])
        return main(args) if program == "vlmcomp" else subprocess.call([program, *args])

    def gate_in_ci(revision):
        run(f"git switch --detach {revision}")
        (step,) = [
            step
            for step in yaml.safe_load(WORKFLOW.read_text())["jobs"]["gate"]["steps"]
            if step.get("name") == "Score and gate"
        ]
        return run(step["run"]), Path("vlmcomp-run/summary.md").read_text()

    TextModels(monkeypatch)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    trusted = tiny_siglip(tmp_path / "trusted")
    tiny_siglip(Path("tuned").absolute(), seed=1)
    for line in ("init -q", "config user.name Test", "config user.email test@example.com"):
        assert run(f"git {line}") == 0

    Path("evals").mkdir()
    Path("evals/models.yaml").write_text(f"siglip: {{model: {json.dumps(f'hf:{trusted}')}}}")

    failed = []
    _install, *blocks = BLOCK.findall((ROOT / "docs/tutorial.md").read_text())
    for name, language, text in blocks:
        if language == "sh":
            failed += [(line, code) for line in text.splitlines() if (code := run(line))]
        elif (path := Path(name)) == WORKFLOW:
            path.write_text(re.sub(rf"{text.splitlines()[0]}\n.*\n", text, path.read_text()))
        else:
            path.parent.mkdir(exist_ok=True)
            path.write_text(add_photos(text) if language == "csv" else text)

    # Other random weights are a model that cannot be shown to be no worse.
    assert [("@./tuned" in line, code) for line, code in failed] == [(True, 1)]
    assert Path("evals/mine.review.html").exists()
    assert Path("run/report.html").exists()

    assert run(f"git clone -q . {tmp_path / 'runner'}") == 0
    monkeypatch.chdir(tmp_path / "runner")
    monkeypatch.setenv("VLMCOMP_HOME", str(tmp_path / "cache"))
    code, summary = gate_in_ci("tuned-model~1")
    assert (code, "passed: identical" in summary) == (0, True)
    code, summary = gate_in_ci("tuned-model")
    assert code == 1
    assert re.search("mine/all .* FAILED: (regressed|undecided)", summary)
    assert "photos-retrieval/all" in summary
