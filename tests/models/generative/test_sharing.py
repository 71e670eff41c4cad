"""The shared path gives the plain path's results, and does each piece of work once."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pytest_vlmcomp.examples.picture import Picture, PictureError
from pytest_vlmcomp.models.generative import attention, features
from pytest_vlmcomp.models.generative.model import HfGenerative
from pytest_vlmcomp.models.generative.prefix import build_trie
from tests.support.generative_prompts import all_scores, few_shot, mixed_prompts, noise_pictures
from tests.support.tiny_generative import BUILDERS


def batch_shapes(module):
    """The shape of the first output of each call of the module, as they happen."""
    shapes = []
    module.register_forward_hook(lambda _, __, output: shapes.append(output[0].shape))
    return shapes


@pytest.mark.parametrize("name", BUILDERS)
def test_shared_equals_plain(load, pictures, name):
    model, processor = load(name)
    shared, plain = HfGenerative(model, processor), HfGenerative(model, processor, share=False)
    prompts = mixed_prompts(pictures)
    assert shared.notes == ()
    assert shared.shares
    assert shared.generate(prompts, 6) == plain.generate(prompts, 6)
    assert_allclose(all_scores(shared, prompts), all_scores(plain, prompts), atol=1e-4)


@pytest.mark.parametrize("share", [True, False])
@pytest.mark.parametrize("name", ["llava", "qwen"])
def test_scores_do_not_depend_on_neighbours_or_padding_side(load, pictures, name, share):
    model, processor = load(name)
    wrapped = HfGenerative(model, processor, share=share)
    prompts = mixed_prompts(pictures)[::3]
    scores, replies = all_scores(wrapped, prompts), wrapped.generate(prompts, 3)
    processor.tokenizer.padding_side = "left"
    assert_allclose(all_scores(wrapped, prompts[::-1])[::-1], scores, atol=1e-4)
    for index in (0, 3, -1):
        assert_allclose(all_scores(wrapped, [prompts[index]])[0], scores[index], atol=1e-4)
        assert wrapped.generate([prompts[index]], 3) == [replies[index]]


def test_many_questions_on_one_picture_are_cut_into_bounded_passes(load, pictures):
    model, processor = load()
    prompts = few_shot(pictures[:1], pictures[1:2], [f"{n} red dog" * 4 for n in range(150)])
    expected = HfGenerative(model, processor, share=False).answer_log_probs(prompts, "AB")
    shared = HfGenerative(model, processor)
    passes = batch_shapes(model.get_decoder())
    assert_allclose(shared.answer_log_probs(prompts, "AB"), expected, atol=1e-4)
    assert len(passes) > 3
    assert max(shape[1] for shape in passes) <= 1024


def test_each_piece_of_work_is_done_once(load, pictures, monkeypatch):
    model, processor = load()
    shared = HfGenerative(model, processor)
    opened, decode = [], Picture.open
    monkeypatch.setattr(Picture, "open", lambda self: opened.append(self) or decode(self))
    seen, passes = batch_shapes(model.model.vision_tower), batch_shapes(model.get_decoder())

    shared.answer_log_probs(few_shot(pictures[:2], pictures[2:5]), "AB")
    shared.answer_log_probs(few_shot([], pictures[2:5]), "AB")
    shared.answer_log_probs(few_shot(pictures[:2], pictures[5:8]), "AB")

    assert sorted(opened, key=str) == pictures
    assert sum(shape[0] for shape in seen) == 8
    _demonstrations, first, _turn_opening, zero_shot, second = (shape[1] for shape in passes)
    assert first == second == zero_shot


@pytest.mark.parametrize("name", ["llava", "qwen3_5"])
def test_prefixes_from_one_pool_share_their_pictures_and_beginnings(load, pictures, name):
    model, processor = load(name)
    pool, queries = pictures[:4], pictures[4:6]
    draws = [(a, b) for b in pool for a in pool if a != b]
    prompts = [p for query in queries for draw in draws for p in few_shot(draw, [query], ["a"])]
    expected = HfGenerative(model, processor, share=False).answer_log_probs(prompts, "AB")
    shared = HfGenerative(model, processor)
    seen = batch_shapes(model.model.vision_tower if name == "llava" else model.model.visual)
    passes = batch_shapes(model.get_decoder())

    assert_allclose(shared.answer_log_probs(prompts, "AB"), expected, atol=1e-4)

    assert len(seen) == len(pool) + len(queries)
    assert len(passes) == 2 * len(draws)
    lengths = [shape[1] for shape in passes[::2]]
    if name == "llava":  # A carried state cannot be wound back to where two prefixes part.
        assert lengths.count(max(lengths)) == len(pool)


def test_the_vision_tower_gets_its_patches_in_one_piece(load, prompts):
    model, processor = load("idefics3")
    shared, layouts = HfGenerative(model, processor), set()
    layer = model.model.vision_model.encoder.layers[-1]
    layer.register_forward_pre_hook(lambda _, inputs: layouts.add(inputs[0].is_contiguous()))
    shared.answer_log_probs(prompts, "AB")
    assert layouts == {True}


def test_keys_are_not_broadcast_over_heads_which_cudas_kernel_gets_wrong(load, monkeypatch):
    strides, attend = set(), attention.scaled_dot_product_attention

    def spy(query, keys, *rest, **options):
        strides.add(keys.stride(1))
        return attend(query, keys, *rest, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", spy)
    assert HfGenerative(*load()).shares
    assert min(strides) > 0


def test_features_are_evicted_but_not_the_demonstrations(load, pictures, monkeypatch):
    model, processor = load()
    prompts = few_shot(pictures[:2], pictures[2:])
    monkeypatch.setattr(features, "CACHE_BYTES", 3 * 16 * 32 * 4)
    shared = HfGenerative(model, processor)
    expected = HfGenerative(model, processor, share=False).answer_log_probs(prompts, "AB")
    seen = batch_shapes(model.model.vision_tower)
    for _ in range(2):
        assert_allclose(shared.answer_log_probs(prompts, "AB"), expected, atol=1e-4)
    assert sum(shape[0] for shape in seen) == 2 + 6 + 6


def test_a_crop_or_a_changed_file_is_another_picture(load, tmp_path):
    model, processor = load()
    shared, plain = HfGenerative(model, processor), HfGenerative(model, processor, share=False)
    demonstration, picture, other = noise_pictures(tmp_path, 3)
    prompts = few_shot([demonstration], [picture, replace(picture, crop=(0, 0, 20, 20))], ["a"])
    before = shared.answer_log_probs(prompts, "A")
    (tmp_path / other.name).replace(demonstration.location)
    after = shared.answer_log_probs(prompts, "A")
    assert before[0] != before[1]
    assert before != after
    assert_allclose(after, plain.answer_log_probs(prompts, "A"), atol=1e-4)


@pytest.mark.parametrize("share", [True, False])
def test_a_broken_picture_is_named_and_spoils_nothing(load, pictures, tmp_path, share):
    wrapped = HfGenerative(*load(), share=share)
    (tmp_path / "broken.png").write_text("not an image")
    broken = Picture("broken", str(tmp_path / "broken.png"))
    good = few_shot(pictures[:1], pictures[1:3])
    expected = wrapped.answer_log_probs(good, "AB")
    bad = few_shot(pictures[:1], [pictures[3], broken, pictures[4]])
    wrapped.check_fits(bad)
    with pytest.raises(PictureError) as raised:
        wrapped.answer_log_probs(bad, "AB")
    assert raised.value.picture == broken
    assert wrapped.answer_log_probs(good, "AB") == expected


@pytest.mark.parametrize(
    ("name", "method"),
    [("llava", "answer_log_probs"), ("llava", "generate"), ("qwen3_5", "answer_log_probs")],
)
@pytest.mark.parametrize("failing_pass", [1, 2])
def test_a_failed_pass_spoils_nothing(load, pictures, name, method, failing_pass):
    model, processor = load(name)
    shared, prompts = HfGenerative(model, processor), few_shot(pictures[:2], pictures[2:4])
    expected = all_scores(HfGenerative(model, processor, share=False), prompts)
    calls = []

    def fail(*_):
        calls.append(None)
        if len(calls) == failing_pass:
            raise MemoryError

    model.get_decoder().layers[1].register_forward_pre_hook(fail)
    with pytest.raises(MemoryError):
        getattr(shared, method)(prompts, 4 if method == "generate" else "AB")
    assert model.get_decoder().config._attn_implementation == "sdpa"
    assert_allclose(all_scores(shared, prompts), expected, atol=1e-4)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5).map(tuple), min_size=1))
def test_a_token_in_a_trie_sees_exactly_its_own_beginning(sequences):
    sequences = sorted(sequences)
    trie = build_trie(sequences, features.Pictures())
    beginnings = {sequence[: n + 1] for sequence in sequences for n in range(len(sequence))}
    assert len(trie.items) == len(beginnings)
    for sequence, path in zip(sequences, trie.paths, strict=True):
        for depth, place in enumerate(path):
            seen = [x for j, x in enumerate(trie.items) if trie.first[0, j] <= place < trie.end[j]]
            assert tuple(seen) == sequence[: depth + 1]
            assert trie.depths[place] == trie.positions[0, place] == depth
