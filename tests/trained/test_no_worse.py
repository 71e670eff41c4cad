"""The proof end to end, with SigLIP's trained weights on 50 photos."""

import json

import pytest

from pytest_vlmcomp.gate.verdict import read_judgements

pytestmark = [pytest.mark.real_data, pytest.mark.slow]
WEIGHTS = "google/siglip-base-patch16-224"


def use_photos(project, source, count):
    photos = sorted((source / "val2017").iterdir())
    subsets = {path.name: json.loads(path.read_text()) for path in source.glob("*.json")}
    used = sorted({row["filename"] for rows in subsets.values() for row in rows.values()})[:count]
    for name, rows in subsets.items():
        kept = {key: row for key, row in rows.items() if row["filename"] in used}
        project.write(f"data/sugarcrepe/{name}", json.dumps(kept))
    for photo in photos:
        if photo.name in used:
            (project.path / "data/sugarcrepe/val2017" / photo.name).write_bytes(photo.read_bytes())


def save_with_4_bit_vision(folder):
    from transformers import AutoModel, AutoProcessor

    model = AutoModel.from_pretrained(WEIGHTS)
    for weight in model.vision_model.encoder.parameters():
        if weight.ndim == 2:
            step = weight.data.abs().amax(dim=1, keepdim=True) / 7
            weight.data = (weight.data / step).round() * step
    model.save_pretrained(folder)
    AutoProcessor.from_pretrained(WEIGHTS).save_pretrained(folder)


def test_int8_is_proved_and_4_bits_are_not(project, shared):
    def run(model, out, *args):
        code = project.run("--vlm-baseline=siglip", *args, model=model, out=out).ret
        (judgement,) = read_judgements(project.path / out)
        return code, judgement.verdicts[-1].reason

    use_photos(project, shared / "data" / "sugarcrepe", 50)
    project.write("evals/models.yaml", "small: {model: siglip, quantize: int8}")
    assert run("siglip", "float32", "--vlm-dtype=float32", "--vlm-update-baseline") == (
        0,
        "recorded",
    )
    assert run("small", "int8") == (0, "no worse")
    save_with_4_bit_vision(project.path / "damaged")
    assert run("siglip@damaged", "int4") in [(1, "undecided"), (1, "regressed")]
