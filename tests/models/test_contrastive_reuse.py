"""Pictures and captions skip a contrastive tower that has not changed, and only such a tower."""

import shutil
import tracemalloc
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from safetensors.torch import load_file, save_file

from pytest_vlmcomp.models.contrastive import embedder
from pytest_vlmcomp.models.contrastive.embedder import Embedder, embedder_of
from pytest_vlmcomp.models.contrastive.hf_encoder import hf_encoder
from pytest_vlmcomp.models.contrastive.torch_encoder import TorchEncoder
from pytest_vlmcomp.models.feature_store import CHECKS, FeatureStore
from tests.support.contrastive_scoring import cosines, loaded, noise_rows
from tests.support.tiny_contrastive import tiny_open_clip

PICTURES, CAPTIONS = 3, 6
COLD, WARM = (PICTURES, CAPTIONS), (CHECKS, CHECKS)
FAMILIES = ["clip", "siglip", "siglip2", "dual_encoder", "open_clip"]


@pytest.fixture
def run(tmp_path, rows, monkeypatch):
    """Scores with the store. Gives how many pictures and captions went through the towers."""
    seen = Counter()
    for name in ("embed_prepared", "embed_tokens"):

        def counting(encoder, inputs, name=name, own=getattr(TorchEncoder, name)):  # noqa: B008
            seen[name] += len(inputs)
            return own(encoder, inputs)

        monkeypatch.setattr(TorchEncoder, name, counting)

    def run(model, warns=False):
        expected = cosines(Embedder(model.encoder), rows)
        seen.clear()
        with closing(FeatureStore(tmp_path / "store", 10)) as store:
            model.reuse_features(store)
            assert_allclose(cosines(model, rows), expected, atol=1e-6)
        assert bool(store.notes) == warns, store.notes
        return seen["embed_prepared"], seen["embed_tokens"]

    return run


def load(folder, **options):
    is_hf = (folder / "config.json").exists()
    return loaded(f"hf:{folder}" if is_hf else f"open_clip:local-dir:{folder}", **options)


def nudged(folder, into, *names):
    """A copy in which one weight of each of those tensors is the next float."""
    (file,) = shutil.copytree(folder, into).glob("*.safetensors")
    weights = load_file(file)
    for name in names:
        flat = weights[name].view(-1)
        flat[-1] = torch.nextafter(flat[-1], torch.tensor(np.inf))
    save_file(weights, file, {"format": "pt"})
    return into


@pytest.mark.parametrize("family", FAMILIES)
def test_a_copy_of_a_checkpoint_reuses_both_towers(tiny, run, tmp_path, family):
    assert run(load(tiny(family))) == COLD
    assert run(load(nudged(tiny(family), tmp_path / "copy", "logit_scale"))) == WARM


@pytest.mark.parametrize("family", ["clip", "siglip", "dual_encoder", "open_clip"])
def test_every_weight_counts_for_its_own_tower_alone(tiny, tmp_path, family):
    encoder, store = load(tiny(family)).encoder, FeatureStore(tmp_path, 1)
    model = encoder.text_digest.args[0]

    def towers():
        return [cache.tower for cache in encoder.tower_caches(store)]

    # One layer stands for the others.
    for name, weight in model.named_parameters():
        if ".1." not in name and not name.startswith("logit_"):
            before = towers()
            weight.data.view(-1)[0] += 1e-6
            is_image = name.startswith(("vision_model.", "visual"))
            assert [a != b for a, b in zip(before, towers(), strict=True)] == [
                is_image,
                not is_image,
            ], name


@pytest.mark.parametrize(
    ("family", "weight", "expected"),
    [
        ("clip", "visual_projection.weight", (PICTURES, CHECKS)),
        ("siglip", "text_model.head.bias", (CHECKS, CAPTIONS)),
        ("open_clip", "visual.conv1.weight", (PICTURES, CHECKS)),
        ("open_clip", "positional_embedding", (CHECKS, CAPTIONS)),
    ],
)
def test_one_changed_weight_runs_its_tower_afresh(tiny, run, tmp_path, family, weight, expected):
    run(load(tiny(family)))
    assert run(load(nudged(tiny(family), tmp_path / "tuned", weight))) == expected


