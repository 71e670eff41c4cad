"""The Python API."""

import subprocess
import sys

import pytest
from PIL import Image

import pytest_vlmcomp
from pytest_vlmcomp import VlmcompError, compare, evaluate, load_model, read_run
from pytest_vlmcomp.cli.main import main
from tests.support.fake_models import Chooser, Encoder
from tests.support.project import CHOOSER, ENCODER
from tests.support.tiny_contrastive import tiny_clip


@pytest.fixture
def table(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "1.png")
    rows = [f"{number},1.png,true {number},false {number}" for number in range(4)]
    (tmp_path / "pets.csv").write_text("\n".join(["id,image,caption,negative_caption", *rows]))
    return tmp_path / "pets.csv"


def test_every_public_name_loads_without_pytest():
    code = "import sys; from pytest_vlmcomp import *; sys.exit('pytest' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert pytest_vlmcomp.Outcome.__name__ == "Outcome"


@pytest.mark.parametrize(("model", "shots"), [(Encoder, 0), (Chooser, 2)])
def test_a_table(table, monkeypatch, model, shots):
    monkeypatch.setenv("FAKE_WRONG", " 2")
    result = evaluate(model(), table, shots=shots, demos="drawn")
    assert (result.metrics["pets/all"].accuracy, result.metrics["pets/all"].n) == (75, 4)
    assert [outcome.example.id for outcome in result.outcomes if not outcome.correct] == ["2"]


def test_the_data_folder_can_come_from_the_environment(project):
    assert evaluate(Encoder(), "sugarcrepe/swap_att").metrics["sugarcrepe/swap_att"].n == 12


def test_an_unscored_example_raises(table, monkeypatch):
    monkeypatch.setenv("FAKE_NAN", "true 3")
    with pytest.raises(VlmcompError, match=r"/3: .*NaN"):
        evaluate(Encoder(), table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"benchmark": "shaeps"}, "'shapes'"),
        ({"benchmark": "winoground"}, "--vlm-data"),
        ({"shots": 1}, "contrastive"),
        ({"columns": {"image": "photo"}}, "for tables"),
        ({"benchmark": []}, "no rows|empty"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(VlmcompError, match=message):
        evaluate(Encoder(), **options)


def test_scores_equal_the_plugins_and_follow_training(project):
    from transformers import AutoModel, AutoProcessor

    folder = tiny_clip(project.path / "ckpt")
    model, processor = AutoModel.from_pretrained(folder), AutoProcessor.from_pretrained(folder)
    model.train()

    def scores():
        result = evaluate(
            model, "sugarcrepe/swap_att", processor=processor, data_dir=project.path / "data"
        )
        return [score for outcome in result.outcomes for score in outcome.scores[0]]

    project.run("--vlm-benchmark=sugarcrepe/swap_att", "--vlm-dtype=float32", model=f"hf:{folder}")
    plugin = [score for row in project.results() for score in row["scores"][0]]
    assert scores() == pytest.approx(plugin, abs=1e-5)
    assert model.training
    model.text_projection.weight.data.neg_()
    assert scores() == pytest.approx([-score for score in plugin], abs=1e-5)


def rows_in_memory():
    image = Image.new("RGB", (8, 8))
    return [{"photo": image, "caption": f"true {n}", "foil": f"false {n}"} for n in range(4)]


@pytest.mark.parametrize("form", ["list", "dataset"])
def test_rows_in_memory_with_their_own_columns(form, monkeypatch, tmp_path):
    rows = rows_in_memory()
    if form == "dataset":
        from datasets import Dataset

        rows = Dataset.from_list(rows)
    monkeypatch.setenv("FAKE_WRONG", " 2")
    result = evaluate(Encoder(), rows, columns={"image": "photo", "negative_caption": "foil"})
    assert result.metrics["table/all"].accuracy == 75
    result.save(tmp_path / "run")
    assert main(["report", str(tmp_path / "run")]) == 0
    assert "data:image" in (tmp_path / "run" / "report.html").read_text()


def test_several_benchmarks(project, table):
    rows = [{"image": str(project.image(0)), "caption": "true", "negative_caption": "no"}]
    result = evaluate(Encoder(), ["sugarcrepe/swap_att", table, "sugarcrepe/add_obj", rows, rows])
    assert {name: metric.n for name, metric in result.metrics.items()} == {
        "sugarcrepe/swap_att": 12,
        "sugarcrepe/add_obj": 12,
        "pets/all": 4,
        "table/all": 1,
        "table2/all": 1,
    }


def test_benchmarks_with_different_demonstrations_keep_their_modes(table, monkeypatch):
    from pytest_vlmcomp.runs import demonstrating

    load = demonstrating.load_demonstrations  # The real set would have to be downloaded.
    monkeypatch.setattr(demonstrating, "load_demonstrations", lambda _, data: load("drawn", data))
    result = evaluate(Chooser(), ["shapes/objects", table], shots=1, limit=2)
    modes = {part.mode.name: list(part.subset_names) for part in result.run.runs}
    assert modes == {"1-shot-drawn": ["shapes"], "1-shot-real": ["pets"]}


def test_a_saved_run_is_read_back_and_keeps_no_verdicts_of_the_last(project):
    project.run(f"--model={CHOOSER}")
    with pytest.raises(VlmcompError, match=r"Chooser 0-shot.*Pick one with model="):
        read_run("out")
    before = read_run("out", model="py-tests.support.fake_models-Encoder")
    result = evaluate(load_model(ENCODER), "sugarcrepe")
    assert result.metrics == before.metrics
    result.save("out")
    assert not (project.path / "out" / "verdicts.json").exists()
    assert read_run("out") == result
    assert {v.reason for v in compare(before, "out", no_worse_than=0.1).verdicts} >= {"identical"}
    assert result.run.runs[0].model_facts == before.run.runs[0].model_facts
