"""Writing and reading a run's folder."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.results.run import Gating, Mode, Run
from pytest_vlmcomp.results.store import read_run, write_run
from tests.support.runs import (
    CHOICE,
    make_example,
    make_mode_run,
    make_run,
    make_section,
    with_outcomes,
)

# Written by the first release. Never write it again: a new format gets a folder of its own.
STORED = Path(__file__).parent / "stored" / "format-1"


def run_with_every_field():
    cropped = make_example(
        "007",
        "aro",
        "vg_relation",
        images=(Picture("1.jpg", "/data/1.jpg", (1, 2, 30, 40)),),
        captions=('a "café"\non 草', "grass on a \u2028café"),
        group="near",
        counted=False,
    )
    relation = make_section(
        "10",
        "aro/vg_relation",
        examples=[cropped, make_example(8, "aro", "vg_relation", group="on")],
        rules=Rules(macro=True, ties_win=True),
        limit=2,
        seed=3,
        is_sample=True,
        source="a folder",
    )
    tagged = [make_example(n, "winoground", "all", paired=True, tags=("Both",)) for n in range(2)]
    asked = with_outcomes(
        make_section("10", method=CHOICE),
        details={"replies": ["A", "Both"], "unreadable": True},
        cached=True,
        blind_scores=((0.0, -1.5),),
    )
    return Run(
        (
            make_mode_run(
                make_section("1=x."),
                with_outcomes(relation, ties_win=True),
                make_section("ti", "winoground/all", examples=tagged),
                model_facts={"dtype": "float32"},
                unavailable={"aro/coco_order": "Download it."},
                preset="tiny",
                scoring_seconds=1.5,
            ),
            make_mode_run(asked, mode=Mode(5, "real"), usage={"requests": 4}, notes=("A note.",)),
        ),
        shard=(1, 2),
        stopped="interrupted",
        failed_items=1,
        left_out=("shapes",),
        selection=("pets", "aro", "winoground"),
        gating=Gating("evals/baselines", "main", strict=True),
    )


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "run"))


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def test_a_run_comes_back_as_it_was(tmp_path):
    write_run(run_with_every_field(), tmp_path)
    assert read_run(tmp_path) == run_with_every_field()


def test_a_run_of_format_1_is_still_read():
    assert read_run(STORED) == run_with_every_field()


def test_a_checkout_with_crlf_is_read(folder):
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_run(folder) == run_with_every_field()


def test_awkward_values_are_kept(tmp_path):
    half = "\ud83d"  # Of a surrogate pair.
    example = make_example(half, captions=(half, np.str_("b")), group=half, tags=(half,))
    section = with_outcomes(
        make_section("1", examples=[example], seed=2**70),
        details={"replies": [half], "other": {half: [None, math.inf]}},
        blind_scores=((np.float64(0.1), 2),),
    )
    run = make_run(section, model=half, model_facts={half: half})
    write_run(run, tmp_path)
    assert read_run(tmp_path) == run


def test_the_documented_fields(tmp_path):
    write_run(make_run(make_section("1110"), scoring_seconds=2.0), tmp_path)
    line = json.loads((tmp_path / "results.jsonl").read_text().splitlines()[3])
    promised = {
        "model": "tiny",
        "shots": 0,
        "demos": None,
        "scorer": "cosine",
        "benchmark": "pets",
        "subset": "cats",
        "id": "3",
        "scores": [[0.1, 0.5]],
        "correct": False,
    }
    assert {key: line[key] for key in promised} == promised
    summary = json.loads((tmp_path / "summary.json").read_text())
    (entry,) = summary["runs"]
    assert summary["format"] == 2
    assert (entry["model"], entry["shots"], entry["scoring_seconds"]) == ("tiny", 0, 2.0)
    found = {name: (metric["accuracy"], metric["n"]) for name, metric in entry["metrics"].items()}
    assert found == {"pets/cats": (75, 4), "pets/all": (75, 4)}


def test_a_metric_without_rows_has_no_accuracy(tmp_path):
    write_run(make_run(make_section("1"), make_section("..", "pets/dogs")), tmp_path)
    (entry,) = json.loads((tmp_path / "summary.json").read_text())["runs"]
    assert list(entry["metrics"]) == ["pets/cats", "pets/all"]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("summary.json", '"format": 1', '"format": 3', "has format 3.*Upgrade"),
        ("summary.json", '"format": 1,', "", "no format version"),
        ("summary.json", '"sections"', '"parts"', "the key 'sections' is missing"),
        ("summary.json", '"standard"', '"other"', "damaged: runs.0.sections.0.method.protocol"),
        ("summary.json", "{", "", "summary.json is damaged"),
        ("results.jsonl", "[[0.5,0.5]]", "[[0.5]]", "line 2 is not a result"),
        ("results.jsonl", "}\n", "\n", "line 1 is not a result"),
        ("results.jsonl", '"id":"1"', '"id":"0"', "rows of pets/cats are not those"),
        ("pending.jsonl", '"id":"3"', '"id":"0"', "rows of pets/cats are not those"),
    ],
)
def test_damage_is_named(folder, name, old, new, message):
    edit(folder / name, old, new)
    with pytest.raises(UsageError, match=message):
        read_run(folder)


def test_results_that_lost_their_last_line_are_refused(folder):
    path = folder / "results.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(UsageError, match="is damaged"):
        read_run(folder)


@pytest.mark.parametrize("name", ["summary.json", "results.jsonl", "pending.jsonl"])
def test_a_lost_file_is_named(folder, name):
    (folder / name).unlink()
    with pytest.raises(UsageError, match=name):
        read_run(folder)


def test_a_write_that_fails_leaves_no_mix_of_two_runs(folder):
    (folder / "pending.jsonl").unlink()
    (folder / "pending.jsonl").mkdir()
    with pytest.raises(VlmcompError, match="Could not write"):
        write_run(replace(run_with_every_field(), stopped=None), folder)
    with pytest.raises(UsageError, match="not the folder of a finished run"):
        read_run(folder)
