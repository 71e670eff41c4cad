import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_vlmcomp.prompting.prompt import Reply
from pytest_vlmcomp.prompting.replies import read_exact_letter, read_letter, read_yes_no


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        ("A", "A"),
        (" b\n", "B"),
        ("B.", "B"),
        ("**B**", "B"),
        ("(A)", "A"),
        ("A) the dog", "A"),
        ("Answer: B", "B"),
        ("**Answer:** A", "A"),
        ("Final answer:\n\nB", "B"),
        ("A dog is on the left, so B", "B"),
        ("B. The picture shows a dog, not a cat.", "B"),
        ("Caption A: this is not what the image shows.", None),
        ("Caption A: the dog is nowhere to be seen.", None),
        ("Caption A - unlikely.", None),
        ("Caption A: a dog on a horse. The image does not show this.", None),
        ("A. A dog on a horse. The image shows the opposite.", None),
        ("The caption that does not match the image is:\n\nA. a dog on a horse", None),
        ("Incorrect caption:\nA", None),
        ("The answer is A. Actually, no, it's B.", None),
        ("At first glance the answer is A, but on closer inspection it is B.", None),
        ("Answer: A\n\nWait, looking again, the horse is on top. B.", None),
        ("A is correct about the dog, but the horse is on top. So the second caption.", "B"),
        ("The image matches caption B.", "B"),
        ("The image is best described by caption B.", "B"),
        ("I think it's B.", "B"),
        ("I don't think it's B.", None),
        ("I think A is wrong.", None),
        ("A. This is not what the image shows.", None),
        ("A. A dog on a horse. However, that is not what I see.", None),
        ("**Caption A**\n- Wrong colour.", None),
        ("(A) does not match the image.", None),
        ("(A) fails to mention the dog.", None),
        ("(A) best describes the image.", "A"),
        ("Answer: caption A is incorrect.", None),
        ("I would say A isn't right.", None),
        ("I would go with (B), since the dog is brown.", "B"),
        ("I would not go with (B).", None),
        ("I'd pick (A) because the dog is brown.", "A"),
        ("Output (A).", "A"),
        ("Caption A is better than caption B.", "A"),
        ("So caption A or caption B is correct.", None),
        ("Caption B is the better one. Caption A names a cat.", "B"),
        ("Caption A is closer on colour. However, caption B has the right animal.", None),
        ("Caption A names a cat. Caption B names a dog. So caption B is correct.", "B"),
        ("(A) It has a cat.\n(B) It has a dog.\nOverall, (B) is more accurate.", "B"),
        ("Caption A is more accurate on colour, but caption B has the right animal.", None),
        ("Caption B is better overall. Caption A is more accurate on colour.", None),
        ("B. The dog is brown. Caption A says white, which is wrong.", "B"),
        ("The caption that best describes the photo is (B).", "B"),
        ("The more accurate description of the two would be (A).", "A"),
        ("The least accurate description is (A).", None),
        ("Both are a little off, but (A) is closer.", "A"),
        ("Neither is quite right. If I had to choose, it would be (B).", "B"),
        ("If it were a cat, I would choose (B).", None),
        ("The right option is neither (A) nor (B).", None),
        ("The answer is A. On second thought, caption B is more accurate.", None),
        ("To find the answer:\nA. a cat: there is none\nB. a dog: there is one\n\nB", "B"),
        ("A. A Dog on a horse", "A"),
        ("The correct caption is: A", "A"),
        ("The answer is A because B has no dog.", "A"),
        ("Caption A names a cat. Caption B names a dog. Therefore, B.", "B"),
        ("The answer is A. No, wait: the answer is B.", "B"),
        ("Caption B is the better description.", "B"),
        ("Caption A names a cat. Caption B names a dog.\n\nB", "B"),
        ("A. a cat: there is none\nB. a dog: there is one\n\n**B**", "B"),
        ("Caption A names a cat, and caption B a dog. B.", "B"),
        ("A\n\nExplanation: caption B names a cat.", "A"),
        ("A has no dog, unlike B.\n### Final Answer\nB", "B"),
        ("A fails and B holds. The final answer is $\\boxed{B}$.", "B"),
        ("<think>The answer is A. Or not.</think>\nB", "B"),
        ("<answer>B</answer>", "B"),
        ("Answer: b", "B"),
        ("Option A", "A"),
        ("The image presents option (B) a girl in a red dress", "B"),
        ("The image does not present option (B).", None),
        ("The image presents (A) a girl and (B) a boy.", None),
        ("Answer: **B** (not A)", "B"),
        ("Caption A is correct about the dog. Caption B gets both.", None),
        ("A is closer on colour.\nThe better description is B, as it does not swap them.", "B"),
        ("It's B.", "B"),
        ("The caption is: A", "A"),
        ("B because there is a cat", "B"),
        ("Caption A describes the image better.", "A"),
        ("The caption is: A. a dog\nB. a cat", None),
        ("I would choose B over A.", "B"),
        ("Caption B is correct. Caption A is incorrect.", "B"),
        ("Caption A accurately describes the image, while caption B does not.", "A"),
        ("Caption A is not true, so the answer is B.", "B"),
        ("Caption A is not true so B", "B"),
        ("The answer is A. The wrong answer is B.", "A"),
        ("The wrong answer is B.", None),
        ("The misleading caption is A.", None),
        ("The answer is A. Sorry, I meant B.", None),
        ("Caption A is correct in naming the animals, but gets the direction wrong.", None),
        ("I don't think the answer is A.", None),
        ("I cannot tell whether the answer is A.", None),
        ("If it is a dog, the answer is A.", None),
        ("The answer is A if it is a dog.", None),
        ("Caption A is less accurate.", None),
        ("Caption B fails to mention the dog.", None),
        ("Caption A says that the dog is on the left.", None),
        ("Caption A is correct. Caption B is also correct.", None),
        ("Caption A is correct, and so is caption B.", None),
        ("Caption A correctly describes the dog but not its colour.", None),
        ("A man wears a cap with the letter B on it.", None),
        ("First choice: A. Second choice: B.", None),
        ("A. is wrong", None),
        ("A: incorrect", None),
        ("A, B", None),
        ("A. B.", None),
        ("Neither A nor B is correct.", None),
        ("B is correct, not A.", "B"),
        ("A\nB", None),
        ("Both", None),
        ("Both A and B are correct.", None),
        ("A or B", None),
        ("A and B", None),
        ("The answer is A or B.", None),
        ("The answer is a dog.", None),
        ("Answer: A dog on a horse", None),
        ("The answer is not A.", None),
        ("Caption A is incorrect.", None),
        ("Neither caption fits.", None),
        ("I'm sorry, I can't help with that.", None),
        ("A dog sits on a horse.", None),
        ("A. a dog\nB. a cat", None),
        ("", None),
    ],
)
def test_letters(text, letter):
    assert read_letter(Reply(text)) == letter


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        ("Caption A says that the dog is on the", None),
        ("A. This one says that the dog", None),
        ("The dog is on the left, so A", None),
        ("The answer is A", None),
        ("A", None),
        ("The dog is left. At first sight the answer is A. But looking again, the", None),
        ("If the dog is on the left, the answer is A. The dog is on the", None),
        ("<think>The answer is A. Let me check the", None),
        ("The answer is A. No, wait: the answer is B. Or", None),
        ("The dog is left. Final answer: B. This is because", "B"),
        ("The answer is B. The picture shows a", "B"),
        ("B\nThe picture shows a", "B"),
        ("The image presents option (B) a girl in a red dress is holding", "B"),
    ],
)
def test_replies_that_were_cut_off(text, letter):
    assert read_letter(Reply(text, finished=False)) == letter


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        ("{one}", "one"),
        ('"{one}"', "one"),
        ("({ONE}) {one}", "one"),
        ("{ONE}. {one}\n\nThe dog is easy to see.", "one"),
        ("Caption {ONE}: {one}", "one"),
        ("The correct caption is: {one}", "one"),
        ("The best description is:\n\n**{one}**", "one"),
        ('The better caption is {ONE}: "{one}"', "one"),
        ('"{one}" is the more accurate caption.', "one"),
        ('Caption {ONE}, "{one}", best describes the image.', "one"),
        ('I would choose "{one}" over "{other}"', "one"),
        ("{OTHER}. {other}\n{ONE}. {one}\n\n{ONE}", "one"),
        ("{ONE}. {one}\n{OTHER}. {other}", None),
        ("{one}\n{other}", None),
        ("{OTHER}. {other}\n\n{ONE}. {one}", None),
        ("The image presents ({ONE}) {one}", "one"),
        ("The image presents {one}", "one"),
        ("The image presents ({OTHER}) {one}", None),
        ("{OTHER}. {one}", None),
        ("Answer: ({OTHER}) {one}", None),
        ('"{one}" is not what the image shows.', None),
        ('Caption {ONE}: "{one}" This is incorrect.', None),
        ("{one}\nThat does not match.", None),
        ('Neither "{one}" nor "{other}" is correct.', None),
        ("There might be {one}", None),
        ("A dog on a horse in a barn.", None),
    ],
)
@pytest.mark.parametrize(
    "pair",
    [
        ("A dog on a horse.", "a horse on a dog "),
        ("A dog on a horse", "A dog on a horse, and a cat."),
        ("There is no cat.", "A cat (grey) is not asleep."),
    ],
    ids=["swapped", "one within the other", "negated"],
)
def test_a_quoted_caption_stands_for_its_letter(text, chosen, pair):
    for captions in (pair, pair[::-1]):
        for place, (one, other) in enumerate(("AB", "BA")):
            reply = text.format(
                one=captions[place], other=captions[1 - place], ONE=one, OTHER=other
            )
            assert read_letter(Reply(reply), captions) == (one if chosen else None), reply


