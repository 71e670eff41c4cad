"""Pictures skip a vision tower that has not changed, and only such a tower."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from pytest_vlmcomp.models.feature_store import CHECKS, FeatureStore
from pytest_vlmcomp.models.generative.features import FeatureCache
from pytest_vlmcomp.models.generative.model import HfGenerative
from tests.support import tiny_generative
from tests.support.generative_prompts import few_shot, noise_pictures


@pytest.fixture
def run(tmp_path, pictures, monkeypatch):
    """Scores five pictures with the store. Gives how many the tower saw, and the store's notes."""
    seen, embed = [], FeatureCache._embed
    monkeypatch.setattr(FeatureCache, "_embed", lambda *args: seen.append(1) or embed(*args))

    def run(model, processor, shown=pictures[:5]):
        prompts = few_shot(shown[:1], shown[1:], ["a dog"])
        # The key spares all but the first of a test's models the probe.
        expected = HfGenerative(model, processor, probe_key="tiny").answer_log_probs(prompts, "AB")
        wrapped = HfGenerative(model, processor, probe_key="tiny")
        store = FeatureStore(tmp_path / "store", 10)
        wrapped.reuse_features(store)
        seen.clear()
        assert_allclose(wrapped.answer_log_probs(prompts, "AB"), expected, atol=1e-5)
        store.close()
        return len(seen), store.notes

    return run


def with_lora(model, where):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=f".*{where}.*q_proj", init_lora_weights=False)
    return peft.get_peft_model(model, config).get_base_model().eval()


@pytest.mark.parametrize("name", ["idefics3", "onevision", "qwen3", "gemma3", "gemma4"])
def test_a_checkpoint_with_a_tuned_language_model_skips_the_pictures(load, run, tmp_path, name):
    model, processor = load(name)
    assert run(model, processor) == (5, [])
    # Word embeddings too, some of which stand among a picture's tokens.
    for weight in (*model.get_decoder().parameters(), model.lm_head.weight):
        weight.data += 0.1 * torch.randn_like(weight)
    model.config.use_cache = False
    model.save_pretrained(tmp_path / "tuned")
    processor.save_pretrained(tmp_path / "tuned")
    assert run(*tiny_generative.load(tmp_path / "tuned")) == (CHECKS, [])


def test_a_lora_on_the_language_model_skips_the_pictures(load, run):
    run(*load())
    model, processor = load()
    assert run(with_lora(model, "language_model"), processor) == (CHECKS, [])


def nudge(tensor):
    flat = tensor.data.view(-1)
    flat[-1] = torch.nextafter(flat[-1], torch.tensor(np.inf))


def quantize(model, _):
    quantization = pytest.importorskip("torchao.quantization")
    quantization.quantize_(model.model.vision_tower, quantization.Int8WeightOnlyConfig())


def lora_layer(model):
    return next(module for module in model.modules() if hasattr(module, "lora_A"))


def first_layer(model):
    return model.model.vision_tower.encoder.layers[0]


CHANGES = {
    "one weight": lambda model, _: nudge(first_layer(model).mlp.fc1.weight),
    "the projector": lambda model, _: nudge(model.model.multi_modal_projector.linear_2.bias),
    "a buffer": lambda model, _: model.model.vision_tower.embeddings.position_ids.zero_(),
    "a layer's setting": lambda model, _: setattr(first_layer(model).layer_norm1, "eps", 1e-4),
    "the config": lambda model, _: setattr(model.config, "vision_feature_layer", -1),
    "the mean": lambda _, processor: setattr(processor.image_processor, "image_mean", (0, 0, 0)),
    "the resampling": lambda _, processor: setattr(processor.image_processor, "resample", 2),
    "the dtype": lambda model, _: model.double(),
    "an adapter": lambda model, _: with_lora(model, "vision_tower"),
    "quantisation": quantize,
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_before_the_language_model_misses(load, run, change):
    model, processor = load()
    run(model, processor)
    CHANGES[change](model, processor)
    assert run(model, processor) == (5, [])


def test_an_adapters_strength_and_switch_count(load, run):
    model, processor = load()
    run(with_lora(model, "vision_tower"), processor)
    lora_layer(model).set_scale("default", 1.0001)
    assert run(model, processor) == (5, [])
    lora_layer(model).enable_adapters(False)
    assert run(model, processor) == (5, [])


def test_a_quantised_tower_is_reused_until_one_of_its_scales_changes(load, run):
    model, processor = load()
    quantize(model, processor)
    assert [run(model, processor)[0] for _ in range(2)] == [5, CHECKS]
    nudge(first_layer(model).mlp.fc1.weight.scale)
    assert run(model, processor) == (5, [])


def test_a_change_that_no_digest_sees_is_caught_before_any_score(load, run):
    model, processor = load()
    run(model, processor)
    model.model.multi_modal_projector.register_forward_hook(lambda _, __, out: out * 1.01)
    seen, (note,) = run(model, processor)
    assert seen == 5
    assert "differed" in note


def test_another_crop_or_new_bytes_under_an_old_name_miss(load, run, tmp_path):
    *shown, other = noise_pictures(tmp_path, 6)
    run(*load(), shown)
    (tmp_path / other.name).replace(shown[1].location)
    shown[2] = replace(shown[2], crop=(0, 0, 20, 20))
    assert run(*load(), shown) == (CHECKS + 2, [])


def test_a_tower_whose_weights_cannot_be_read_is_not_stored(load, run, tmp_path):
    places = {"model.vision_tower": "disk", "model.multi_modal_projector": "cpu"}
    places |= {"model.language_model": "cpu", "lm_head": "cpu"}
    model, processor = load(device_map=places, offload_folder=tmp_path)
    assert [run(model, processor) for _ in range(2)] == [(5, [])] * 2
