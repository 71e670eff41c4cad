"""Checkpoints as trainers save them give the scores of the model that was saved, or a message."""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.loading import files_used
from pytest_vlmcomp.models.presets import resolve_specs
from tests.support.adapters import save_lora
from tests.support.contrastive_scoring import cosines, identity, loaded, spec_of
from tests.support.tiny_contrastive import tiny_open_clip

WEIGHTS = "open_clip_model.safetensors"


def under(prefix, weights):
    return {prefix + name: weight for name, weight in weights.items()}


class Marker:
    """Unpickling it makes a file."""

    def __reduce__(self):
        return open, ("ran", "w")


LAYOUTS = {
    "compiled": lambda w: under("_orig_mod.", w),
    "compiled, then parallel": lambda w: {"state_dict": under("module._orig_mod.", w)},
    "parallel, then compiled": lambda w: under("_orig_mod.module.", w),
    "compiled towers": lambda w: {k.replace(".", "._orig_mod.", 1): v for k, v in w.items()},
    "model_state_dict": lambda w: {"epoch": 3, "model_state_dict": w},
    "numpy in the optimiser": lambda w: {
        "state_dict": w,
        "optimizer": {"lr": np.float64(0.1), "seen": np.arange(3)},
    },
    "objects": lambda w: {"model": w, "args": argparse.Namespace(out=Path("x")), "own": Marker()},
}


@pytest.fixture(params=["hf", "open_clip"])
def tuned(request, tiny, presets, rows, tmp_path, monkeypatch):
    """Other weights for the preset `base`, their cosines, and the presets."""
    import open_clip
    from safetensors.torch import load_file

    monkeypatch.chdir(tmp_path)
    if request.param == "hf":
        folder, base, own = tiny("clip", 1), f"hf:{tiny()}", "hf:"
    else:
        folder, base, own = tiny("open_clip", 1), "open_clip:Tiny/./0.pt", "open_clip:local-dir:"
        config = json.loads((folder / "open_clip_config.json").read_text())["model_cfg"]
        monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", config)
    weights = load_file(next(folder.glob("*.safetensors")))
    return weights, cosines(loaded(f"{own}{folder}"), rows), presets(f"base: {{model: '{base}'}}")


def test_each_layout_gives_the_saved_models_scores_and_runs_no_code(tuned, rows):
    import torch

    weights, expected, file = tuned
    for name, layout in LAYOUTS.items():
        torch.save(layout(weights), "last.pt")
        found = cosines(loaded("base@last.pt", file), rows)
        np.testing.assert_allclose(found, expected, atol=1e-6, err_msg=name)
    assert not Path("ran").exists()
    assert files_used(spec_of("base@last.pt", file)).startswith("weights last.pt, processor ")


def test_two_files_have_two_identities(tuned):
    for name in "ab":
        Path(f"{name}.pt").write_text(name)
    assert identity("base@a.pt", tuned[2]) != identity("base@b.pt", tuned[2])


def test_a_file_that_cannot_be_used_gets_two_lines_at_most(tuned):
    import torch

    weights, _, file = tuned
    for saved, message in (
        ({**under("student.", weights), **under("teacher.", weights)}, "several.*student, teacher"),
        ({"model": weights, "model_ema": weights}, "would not use: model_ema"),
        ({"model": weights, "head": {"weight": torch.ones(2, 2)}}, "would not use: head"),
        (weights | {"proj.lora_A": torch.ones(2, 2)}, r"(not use|Unexpected).*proj\.lora_A"),
        (torch.nn.Linear(2, 2), "holds no state dict"),
        (dict(list(weights.items())[5:]), "lacks weights|Missing key"),
        (None, "is incomplete"),
    ):
        torch.save(saved or weights, "last.pt")
        if saved is None:
            Path("last.pt").write_bytes(Path("last.pt").read_bytes()[:9000])
        with pytest.raises(UsageError, match=message) as caught:
            loaded("base@last.pt", file)
        assert str(caught.value).count("\n") < 2


