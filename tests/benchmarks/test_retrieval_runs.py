"""`retrieval:` as an ordinary benchmark, through pytest and `evaluate`."""

import os

import pytest
from PIL import Image

from pytest_vlmcomp import evaluate
from tests.support.benchmark_checks import Constant
from tests.support.project import Project, output

PHOTOS = 60
MATCHER = "py:tests.benchmarks.test_retrieval_runs:Matcher"
MARKED = """
import pytest

@pytest.mark.vlm_benchmark("retrieval:../mine.csv", columns={"caption": "en"})
def test_mine(vlm, example):
    assert vlm.evaluate(example).is_scored
"""


class Matcher:
    """Photo N has N in its red channel and its captions. FORGOTTEN photos look like the last."""

    def __init__(self):
        self.texts = []

    def encode_images(self, images):
        numbers = (image.getpixel((0, 0))[0] for image in images)
        forgotten = int(os.environ.get("FORGOTTEN", 0))
        return [self._vector(PHOTOS - 1 if n < forgotten else n) for n in numbers]

    def encode_texts(self, texts):
        self.texts += texts
        return [self._vector(int(text.split()[-1])) for text in texts]

    def _vector(self, number):
        return [float(place == number) for place in range(PHOTOS)]


@pytest.fixture
def project(pytester, monkeypatch):
    project = Project(pytester, monkeypatch)
    lines = ["image,en,negative_caption", "0.png,,ignored"]
    for n in range(PHOTOS):
        Image.new("RGB", (2, 2), (n, 0, 0)).save(project.path / f"{n}.png")
        lines += [f"{n}.png,{words} {n},not {(n + 1) % PHOTOS}" for words in ("photo", "view of")]
    project.write("mine.csv", "\n".join(lines))
    project.write("whole.csv", "\n".join(lines[:1] + lines[2:]))
    return project


@pytest.mark.parametrize("workers", [(), ("-n", "2")])
def test_a_table_and_its_retrieval_run_together(project, workers):
    named = [f"--vlm-benchmark={start}whole.csv#caption=en" for start in ("", "retrieval:")]
    project.setenv("FORGOTTEN", "15")
    result = project.run(*named, *workers, model=MATCHER)
    assert result.ret == 0, output(result)
    rows = [row for row in project.results() if row["benchmark"] == "whole-retrieval"]
    assert (len(project.results()), [len(row["captions"]) for row in rows]) == (240, [50] * 120)
    assert project.metrics()["whole-retrieval/all"]["accuracy"] == 75


def test_the_gate_fails_a_model_that_forgot(project):
    project.write("evals/test_mine.py", MARKED)
    options = {"model": MATCHER, "paths": ["evals/test_mine.py"]}
    result = project.run("--vlm-update-baseline", **options)
    assert "mine-retrieval: Left out 1 caption (line 2): it is missing." in output(result)
    assert project.run(**options).ret == 0
    project.setenv("FORGOTTEN", "15")
    result = project.run(**options)
    assert result.ret == 1
    assert "regressed" in output(result).lower()


def test_each_caption_is_encoded_once(project):
    model = Matcher()
    metric = evaluate(model, "retrieval:mine.csv#caption=en").metrics["mine-retrieval/all"]
    assert (metric.accuracy, metric.n, metric.chance) == (100, 120, pytest.approx(2))
    assert len(model.texts) == len(set(model.texts)) == 120


def test_a_generative_model_is_asked_once_about_each_caption():
    evaluate(model := Constant(), "retrieval:shapes", limit=1)
    assert len(model.prompts) == 50
