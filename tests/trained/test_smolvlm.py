"""SmolVLM's trained weights, through the plugin."""

import json
import shutil
import subprocess
import sys
from collections import defaultdict

import pytest

from tests.support.project import ROOT

pytestmark = [pytest.mark.real_data, pytest.mark.slow]


@pytest.fixture(scope="module")
def reference(sample):
    return sample.reference("smolvlm.csv")


@pytest.fixture(scope="module")
def data_option(sample, reference):
    """A data folder with only the rows that have reference scores."""
    source, folder = sample.shared / "data", sample.folder / "data"
    shutil.copytree(source, folder)
    ids = defaultdict(list)
    for subset, id_ in reference:
        ids[subset].append(id_)
    for subset, wanted in ids.items():
        file = folder / "sugarcrepe" / f"{subset}.json"
        rows = json.loads(file.read_text())
        file.write_text(json.dumps({id_: rows[id_] for id_ in wanted}))
    return f"--vlm-data={folder}"


def test_yes(sample, reference, data_option):
    assert sample.run("yes", "smolvlm", "--vlm-scorer=yes", data_option) == 0
    expected = {key: [row["yes_true"], row["yes_false"]] for key, row in reference.items()}
    sample.assert_close("yes", expected, 0.02)


def test_choice_with_two_workers(sample, reference, data_option):
    def odds(row):
        first = row["b_true_first"] - row["a_true_first"]
        return (first + row["a_true_second"] - row["b_true_second"]) / 2

    assert sample.run("choice", "smolvlm", "--vlm-scorer=choice", "-n2", data_option) == 0
    sample.assert_close("choice", {key: [0, odds(row)] for key, row in reference.items()}, 0.02)


def test_five_shots(sample, reference, data_option):
    assert sample.run("five", "smolvlm", "--shots=5", data_option) == 0
    rows = sample.results("five")
    assert rows.keys() == reference.keys()
    assert {(row["shots"], row["demos"]) for row in rows.values()} == {(5, "real")}


def test_a_damaged_model_turns_the_quickstart_red(tmp_path):
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    model = AutoModelForImageTextToText.from_pretrained(name)
    torch.manual_seed(0)
    model.model.vision_model.embeddings.position_embedding.weight.data.normal_(std=10)
    model.save_pretrained(tmp_path)
    AutoProcessor.from_pretrained(name).save_pretrained(tmp_path)
    plan = ["make", "--dry-run", "--old-file=.venv/installed", "--silent", "quickstart"]
    _, *args = subprocess.check_output(plan, cwd=ROOT, text=True).split()
    args[args.index("smolvlm")] = f"smolvlm@{tmp_path}"
    command = [sys.executable, "-m", "pytest", *args, f"--vlm-out={tmp_path / 'out'}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 1
    assert "FAILED gate::smolvlm::5-shot-drawn::shapes/objects" in done.stdout
