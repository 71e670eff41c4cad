"""A user's project, with a small SugarCrepe of its own, driven through pytester."""

import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image

from tests.support.forking import run_pytest

ROOT = Path(__file__).parents[2]
SUBSETS = (
    "add_att",
    "add_obj",
    "replace_att",
    "replace_obj",
    "replace_rel",
    "swap_att",
    "swap_obj",
)
ENCODER = "py:tests.support.fake_models:Encoder"
CHOOSER = "py:tests.support.fake_models:Chooser"


class Project:
    def __init__(self, pytester, monkeypatch):
        self.pytester = pytester
        self.path = pytester.path
        self.setenv = monkeypatch.setenv
        self.delenv = monkeypatch.delenv
        monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        monkeypatch.setenv("FAKE_LOG", str(self.path / "log.jsonl"))
        monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
        monkeypatch.setenv("COLUMNS", "160")
        monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:hypothesispytest -p no:anyio")
        (self.path / "evals").mkdir()
        self.add_eval("sugarcrepe")

    def add_eval(self, benchmark):
        shutil.copy(ROOT / "evals" / f"test_{benchmark}.py", self.path / "evals")

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)
        # Bytecode is reused for a file of the same size that was written in the same second.
        shutil.rmtree((self.path / name).parent / "__pycache__", ignore_errors=True)

    def make_sugarcrepe(self, images=12):
        """Each image has one row in every subset."""
        folder = self.path / "data" / "sugarcrepe"
        (folder / "val2017").mkdir(parents=True, exist_ok=True)
        for number in range(images):
            Image.new("RGB", (8, 8), (number, 0, 0)).save(self.image(number), "PNG")
        for subset in SUBSETS:
            rows = {
                str(number): {
                    "filename": self.image(number).name,
                    "caption": f"true {subset} {number}.",
                    "negative_caption": f"false {subset} {number}.",
                }
                for number in range(images)
            }
            (folder / f"{subset}.json").write_text(json.dumps(rows))
        self.setenv("VLMCOMP_DATA", str(folder.parent))

    def image(self, number):
        return self.path / "data" / "sugarcrepe" / "val2017" / f"{number:012}.jpg"

    def run(self, *args, model=ENCODER, paths=("evals",), out="out"):
        (self.path / "log.jsonl").unlink(missing_ok=True)
        model_args = [f"--model={model}"] if model else []
        return run_pytest(
            self.pytester, *paths, *model_args, f"--vlm-out={out}", "--junitxml=junit.xml", *args
        )

    def results(self, out="out"):
        lines = (self.path / out / "results.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def scores(self, out="out"):
        return {
            (row["model"], row["shots"], row["subset"], row["id"]): row["scores"]
            for row in self.results(out)
        }

    def metrics(self, out="out"):
        return json.loads((self.path / out / "summary.json").read_text())["runs"][0]["metrics"]

    def events(self, name):
        log = self.path / "log.jsonl"
        events = map(json.loads, log.read_text().splitlines()) if log.exists() else []
        return [event for event in events if event["event"] == name]

    def encoded(self):
        return [text for event in self.events("texts") for text in event["texts"]]

    def verdicts(self):
        """Each gate test's result, as JUnit has it."""
        cases = ElementTree.parse(self.path / "junit.xml").iter("testcase")
        return {
            case.get("name"): next(
                (tag for tag in ("failure", "skipped") if case.find(tag) is not None), "passed"
            )
            for case in cases
            if case.get("classname", "").startswith("gate")
        }


def output(result):
    return "\n".join(result.outlines + result.errlines)
