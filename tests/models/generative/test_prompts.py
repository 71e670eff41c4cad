"""What the model is shown, and what is refused."""

from dataclasses import replace

import pytest

from pytest_vlmcomp.errors import ExampleError, UsageError
from pytest_vlmcomp.models.generative.chat import Chat
from pytest_vlmcomp.models.generative.codec import PromptCodec
from pytest_vlmcomp.models.generative.model import HfGenerative
from pytest_vlmcomp.prompting.prompt import Prompt
from tests.support.generative_prompts import all_scores, few_shot
from tests.support.tiny_generative import BUILDERS, QWEN_TEMPLATE, THINKING_TEMPLATE


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("llava", "USER: one <image>\ntwo three <image>\nfour ASSISTANT:"),
        (
            "onevision",
            "<|im_start|>user \none <image>\ntwo three <image>\nfour<|im_end|>"
            "<|im_start|>assistant\n",
        ),
        (
            "idefics3",
            "<|im_start|>User: one <image>two three <image>four<end_of_utterance>\nAssistant:",
        ),
        (
            "gemma3",
            "<bos><start_of_turn>user\none<start_of_image>two three<start_of_image>four"
            "<end_of_turn>\n<start_of_turn>model\n",
        ),
    ],
)
def test_pictures_stay_in_their_places_in_one_turn(processor_of, pictures, name, expected):
    prompt = Prompt(("one ", pictures[0], "two "), ("three ", pictures[1], "four"))
    assert Chat(processor_of(name)).render(prompt) == expected


@pytest.mark.parametrize("name", BUILDERS)
def test_a_prompt_is_what_the_familys_own_processor_makes_of_it(processor_of, pictures, name):
    processor = processor_of(name)
    codec = PromptCodec(processor, None, ())
    for shown, system in [(pictures[:1], None), (pictures[:2], "Be brief.")]:
        content = [{"type": "image", "image": picture.open()} for picture in shown]
        turns = [{"role": "user", "content": [*content, {"type": "text", "text": "Does it?"}]}]
        if system:
            turns.insert(0, {"role": "system", "content": [{"type": "text", "text": system}]})
        options = {"add_generation_prompt": True}
        options |= {"enable_thinking": False} if name in ("qwen3_5", "gemma4_large") else {}
        (question,) = codec.questions([Prompt((), (*shown, "Does it?"), system=system)])
        assert question.text == processor.apply_chat_template(turns, **options)
        (ids,) = processor.apply_chat_template(turns, tokenize=True, **options)
        assert codec.length(question) == len(ids)


@pytest.mark.parametrize("switch", ["enable_thinking", "thinking"])
def test_thinking_is_turned_off(processor_of, pictures, switch):
    processor = processor_of("qwen")
    processor.chat_template = THINKING_TEMPLATE.replace("enable_thinking", switch)
    codec, (prompt,) = PromptCodec(processor, None, ()), few_shot([], pictures[:1], ["a"])
    assert codec.chat.render(prompt).endswith("assistant\n<think>\n\n</think>\n\n")
    assert processor.decode(codec.reply_tokens(prompt, "A")) == "A"


