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
        ("B. A dog is not on the horse.", "B"),
        ("A. A Dog on a horse", "A"),
        ("The correct caption is: A", "A"),
        ("The answer is A because B has no dog.", "A"),
        ("Caption A names a cat. Caption B names a dog. Therefore, B.", "B"),
        ("The answer is A. No, wait: the answer is B.", "B"),
        ("Caption B is the better description.", "B"),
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
        ("The answer is B. The picture shows a", "B"),
        ("B\nThe picture shows a", "B"),
    ],
)
def test_replies_that_were_cut_off(text, letter):
    assert read_letter(Reply(text, finished=False)) == letter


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


@settings(derandomize=True, deadline=None)
@given(st.text(max_size=80), st.sampled_from("AB"))
def test_a_closing_answer_wins_over_any_reasoning(reasoning, letter):
    assert read_letter(Reply(f"{reasoning}\nAnswer: {letter}")) == letter


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(exclude_characters="ABab"), max_size=80), st.booleans())
def test_no_letter_is_invented(text, finished):
    assert read_letter(Reply(text, finished)) is None
