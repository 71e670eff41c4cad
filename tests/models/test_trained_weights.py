"""Trained SigLIP and SmolVLM, through the plugin."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.picture import Picture
from tests.support.adapters import save_lora
from tests.support.contrastive_scoring import cosines, loaded
from tests.support.project import SUBSETS, output

pytestmark = pytest.mark.real_data

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def worst_error(project, shared, model):
    """Against the reference cosines, on 35 rows."""
    result = project.run(
        f"--vlm-data={shared / 'data'}", "--vlm-dtype=float32", "--vlm-limit=5", model=model
    )
    assert result.ret == 0, output(result)
    with (shared / "reference" / "siglip.csv").open() as file:
        reference = {(row["subset"], row["id"]): row for row in csv.DictReader(file)}
    rows = project.results()
    assert {row["subset"] for row in rows} == set(SUBSETS)
    assert len(rows) > 24
    return max(
        abs(found - float(reference[row["subset"], row["id"]][column]))
        for row in rows
        for found, column in zip(row["scores"][0], ("true", "false"), strict=True)
    )


def test_siglip_gives_the_reference_cosines(project, shared):
    assert worst_error(project, shared, "siglip") < 0.001


def test_siglip_gives_them_through_open_clip_too(project, shared, tmp_path):
    folder = tmp_path / "siglip"
    subprocess.run([sys.executable, shared / "tools/siglip_to_open_clip.py", folder], check=True)
    try:
        assert worst_error(project, shared, f"open_clip:local-dir:{folder}") < 0.005
    finally:
        shutil.rmtree(folder)  # pytest would keep its 800 MB.


@pytest.mark.slow
def test_siglip_2_gives_its_own_cosines_on_the_fast_path(shared):
    import torch
    import transformers

    name, data = "google/siglip2-base-patch16-224", shared / "data/sugarcrepe"
    rows = [
        Example(
            "sugarcrepe",
            subset,
            key,
            (Picture(row["filename"], str(data / "val2017" / row["filename"])),),
            (row["caption"], row["negative_caption"]),
        )
        for subset in SUBSETS
        for key, row in list(json.loads((data / f"{subset}.json").read_text()).items())[:3]
    ]
    ours = loaded(f"hf:{name}")
    assert ours.encoder.fast_text
    assert not ours.notes
    model = transformers.AutoModel.from_pretrained(name)
    inputs = transformers.AutoProcessor.from_pretrained(name)(
        text=[caption.lower() for row in rows for caption in row.captions],
        images=[row.images[0].open() for row in rows],
        padding="max_length",
        max_length=64,
        return_tensors="pt",
    )
    with torch.no_grad():
        output = model(**inputs)
    expected = (output.text_embeds.view(len(rows), 2, -1) * output.image_embeds[:, None]).sum(-1)
    found = cosines(ours, rows)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert (found[:, 0] > found[:, 1]).mean() > 0.7


@pytest.fixture(scope="module")
def adapters(shared, tmp_path_factory):
    """A mild LoRA and a ruinous one. Built before pytester starts, which unloads new modules."""
    import transformers

    folders = [tmp_path_factory.mktemp("lora") for _ in range(2)]
    for folder, strength in zip(folders, (0.005, 5.0), strict=True):
        model = transformers.AutoModelForImageTextToText.from_pretrained(SMOLVLM)
        save_lora(model, folder, strength)
    return folders


@pytest.mark.slow
def test_adapted_and_quantised_smolvlm_are_scored_afresh_and_gated(project, shared, adapters):
    def run(model, *args):
        rows = (f"--vlm-data={shared / 'data'}", "--vlm-benchmark=sugarcrepe/replace_obj")
        # A ruined model guesses, and on a handful of rows it can guess as well as the record.
        method = ("--vlm-limit=48", "--vlm-scorer=yes", "--vlm-dtype=float32")
        result = project.run(*rows, *method, *args, model=model)
        assert not any(row.get("cached") for row in project.results()), output(result)
        return result, [row["scores"] for row in project.results()]

    result, plain = run("smolvlm", "--vlm-update-baseline")
    assert result.ret == 0, output(result)
    project.write("baselines/smolvlm/0-shot.yaml", "max_drop: 15")

    project.write("evals/models.yaml", "small: {model: smolvlm, quantize: int8}")
    result, scores = run("small", "--vlm-baseline=smolvlm", "--vlm-strict")
    assert (result.ret, set(project.verdicts().values())) == (0, {"passed"}), output(result)
    assert "quantize none -> int8" in " ".join(output(result).split())
    assert all(new != old for new, old in zip(scores, plain, strict=True))

    for adapter, exit_code, verdict in zip(adapters, (0, 1), ("passed", "failure"), strict=True):
        shutil.copytree(adapter, project.path / "lora", dirs_exist_ok=True)
        result, scores = run("smolvlm@./lora", "--vlm-strict")
        assert result.ret == exit_code, output(result)
        assert set(project.verdicts().values()) == {verdict}
        assert "adapter none -> sha256:" in " ".join(output(result).split())
        assert all(new != old for new, old in zip(scores, plain, strict=True))
