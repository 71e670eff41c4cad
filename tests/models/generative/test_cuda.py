"""The CUDA path of the generative back end, on tiny checkpoints."""

import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from pytest_vlmcomp.models.generative import features
from pytest_vlmcomp.models.generative.model import HfGenerative
from tests.support.generative_prompts import all_scores, few_shot, mixed_prompts, noise_pictures
from tests.support.tiny_generative import BUILDERS

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.parametrize(
    ("dtype", "atol", "same_replies"),
    [("float32", 0.01, 0.95), ("float16", 0.05, 0.8), ("bfloat16", 0.3, 0.5)],
)
def test_cuda_agrees_with_the_cpu(load, wrap, pictures, name, dtype, atol, same_replies):
    prompts = mixed_prompts(pictures)
    reference = HfGenerative(*load(name), share=False)
    wrapped = wrap(*load(name, dtype=dtype, device_map="cuda"))
    assert_allclose(all_scores(wrapped, prompts), all_scores(reference, prompts), atol=atol)
    pairs = zip(wrapped.generate(prompts, 3), reference.generate(prompts, 3), strict=True)
    assert np.mean([ours == theirs for ours, theirs in pairs]) >= same_replies


def test_the_last_token_is_right_wherever_the_kernels_tiles_end(load, pictures):
    reference, wrapped = HfGenerative(*load()), HfGenerative(*load(device_map="cuda"))
    assert wrapped.shares, wrapped.notes
    for length in range(1, 65):
        prompts = few_shot(pictures[:1], pictures[1:2], ["a cat", "dog " * length + "dog"])
        expected = reference.answer_log_probs(prompts, "AB")
        assert_allclose(wrapped.answer_log_probs(prompts, "AB"), expected, atol=0.01)


def test_a_model_split_between_the_gpu_and_the_cpu(load, wrap, prompts):
    reference = HfGenerative(*load())
    inner = [f"model.language_model.{name}" for name in ("embed_tokens", "rotary_emb", "norm")]
    places = dict.fromkeys(["model.vision_tower", "model.multi_modal_projector", *inner], 0)
    places |= {"model.language_model.layers.0": 0, "model.language_model.layers.1": "cpu"}
    wrapped = wrap(*load(device_map=places | {"lm_head": "cpu"}))
    assert_allclose(all_scores(wrapped, prompts), all_scores(reference, prompts), atol=0.01)
    assert wrapped.generate(prompts, 2) == reference.generate(prompts, 2)


def test_the_card_is_not_waited_for_row_by_row(load, pictures):
    def waits(rows):
        wrapped = HfGenerative(*load(dtype="bfloat16", device_map="cuda"))
        prompts = few_shot(pictures[:1], pictures[1:3], [f"{n} dog" for n in range(rows)])
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                wrapped.answer_log_probs(prompts, "AB")
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return [
            f"{w.filename}:{w.lineno}" for w in caught if "synchronizing CUDA" in str(w.message)
        ]

    assert waits(40) == waits(1) != []


def test_memory_does_not_grow_with_the_number_of_images(load, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "CACHE_BYTES", 4 * 16 * 32 * 4)
    wrapped = HfGenerative(*load(device_map="cuda"))
    demonstration, *pictures = noise_pictures(tmp_path, 61)
    held = []
    for start in range(0, 60, 10):
        wrapped.answer_log_probs(few_shot([demonstration], pictures[start : start + 10]), "AB")
        held.append(torch.cuda.memory_allocated())
    assert held[-1] <= held[0]