@pytest.mark.parametrize(
    ("opened", "closed"),
    [
        ("<think>\n", "</think>"),
        ("[THINK]", "[/THINK]"),
        ("◁think▷", "◁/think▷"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ],
)
def test_thinking_that_cannot_be_turned_off_is_refused(processor_of, opened, closed):
    processor = processor_of("qwen")
    processor.chat_template = QWEN_TEMPLATE + opened + closed
    assert Chat(processor).render(Prompt((), ("a",))).endswith(closed)
    processor.chat_template = QWEN_TEMPLATE + opened
    with pytest.raises(UsageError, match="reasoning would be read as its answer"):
        Chat(processor)


@pytest.mark.parametrize(
    "handling",
    [
        "",
        "{{ raise_exception('Roles must alternate.') }}",
        "{{ messages[0].content }}",
        "{{ 'system: ' + messages[0].content }}",
    ],
)
def test_a_system_message_that_the_template_loses_goes_before_the_users_text(
    processor_of, handling
):
    processor = processor_of("qwen")
    others = QWEN_TEMPLATE.replace("in messages", "in messages if turn.role != 'system'")
    processor.chat_template = f"{{% if messages[0].role == 'system' %}}{handling}{{% endif %}}"
    processor.chat_template += others
    chat, prompt = Chat(processor), Prompt((), ("A dog?",), system="Be brief.")
    assert chat.render(prompt).startswith("<|im_start|>user\nBe brief.\n\nA dog?<|im_end|>")
    assert chat.render(replace(prompt, raw=True)) == "Be brief.\n\nA dog?"


def test_a_raw_prompt_needs_no_template(load, pictures):
    model, processor = load()
    raw = Prompt((), ("USER: ", pictures[0], "\n a dog?\nASSISTANT:"), raw=True)
    expected = HfGenerative(model, processor).answer_log_probs([raw], "AB")
    processor.chat_template = None
    wrapped = HfGenerative(model, processor)
    assert wrapped.render(raw) == "USER: <image>\n a dog?\nASSISTANT:"
    assert wrapped.answer_log_probs([raw], "AB") == expected
    with pytest.raises(UsageError, match="no chat template"):
        wrapped.check_fits(few_shot([], pictures[:1]))


@pytest.mark.parametrize("name", ["llava", "gemma3"])
def test_the_start_token_is_there_once(processor_of, pictures, name):
    processor = processor_of(name)
    (question,) = PromptCodec(processor, None, ()).questions(few_shot([], pictures[:1], ["a"]))
    assert question.tokens[0] == processor.tokenizer.bos_token_id
    assert question.tokens.count(processor.tokenizer.bos_token_id) == 1


@pytest.mark.parametrize(
    ("name", "raw_ending", "reply", "word"),
    [
        ("llava", None, "▁Yes", "▁Yes"),
        ("llava", "ASSISTANT:", "▁Yes", "▁Yes"),
        ("llava", "ASSISTANT: ", "Yes", "▁Yes"),
        ("idefics3", None, "ĠYes", "ĠYes"),
        ("qwen", None, "Yes", "Yes"),
        ("gemma4_large", None, "Yes", "Yes"),
    ],
)
def test_an_answer_is_spelt_as_it_would_follow_the_prompt(
    processor_of, name, raw_ending, reply, word
):
    processor = processor_of(name)
    codec, spell = PromptCodec(processor, None, ()), processor.tokenizer.convert_ids_to_tokens
    prompt = Prompt((), (raw_ending or "a dog?",), raw=bool(raw_ending))
    assert "".join(spell(list(codec.reply_tokens(prompt, "Yes")))) == reply
    assert spell(codec.word_token(prompt, "Yes")) == word


@pytest.mark.parametrize("control", ["<image>", "</s>"])
def test_a_caption_cannot_smuggle_in_a_control_token(load, pictures, control):
    wrapped = HfGenerative(*load())
    with pytest.raises(ExampleError, match=control):
        wrapped.answer_log_probs(few_shot([], pictures[:1], [f"an {control} tag"]), "AB")
    with pytest.raises(ExampleError, match=control):
        wrapped.reply_log_probs(few_shot([], pictures[:1], ["a"]), [f"an {control} tag"])
    with pytest.raises(UsageError, match=control):
        wrapped.check_fits([Prompt((pictures[0], control), (pictures[1], "a dog?"))])


@pytest.mark.parametrize("share", [True, False])
def test_prompts_that_tokenise_alike_tie_exactly(load, pictures, share):
    # Neither letter is in the tokenizer's alphabet.
    prompts = few_shot(pictures[:1], pictures[1:2], ["a é", *(["a dog"] * 3), "b", "a ü"])
    scores = all_scores(HfGenerative(*load(), share=share), prompts)
    assert scores[0].tolist() == scores[-1].tolist() != scores[1].tolist()


@pytest.mark.parametrize("name", BUILDERS)
def test_a_prompt_may_fill_the_context_but_not_exceed_it(load, pictures, name):
    model, processor = load(name)
    prompts = few_shot(pictures[:2], pictures[2:3], ["a dog"])
    text = Chat(processor).render(prompts[0])
    images = [[picture.open() for picture in pictures[:3]]]
    has_start = text.startswith(("<bos>", "<s>"))
    ids = processor(text=[text], images=images, add_special_tokens=not has_start)["input_ids"]
    length = len(ids[0])

    model.config.text_config.max_position_embeddings = length
    HfGenerative(model, processor, share=False).check_fits(prompts)
    model.config.text_config.max_position_embeddings = length - 1
    with pytest.raises(UsageError, match=f"takes {length} tokens.* holds {length - 1}"):
        HfGenerative(model, processor, share=False).check_fits(prompts)


@pytest.mark.parametrize("share", [True, False])
def test_too_long_a_prompt_or_reply_is_refused_at_scoring(load, pictures, share):
    model, processor = load()
    model.config.text_config.max_position_embeddings = 200
    wrapped = HfGenerative(model, processor, share=share)
    assert wrapped.shares == share
    long = few_shot([], pictures[:1], ["dog " * 200])
    with pytest.raises(UsageError, match="holds 200"):
        wrapped.answer_log_probs(long, "AB")
    with pytest.raises(UsageError, match="holds 200"):
        wrapped.generate(long, 5)
    with pytest.raises(UsageError, match="holds 200"):
        wrapped.reply_log_probs(few_shot([], pictures[:1], ["dog"]), ["dog " * 200])