def test_ignore_weights_chooses_among_a_files_models_and_shows_in_the_identity(tuned, rows):
    import torch

    weights, expected, file = tuned
    zeros = {name: weight * 0 for name, weight in weights.items()}
    torch.save({**under("student.", weights), **under("teacher.", zeros)}, "last.pt")
    with file.open("a") as text:
        for kept, ignored in (("student", "teacher"), ("teacher", "student")):
            text.write(f"\n{kept}: {{model: base@last.pt, ignore_weights: [{ignored}.*]}}")
    assert identity("student", file) != identity("teacher", file)
    np.testing.assert_allclose(cosines(loaded("student", file), rows), expected, atol=1e-6)


def test_lightnings_own_checkpoint_loads(tiny, rows, presets, tmp_path):
    import lightning
    import torch
    import transformers

    class Tuner(lightning.LightningModule):
        def __init__(self, out=Path("runs"), options=None):
            super().__init__()
            self.save_hyperparameters()
            self.clip = transformers.AutoModel.from_pretrained(tiny(seed=1))
            self.probe = torch.nn.Linear(2, 2)

    trainer = lightning.Trainer(logger=False, accelerator="cpu", default_root_dir=tmp_path)
    trainer.strategy.connect(Tuner(options=argparse.Namespace(rate=np.float32(1))))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    with pytest.raises(UsageError, match=r"would not use: probe\.bias, probe\.weight"):
        loaded(f"base@{tmp_path}/last.ckpt", presets(f"base: {{model: 'hf:{tiny()}'}}"))
    file = presets(f"base: {{model: 'hf:{tiny()}', ignore_weights: [probe.*]}}")
    model = loaded(f"base@{tmp_path}/last.ckpt", file)
    np.testing.assert_allclose(cosines(model, rows), cosines(loaded(f"hf:{tiny(seed=1)}"), rows))


@pytest.mark.parametrize("layout", [*list(LAYOUTS)[:4:2], "compiled towers"])
def test_a_folder_saved_from_a_wrapped_model_loads(tiny, own_clip, rows, layout):
    from safetensors.torch import load_file, save_file

    save_file(
        LAYOUTS[layout](load_file(tiny() / "model.safetensors")), own_clip / "model.safetensors"
    )
    expected = cosines(loaded(f"hf:{tiny()}"), rows)
    np.testing.assert_allclose(cosines(loaded(f"hf:{own_clip}"), rows), expected)


def test_a_file_is_not_parted_from_the_config_beside_it(own_clip):
    with pytest.raises(UsageError, match=r"config\.json beside it would be ignored"):
        spec_of(f"siglip@{own_clip}/model.safetensors")


def test_a_sentence_transformer_loads_unless_a_module_would_be_left_out(own_clip, tmp_path):
    def spec(*kinds):
        modules = [{"path": "clip", "type": f"sentence_transformers.models.{k}"} for k in kinds]
        (tmp_path / "modules.json").write_text(json.dumps(modules))
        return spec_of(f"hf:{tmp_path}")

    assert spec("CLIPModel", "Normalize").source == str(own_clip)
    with pytest.raises(UsageError, match="whose Dense module would be left out"):
        spec("CLIPModel", "Dense")


def test_an_adapter_without_its_saved_modules_is_refused(tiny, tmp_path):
    import transformers

    save_lora(transformers.AutoModel.from_pretrained(tiny()), tmp_path)
    path = tmp_path / "adapter_config.json"
    promised = {"modules_to_save": ["text_projection"]}
    path.write_text(json.dumps(json.loads(path.read_text()) | promised))
    with pytest.raises(UsageError, match=r"is incomplete.*text_projection"):
        loaded(f"hf:{tmp_path}")