@pytest.mark.parametrize(
    ("family", "setting", "expected"),
    [
        ("clip", "processor_options: {resample: 2}", (PICTURES, CHECKS)),
        ("clip", "load_options: {attn_implementation: eager}", COLD),
        ("clip", "quantize: int8", COLD),
        ("open_clip", "processor_options: {mean: [0, 0, 0]}", (PICTURES, CHECKS)),
        ("open_clip", "processor_options: {resize_mode: longest}", (PICTURES, CHECKS)),
        ("open_clip", "load_options: {force_quick_gelu: true}", COLD),
        ("open_clip", "quantize: int8", COLD),
    ],
)
def test_a_setting_counts_where_it_acts(tiny, run, presets, family, setting, expected):
    spec = f"hf:{tiny()}" if family == "clip" else f"open_clip:local-dir:{tiny(family)}"
    file = presets(f"other: {{model: '{spec}', {setting}}}")
    run(loaded(spec))
    assert [run(loaded("other", file)) for _ in range(2)] == [expected, WARM]


@pytest.mark.parametrize("family", ["clip", "open_clip"])
def test_another_dtype_misses(tiny, run, family):
    run(load(tiny(family)))
    assert [run(load(tiny(family), dtype="bfloat16")) for _ in range(2)] == [COLD, WARM]


def test_the_pooling_of_open_clips_text_tower_counts(tiny, run, tmp_path):
    run(load(tiny("open_clip")))
    other = tiny_open_clip(tmp_path / "last", text={"pool_type": "last"})
    assert run(load(other)) == (CHECKS, CAPTIONS)


@pytest.mark.parametrize(
    ("tower", "expected"), [("vision", (PICTURES, CHECKS)), ("text", (CHECKS, CAPTIONS))]
)
def test_an_adapter_counts_for_the_tower_that_it_is_on(tiny, run, tmp_path, tower, expected):
    import peft

    config = peft.LoraConfig(target_modules=f"{tower}_model.*q_proj", init_lora_weights=False)
    adapted = peft.get_peft_model(transformers.AutoModel.from_pretrained(tiny()), config)
    adapted.save_pretrained(tmp_path / "lora")
    run(load(tiny()))
    assert [run(loaded(f"hf:{tmp_path / 'lora'}")) for _ in range(2)] == [expected, WARM]


@pytest.mark.parametrize("projection", ["visual_projection", "text_projection"])
def test_a_change_that_no_digest_sees_is_caught_before_any_score(tiny, run, projection):
    model = transformers.AutoModel.from_pretrained(tiny())
    processor = transformers.AutoProcessor.from_pretrained(tiny())
    run(Embedder(hf_encoder(model, processor)))
    getattr(model, projection).register_forward_hook(lambda _, __, out: out + 0.01)
    assert run(Embedder(hf_encoder(model, processor)), warns=True)[1] == CAPTIONS


def test_a_users_model_is_not_stored(rows, tmp_path):
    class Own:
        def encode_images(self, inputs):
            return [[1, 0]] * len(inputs)

        encode_texts = encode_images

    model, store = embedder_of(Own()), FeatureStore(tmp_path, 1)
    model.reuse_features(store)
    cosines(model, rows)
    assert not store.path.exists()


def test_memory_does_not_grow_with_ten_times_the_images(tmp_path, monkeypatch):
    monkeypatch.setattr(embedder, "MAX_PICTURES", 16 * 20)
    model = load(tiny_open_clip(tmp_path / "wide", embed_dim=4096))  # 16 kB a vector.
    rows, held = noise_rows(tmp_path, 200, [("a", "b")]), []
    with closing(FeatureStore(tmp_path / "store", 10)) as store:
        model.reuse_features(store)
        tracemalloc.start()
        for start in range(0, len(rows), 20):
            cosines(model, rows[start : start + 20])
            held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert held[0] > 20 * 16_000
    assert held[-1] - held[0] < 180 * 4_000
