"""The Python API."""

import subprocess
import sys

import pytest
from PIL import Image

import pytest_vlmcomp
from pytest_vlmcomp import VlmcompError, evaluate
from tests.support.fake_models import Chooser, Encoder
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