@pytest.mark.parametrize(
    ("change", "option", "message"),
    [
        ({"vision": {"image_size": 48}}, "force_image_size: 48", "images of 37 positions.* 17"),
        ({"text": {"context_length": 40}}, "force_context_length: 40", "captions of 40 .* 24"),
    ],
)
def test_open_clip_weights_are_not_resized(tiny, tmp_path, rows, presets, change, option, message):
    folder = tiny_open_clip(tmp_path / "large", **change)
    expected = cosines(loaded(f"open_clip:local-dir:{folder}"), rows)
    small = shutil.copytree(tiny("open_clip"), tmp_path / "small")
    shutil.copy(folder / WEIGHTS, small)
    with pytest.raises(UsageError, match=message):
        loaded(f"open_clip:local-dir:{small}")
    file = presets(f"own: {{model: 'open_clip:local-dir:small', load_options: {{{option}}}}}")
    np.testing.assert_allclose(cosines(loaded("own", file), rows), expected, atol=1e-6)


def test_an_open_clip_folder_is_scored_only_with_one_set_of_weights(tiny, tmp_path, rows):
    import torch
    from safetensors.torch import load_file

    shutil.copy(tiny("open_clip") / "open_clip_config.json", tmp_path)
    torch.save(load_file(tiny("open_clip") / WEIGHTS), tmp_path / "epoch_9.pth")
    text = f"open_clip:local-dir:{tmp_path}"
    expected = cosines(loaded(f"open_clip:local-dir:{tiny('open_clip')}"), rows)
    np.testing.assert_allclose(cosines(loaded(text), rows), expected)
    assert "epoch_9.pth" in files_used(spec_of(text))
    torch.save(load_file(tiny("open_clip", 1) / WEIGHTS), tmp_path / "epoch_10.pt")
    with pytest.raises(UsageError, match=r"weights that differ: epoch_9\.pth, epoch_10\.pt"):
        loaded(text)


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Makes these checkpoints, and resolves the patterns."""

    def resolve(paths, *texts):
        for path in map(Path, paths):
            (path.parent if path.suffix else path).mkdir(parents=True, exist_ok=True)
            (path if path.suffix else path / "config.json").write_text('{"model_type": "siglip"}')
        return resolve_specs(texts, [], base_url=None, trust_remote_code=False)

    monkeypatch.chdir(tmp_path)
    return resolve


@pytest.mark.parametrize(
    ("path", "pattern", "name"),
    [
        ("out/checkpoint-{}", "out/checkpoint-*", "checkpoint-{}"),
        ("out/checkpoint-{}/merged", "./out/*/merged/", "checkpoint-{}"),
        ("out/run/step{}", "out/*/step*", "run-step{}"),
        ("epoch=1-step={}.ckpt", "*.ckpt", "epoch-1-step-{}"),
    ],
)
def test_a_pattern_gives_each_match_in_numeric_order(sweep, path, pattern, name):
    specs = sweep([path.format(step) for step in (1000, 50, 500)], f"siglip@{pattern}")
    assert [spec.short_name for spec in specs] == [name.format(step) for step in (50, 500, 1000)]
    assert (specs[0].weights_file or specs[0].source) == str(Path(path.format(50)).absolute())
    assert {spec.name for spec in specs} == {"siglip"}


def test_two_sweeps_keep_their_steps_apart(sweep):
    specs = sweep(
        ["a/step-5", "a/step-5.zip", "b/step-5"], "siglip@a/*", "siglip@b/*", "siglip", "cogvlm@v*"
    )
    assert [s.short_name for s in specs] == ["siglip-a-step-5", "siglip-b-step-5", None, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("siglip@out/step-*", r"no checkpoint matches out/step-\*"),
        ("siglip@out", "no config.json.*name a checkpoint in it"),
        ("vit-b-32@out", "no open_clip_config.json.*name a checkpoint in it"),
    ],
)
def test_a_near_miss_gets_a_message(sweep, text, message):
    with pytest.raises(UsageError, match=message):
        sweep(["out/checkpoint-500", "out/checkpoint-1000"], text)
