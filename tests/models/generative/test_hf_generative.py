"""Results against the model's own forward pass, on models as users bring them."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from pytest_vlmcomp.models import protocols
from pytest_vlmcomp.models.generative.model import HfGenerative
from pytest_vlmcomp.prompting.prompt import Reply
from tests.support.generative_prompts import all_scores, few_shot


def inputs_of(wrapped, prompt, reply=""):
    images = [picture.open() for picture in prompt.pictures]
    return wrapped.processor(
        text=wrapped.render(prompt) + reply, images=images, return_tensors="pt"
    )


@torch.no_grad()
def assert_matches_forward(wrapped, prompts, atol=1e-4):
    a, b, yes = wrapped.processor.tokenizer.convert_tokens_to_ids(["▁A", "▁B", "▁YES"])
    expected = []
    for prompt in prompts:
        inputs = inputs_of(wrapped, prompt, " a red dog")
        logits = wrapped.model(**inputs).logits[0].float()
        log_probs = logits.log_softmax(-1)
        reply = log_probs[range(-4, -1), inputs["input_ids"][0, -3:]].mean()
        expected.append([*log_probs[-4, [a, b]], reply, logits[:-3, yes].mean()])
    actual = [
        wrapped.answer_log_probs(prompts, "AB"),
        wrapped.reply_log_probs(prompts, ["a red dog"] * len(prompts)),
        wrapped.mean_logits(prompts, "YES"),
    ]
    assert_allclose(np.column_stack(actual), expected, atol=atol)


def test_scores_are_the_models_own(load, wrap, prompts):
    wrapped = wrap(*load())
    assert_matches_forward(wrapped, prompts)
    names = ("Answering", "Generating", "Likelihood", "Logit")
    assert all(isinstance(wrapped, getattr(protocols, f"{name}Model")) for name in names)
    assert wrapped.answer_log_probs([], "AB") == wrapped.mean_logits([], "Yes") == []
    assert wrapped.generate([], 3) == wrapped.reply_log_probs([], []) == []


def test_soft_capping_is_respected(load, wrap, prompts):
    model, processor = load()

    def cap(_, __, output):
        output.logits = torch.tanh(output.logits / 2) * 2

    model.register_forward_hook(cap)
    assert_matches_forward(wrap(model, processor), prompts)


def test_answer_logits_are_float32_in_a_bfloat16_model(load, wrap, prompts):
    scores = torch.tensor(wrap(*load(dtype=torch.bfloat16)).answer_log_probs(prompts, "AB"))
    odds = scores[:, 0] - scores[:, 1]
    assert (odds - (odds * 256).round() / 256).abs().max() > 1e-4


def test_a_lora_adapter_counts_in_every_layer_and_the_head(load, wrap, prompts):
    peft = pytest.importorskip("peft")
    model, processor = load()
    before = wrap(model, processor).answer_log_probs(prompts, "AB")
    torch.manual_seed(0)
    config = peft.LoraConfig(
        target_modules=["q_proj", "v_proj", "lm_head"], init_lora_weights=False
    )
    wrapped = wrap(peft.get_peft_model(model, config).eval(), processor)
    assert_matches_forward(wrapped, prompts)
    assert not np.allclose(wrapped.answer_log_probs(prompts, "AB"), before, atol=0.01)
    assert len(wrapped.generate(prompts, 2)) == len(prompts)


def test_a_quantised_model_and_head_run_as_they_are(load, wrap, prompts):
    quantization = pytest.importorskip("torchao.quantization")
    model, processor = load()
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig())
    assert_matches_forward(wrap(model, processor), prompts)


def test_offloaded_weights(load, wrap, prompts, tmp_path):
    places = {"model.vision_tower": "cpu", "model.multi_modal_projector": "cpu"}
    places |= {"model.language_model": "disk", "lm_head": "disk"}
    model, processor = load(device_map=places, offload_folder=tmp_path)
    assert_matches_forward(wrap(model, processor), prompts)


def test_the_model_is_left_as_it_was(load, wrap, prompts):
    model, processor = load("qwen")

    def state():
        hooks = [len(m._forward_hooks) + len(m._forward_pre_hooks) for m in model.modules()]
        attention = model.get_decoder().config._attn_implementation
        return hooks, attention, model.model.rope_deltas, model.generation_config.to_dict()

    before, wrapped = state(), wrap(model, processor)
    all_scores(wrapped, prompts)
    wrapped.generate(prompts, 2)
    assert state() == before


def greedy_tokens(wrapped, prompt, count):
    inputs = inputs_of(wrapped, prompt)
    return wrapped.model.generate(**inputs, max_new_tokens=count)[0, -count:].tolist()


def test_replies_are_greedy_and_end_at_the_stop_token(load, wrap, prompts):
    model, processor = load()
    tokens = [greedy_tokens(HfGenerative(model, processor), prompt, 6) for prompt in prompts]
    stop = next(token for token in tokens[0] if any(token not in other for other in tokens))
    model.generation_config.update(eos_token_id=[stop], do_sample=True, repetition_penalty=5.0)
    model.generation_config.update(min_new_tokens=6, suppress_tokens=[tokens[1][0]])
    expected = [
        Reply(
            processor.decode(
                row[: row.index(stop)] if stop in row else row, skip_special_tokens=True
            ).strip(),
            finished=stop in row,
        )
        for row in tokens
    ]
    assert wrap(model, processor).generate(prompts, 6) == expected


def test_each_reply_gets_the_room_that_its_prompt_leaves(load, wrap, pictures):
    model, processor = load()
    roomy = wrap(model, processor)
    prompts = few_shot(pictures[:4], pictures[4:5], ["a dog", "a dog on a cat"])
    longer = inputs_of(roomy, prompts[1])["input_ids"].shape[1]
    model.config.text_config.max_position_embeddings = longer + 2
    expected = roomy.generate(prompts[:1], 5) + roomy.generate(prompts[1:], 2)
    assert wrap(model, processor).generate(prompts, 500) == expected
