"""The OpenCLIP back end, against OpenCLIP's own forward pass."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.backends.open_clip import source_of
from pytest_vlmcomp.models.contrastive.open_clip_encoder import open_clip_encoder
from pytest_vlmcomp.models.loading import pending_download
from pytest_vlmcomp.models.presets import read_presets, resolve_specs
from pytest_vlmcomp.scoring.cosine import score_cosine
from tests.support.contrastive_scoring import cosines, identity, loaded, open_clip_cosines, spec_of
from tests.support.tiny_contrastive import tiny_open_clip

WEIGHTS = "open_clip_model.safetensors"
TRAINED_WITH = {"mean": [0.5, 0.4, 0.3], "std": [0.5, 0.5, 0.5], "resize_mode": "squash"}
FAMILIES = {
    "clip": {},
    "siglip": {"custom_text": True, "text": {"no_causal_mask": True, "pool_type": "last"}},
    "clipa": {
        "vision": {"pool_type": "avg", "no_ln_pre": True, "final_ln_after_pool": True},
        "text": {"no_causal_mask": True, "pool_type": "last"},
    },
    "eva": {
        "custom_text": True,
        "vision": {
            "image_size": 224,
            "timm_model_name": "eva02_tiny_patch14_224",
            "timm_pool": "token",
            "timm_proj": None,
        },
    },
    "coca": {
        "custom_text": True,
        "embed_dim": 32,
        "text": {"embed_cls": True, "output_tokens": True},
        "vision": {"attentional_pool": True, "attn_pooler_heads": 2, "output_tokens": True},
        "multimodal_cfg": {"context_length": 24, "width": 32, "heads": 2, "layers": 1},
    },
}


def own_cosines(folder, rows, **options):
    import open_clip

    name = f"local-dir:{folder}"
    model, _, transform = open_clip.create_model_and_transforms(name, **options)
    return open_clip_cosines(model.eval(), transform, open_clip.get_tokenizer(name), rows)


@pytest.fixture
def tagged(tiny, hub_cache, monkeypatch, rows):
    """Lists Tiny/quick, trained with QuickGELU and its own preprocessing. Gives its cosines."""
    import open_clip

    folder = tiny("open_clip")
    config = json.loads((folder / "open_clip_config.json").read_text())["model_cfg"]
    tag = {"hf_hub": "lab/tiny/", "quick_gelu": True, **TRAINED_WITH}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", config)
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Tiny", {"quick": tag})
    hub_cache("lab/tiny", folder)
    preprocessing = {f"image_{key}": value for key, value in TRAINED_WITH.items()}
    expected = own_cosines(folder, rows, force_quick_gelu=True, **preprocessing)
    assert np.abs(expected - own_cosines(folder, rows, **preprocessing)).max() > 1e-4
    return expected


@pytest.mark.parametrize("family", FAMILIES)
def test_cosines_equal_the_models_own(tmp_path, rows, family):
    folder = tiny_open_clip(tmp_path, **FAMILIES[family])
    model = loaded(f"open_clip:local-dir:{folder}")
    np.testing.assert_allclose(cosines(model, rows[:4]), own_cosines(folder, rows[:4]), atol=1e-5)
    assert bool(model.encoder.fast_text) == (family != "coca")
    assert not model.notes


@pytest.mark.parametrize(("dtype", "setting"), [("bfloat16", ""), ("float32", "quantize: int8")])
def test_fewer_bits_move_the_cosines_a_little(tiny, rows, presets, dtype, setting):
    file = presets(f"small:\n  model: open_clip:local-dir:{tiny('open_clip')}\n  {setting}")
    found = cosines(loaded("small", file, dtype=dtype), rows)
    assert 1e-5 < np.abs(found - own_cosines(tiny("open_clip"), rows)).max() < 0.03


@pytest.mark.parametrize("hooked", ["visual", "visual.transformer", "transformer.resblocks.0.attn"])
def test_a_tower_with_a_hook_that_the_fast_path_would_skip_runs_whole(tiny, hooked):
    import open_clip

    name = f"local-dir:{tiny('open_clip')}"
    model, _, transform = open_clip.create_model_and_transforms(name)
    model.get_submodule(hooked).register_forward_hook(lambda *_: None)
    encoder = open_clip_encoder(model.eval(), transform, open_clip.get_tokenizer(name))
    assert bool(encoder.fast_text) == hooked.startswith("visual") != bool(encoder.fast_image)


def test_the_image_tower_runs_whole_without_open_clips_private_method(tiny, rows, monkeypatch):
    from open_clip.transformer import VisionTransformer

    expected = own_cosines(tiny("open_clip"), rows)
    embed = VisionTransformer._embeds
    # As if it had gained an argument, which only OpenCLIP's own forward pass knows of.
    monkeypatch.setattr(
        VisionTransformer,
        "_embeds",
        lambda *a, **k: embed(*a, **k) if sys._getframe(1).f_code.co_name == "forward" else a[9],
    )
    model = loaded(f"open_clip:local-dir:{tiny('open_clip')}")
    np.testing.assert_allclose(cosines(model, rows), expected, atol=1e-5)
    assert [note[:15] for note in model.notes] == ["The image tower"]


def test_captions_are_cut_at_the_context_and_counted(tiny, rows):
    row = replace(rows[0], captions=("dog " * 22, "dog " * 22 + "cat", "cat"))
    (score,) = score_cosine(loaded(f"open_clip:local-dir:{tiny('open_clip')}"), [row])
    assert score.details == {"truncated": 1}
    assert score.matrix[0][0] == score.matrix[0][1] != score.matrix[0][2]


def test_a_tag_gets_its_activation_and_preprocessing(tagged, rows):
    assert pending_download(spec_of("open_clip:Tiny/quick")) is None
    np.testing.assert_allclose(cosines(loaded("open_clip:Tiny/quick"), rows), tagged, atol=1e-5)
    assert identity("open_clip:Tiny/quick").facts["weights"] == f"lab/tiny@{'a' * 40}"


def test_a_presets_other_weights_keep_its_activation(tagged, tiny, rows, presets):
    model = loaded(
        f"base@{tiny('open_clip') / WEIGHTS}", presets("base: {model: open_clip:Tiny/quick}")
    )
    np.testing.assert_allclose(cosines(model, rows), tagged, atol=1e-5)
    assert not model.notes


def test_a_config_beside_a_file_wins_over_the_presets_tag(tagged, tiny, rows, presets, tmp_path):
    folder = shutil.copytree(tiny("open_clip"), tmp_path / "tuned")
    config = json.loads((folder / "open_clip_config.json").read_text())
    config["preprocess_cfg"] = TRAINED_WITH | {"mean": [0.1, 0.1, 0.1]}
    config["model_cfg"]["quick_gelu"] = False
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    model = loaded(f"base@{folder / WEIGHTS}", presets("base: {model: open_clip:Tiny/quick}"))
    np.testing.assert_allclose(cosines(model, rows), own_cosines(folder, rows), atol=1e-5)


def test_a_trainers_file_loads_and_says_what_was_assumed(tagged, tiny, rows, tmp_path):
    import torch
    from safetensors.torch import load_file

    weights = {f"module.{k}": v for k, v in load_file(tiny("open_clip") / WEIGHTS).items()}
    torch.save({"epoch": 3, "state_dict": weights}, tmp_path / "epoch_3.pt")
    model = loaded(f"open_clip:Tiny/{tmp_path}/epoch_3.pt")
    expected = own_cosines(tiny("open_clip"), rows)
    np.testing.assert_allclose(cosines(model, rows), expected, atol=1e-5)
    assert "name that as `like_tag`" in model.notes[0]


def test_a_hub_repository_loads(tiny, hub_cache, rows):
    hub_cache("lab/folder", tiny("open_clip"))
    found = cosines(loaded("open_clip:hf-hub:lab/folder"), rows)
    np.testing.assert_allclose(found, own_cosines(tiny("open_clip"), rows), atol=1e-5)


def test_a_folder_without_weights_is_not_scored_at_random(tiny, tmp_path):
    shutil.copy(tiny("open_clip") / "open_clip_config.json", tmp_path)
    with pytest.raises(UsageError, match="has no weights"):
        loaded(f"open_clip:local-dir:{tmp_path}")


def test_a_pattern_sweeps_each_set_of_weights_once():
    specs = resolve_specs(["open_clip:ViT-B-*/*"], [], base_url=None, trust_remote_code=False)
    sources = [spec.source for spec in specs]
    assert {"ViT-B-32/openai", "ViT-B-16/dfn2b", "ViT-B-16-SigLIP/webli"} <= set(sources)
    assert all(source.startswith("ViT-B-") and "quickgelu" not in source for source in sources)
    assert len({spec.name for spec in specs}) == len(specs)


def test_every_built_in_preset_names_a_listed_tag():
    specs = {name: s for name, s in read_presets([]).items() if s.backend == "open_clip"}
    tags = {name: source_of(spec).tag for name, spec in specs.items()}
    assert {name: tag["hf_hub"].rstrip("/") for name, tag in tags.items()} == {
        "vit-b-16": "apple/DFN2B-CLIP-ViT-B-16",
        "vit-b-32": "laion/CLIP-ViT-B-32-laion2B-s34B-b79K",
        "bigg-clipa": "UCSC-VLAA/ViT-bigG-14-CLIPA-datacomp1B",
        "siglip-256": "timm/ViT-L-16-SigLIP-256",
        "so-siglip": "timm/ViT-SO400M-14-SigLIP",
        "openai-vit-b-32": "timm/vit_base_patch32_clip_224.openai",
    }
    assert {n for n, tag in tags.items() if tag.get("quick_gelu")} == {
        "vit-b-16",
        "openai-vit-b-32",
    }


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("ViT-B32/openai", "Did you mean 'ViT-B-32'"),
        ("ViT-B-32/opnai", "Did you mean 'openai'"),
        ("ViT-B-32", "needs /FILE or /TAG: openai"),
        ("ViT-B-32/absent.pt", "absent.pt does not exist"),
        ("ViT-Z-*/*", "No OpenCLIP ARCH/TAG matches"),
    ],
)
def test_a_wrong_name_gets_a_message(source, message):
    with pytest.raises(UsageError, match=message):
        spec_of(f"open_clip:{source}")
