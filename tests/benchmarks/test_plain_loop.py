"""SigLIP on real rows, against a loop that shares no code with the package."""

import json
from functools import cache

import pytest
from PIL import Image

from pytest_vlmcomp import evaluate

pytestmark = pytest.mark.real_data
WEIGHTS = "google/siglip-base-patch16-224"


@pytest.fixture(scope="module")
def siglip():
    from transformers import AutoModel, AutoProcessor

    return AutoModel.from_pretrained(WEIGHTS).eval(), AutoProcessor.from_pretrained(WEIGHTS)


def plain_rows(data, selection):
    """By id: the photo, and the captions with the false one last."""
    benchmark, subset = selection.split("/")
    if benchmark == "sugarcrepe_pp":
        rows = json.loads((data / benchmark / f"{subset}.json").read_text())
        fields = ("caption", "caption2", "negative_caption")
        return {str(r["id"]): (r["filename"], [r[field] for field in fields]) for r in rows}
    rows = json.loads((data / benchmark / f"{subset.replace('_', '-')}.json").read_text())
    return {
        key: (r["image_file"][-16:], [r["caption"], r["foil"]])
        for key, r in rows.items()
        if r["mturk"]["caption"] >= 2
    }


@cache
def embedding(model, processor, photo=None, text=None):
    import torch

    with torch.no_grad():
        if photo:
            inputs = processor(images=Image.open(photo).convert("RGB"), return_tensors="pt")
            vector = model.vision_model(**inputs).pooler_output[0]
        else:
            inputs = processor(
                text=[text], padding="max_length", truncation=True, return_tensors="pt"
            )
            vector = model.text_model(inputs["input_ids"]).pooler_output[0]
    return vector / vector.norm()


WHOLE = ["sugarcrepe_pp/swap_obj", "valse/plurals", "valse/relations", "valse/coreference_standard"]


@pytest.mark.parametrize(
    ("selection", "limit"),
    [
        ("sugarcrepe_pp/swap_att", 2),
        ("valse/foil_it", None),
        *(pytest.param(selection, None, marks=pytest.mark.slow) for selection in WHOLE),
    ],
)
def test_scores_and_accuracy_equal_the_loops(shared, siglip, selection, limit):
    data, (model, processor) = shared / "data", siglip
    found = evaluate(model, selection, processor=processor, data_dir=data, limit=limit)
    scores = {outcome.example.id: list(outcome.scores[0]) for outcome in found.outcomes}
    rows = plain_rows(data, selection)
    assert len(scores) == (limit or len(rows))

    expected = {}
    for key in scores:
        file, captions = rows[key]
        image = embedding(*siglip, photo=data / "sugarcrepe/val2017" / file)
        expected[key] = [float(image @ embedding(*siglip, text=text)) for text in captions]
    right = [min(true) > false for *true, false in expected.values()]
    assert scores == {key: pytest.approx(row, abs=1e-4) for key, row in expected.items()}
    assert found.metrics[selection].accuracy == pytest.approx(100 * sum(right) / len(right))
