from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from pytest_vlmcomp.models.generative import attention, prefix, shared
from pytest_vlmcomp.models.generative.model import HfGenerative
from pytest_vlmcomp.models.generative.prefix import build_trie
from tests.support import tiny_generative
from tests.support.generative_prompts import all_scores, few_shot

FAULTS = {
    "positions": lambda trie: replace(trie, positions=np.arange(len(trie.end))[None]),
    "mask": lambda trie: replace(trie, end=np.full_like(trie.end, len(trie.end))),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_position_or_mask_is_caught(load, monkeypatch, fault, dtype):
    model, processor = load(dtype=dtype)
    assert HfGenerative(model, processor).shares
    monkeypatch.setattr(shared, "build_trie", lambda *args: FAULTS[fault](build_trie(*args)))
    wrapped = HfGenerative(model, processor)
    assert not wrapped.shares
    assert "hidden states differed by" in wrapped.notes[0]


def test_a_model_that_mixes_tokens_outside_attention_runs_whole_prompts(load, pictures):
    model, processor = load()
    model.get_decoder().layers[0].mlp.register_forward_hook(lambda _, __, out: out.cumsum(1))
    prompts, wrapped = few_shot(pictures[:1], pictures[1:3]), HfGenerative(model, processor)
    expected = all_scores(HfGenerative(model, processor, share=False), prompts)
    assert_allclose(all_scores(wrapped, prompts), expected)
    (note,) = wrapped.notes
    assert note.startswith("Every prompt runs whole")


@pytest.mark.parametrize(
    ("setting", "value", "reason"),
    [
        ("sliding_window", 2000, "do not state their windows"),
        ("layer_types", ["full_attention", "chunked_attention"], "chunked_attention"),
        ("rope_parameters", {"rope_type": "longrope"}, "depends on the length"),
    ],
)
def test_what_a_short_probe_cannot_see_is_not_shared(load, setting, value, reason):
    model, processor = load()
    setattr(model.get_decoder().config, setting, value)
    wrapped = HfGenerative(model, processor)
    assert not wrapped.shares
    assert reason in wrapped.notes[0]


def test_the_probe_runs_at_loading_unless_a_pass_is_remembered_under_its_key(load):
    model, processor = load()
    passes = []
    model.model.vision_tower.register_forward_pre_hook(lambda *_: passes.append(None))

    def is_probed(key):
        passes.clear()
        wrapped = HfGenerative(model, processor, probe_key=key)
        probed = bool(passes)
        assert wrapped.shares
        return probed

    keys = ["one", "one", "two", None, None]
    assert list(map(is_probed, keys)) == [True, False, True, True, True]


def test_running_out_of_memory_is_not_a_verdict(load):
    model, processor = load()

    def fail(*_):
        raise torch.OutOfMemoryError

    tower = model.model.vision_tower
    with tower.register_forward_pre_hook(fail), pytest.raises(torch.OutOfMemoryError):
        HfGenerative(model, processor)
    assert HfGenerative(model, processor).shares


@pytest.mark.parametrize("fate", ["ignored", "removed"])
def test_without_the_private_switch_of_attention_whole_prompts_run(load, prompts, fate):
    model, processor = load()
    expected, decoder = all_scores(HfGenerative(model, processor), prompts), model.get_decoder()
    # The back end is given this config, while the model goes on reading its own.
    config = SimpleNamespace(**({"_attn_implementation": "sdpa"} if fate == "ignored" else {}))
    with patch("pytest_vlmcomp.models.generative.prefix.block_attention") as attending:
        attending.side_effect = lambda _, *rest: attention.block_attention(config, *rest)
        wrapped = HfGenerative(model, processor)
    assert wrapped.notes[0].startswith("Every prompt runs whole")
    assert decoder.config._attn_implementation == "sdpa"
    assert_allclose(all_scores(wrapped, prompts), expected, atol=1e-4)


def test_a_tower_that_needs_its_own_memory_layout_runs_whole_prompts(load, prompts):
    model, processor = load()
    expected = all_scores(HfGenerative(model, processor), prompts)
    convolution = model.model.vision_tower.embeddings.patch_embedding

    class Viewing(torch.nn.Sequential):
        weight = convolution.weight

        def forward(self, pixels):
            patches = super().forward(pixels)
            return patches.view(-1).view_as(patches)

    model.model.vision_tower.embeddings.patch_embedding = Viewing(convolution)
    wrapped = HfGenerative(model, processor)
    assert not wrapped.shares
    assert_allclose(all_scores(wrapped, prompts), expected, atol=1e-4)


def test_without_the_cache_of_linear_attention_whole_prompts_run(load, monkeypatch):
    monkeypatch.setattr(prefix, "cache_utils", SimpleNamespace())
    model, processor = load("qwen3_5")
    assert not HfGenerative(model, processor).shares
    assert not any("forward" in vars(module) for module in model.get_decoder().modules())


def test_a_model_that_takes_pictures_another_way_gets_its_own_scores(tmp_path, prompts):
    model, processor = tiny_generative.load(tiny_generative.tiny_mllama(tmp_path))
    wrapped = HfGenerative(model, processor)
    assert "also takes cross_attention" in wrapped.notes[0]
    reply, expected = processor.tokenizer.encode("a red dog"), []
    for prompt in prompts:
        images = [[picture.open() for picture in prompt.pictures]]
        text = wrapped.render(prompt) + "a red dog"
        with torch.no_grad():
            logits = model(**processor(text=[text], images=images, return_tensors="pt")).logits[0]
        expected.append(logits.log_softmax(-1)[range(-len(reply) - 1, -1), reply].mean())
    found = wrapped.reply_log_probs(prompts, ["a red dog"] * len(prompts))
    assert_allclose(found, expected, atol=1e-4)
    assert wrapped.generate(prompts, 3)[:1] == wrapped.generate(prompts[:1], 3)


def test_a_model_that_sees_padding_runs_whole_prompts_unmoved_by_neighbours(tmp_path, pictures):
    model, processor = tiny_generative.load(tiny_generative.tiny_idefics2(tmp_path))
    # Without its mask it sees the padding, as a convolutional image encoder does.
    model.register_forward_pre_hook(
        lambda _, args, inputs: (args, inputs | {"pixel_attention_mask": None}), with_kwargs=True
    )
    plain, prompts = HfGenerative(model, processor, share=False), few_shot([], pictures[:3], ["a"])
    alone = [plain.answer_log_probs([prompt], "AB")[0] for prompt in prompts]
    assert_allclose(plain.answer_log_probs(prompts, "AB"), alone, atol=1e-4)
    assert "hidden states differed by" in "".join(HfGenerative(model, processor).notes)