def test_a_quotation_that_could_be_either_caption_is_unread():
    assert read_letter(Reply("A dog"), ("a dog", "A dog.")) is None
    assert read_letter(Reply("A dog", finished=False), ("A dog", "A dog and a cat")) is None


def test_a_caption_that_is_cut_off_after_its_letter_is_read():
    captions = ("a red cat on a blue mat", "a blue cat on a red mat")
    assert read_letter(Reply("B) a blue cat on a r", finished=False), captions) == "B"
    assert read_letter(Reply("B) a red cat on a b", finished=False), captions) is None


@pytest.mark.real_data
def test_real_replies_are_read(shared):
    """Each reply chooses, by one letter or by one caption's words, which gives its label."""
    lines = (shared / "reference" / "replies" / "colorswap.jsonl").read_text().splitlines()
    unread = 0
    for row in map(json.loads, lines):
        named = re.search(r"\b([AB])(?:\)|,|\s*$)", row["reply"])
        label = named[1] if named else "B" if row["b"].lower() in row["reply"].lower() else "A"
        letter = read_letter(Reply(row["reply"]), (row["a"], row["b"]))
        assert letter in (label, None), row
        unread += letter is None
    assert unread / len(lines) < 0.01


@pytest.mark.parametrize(("text", "letter"), [(" a ", "A"), ("B", "B"), ("A.", None), ("", None)])
def test_the_papers_rule(text, letter):
    assert read_exact_letter(Reply(text)) == letter


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Yes", True),
        ("no.", False),
        ("**Yes**, there is no cat.", True),
        ("No, yes is wrong here", False),
        ("The dog is under it, so the answer is <No>.", False),
        ("The answer is Yes.", True),
        ("There is a dog. Yes.", True),
        ("Yes it does", True),
        ("The answer is no because the dog is under it.", False),
        ("The caption does not match the image, the answer is <No>.", False),
        ("I can't say whether the answer is yes.", None),
        ("I don't think the answer is yes.", None),
        ("No-one is there.", None),
        ("No dog is visible", None),
        ("The answer is Yes/No.", None),
        ("I must say <Yes> or <No>", None),
        ("Yes. No.", None),
        ("His eyes are closed.", None),
        ("", None),
    ],
)
def test_yes_and_no(text, answer):
    assert read_yes_no(Reply(text)) is answer


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Yes, the figure shows a", True),
        ("No", None),
        ("The dog is left. That suggests <Yes>, but the cat is", None),
        ("The answer is No. The picture shows a", False),
    ],
)
def test_yes_and_no_that_were_cut_off(text, answer):
    assert read_yes_no(Reply(text, finished=False)) is answer


@settings(derandomize=True, deadline=None)
@given(st.text(max_size=80), st.sampled_from("AB"))
def test_a_closing_answer_wins_over_any_reasoning(reasoning, letter):
    assert read_letter(Reply(f"{reasoning}\nAnswer: {letter}")) == letter


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(exclude_characters="ABab"), max_size=80), st.booleans())
def test_no_letter_is_invented(text, finished):
    assert read_letter(Reply(text, finished)) is None
