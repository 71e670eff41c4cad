"""When scores are right."""

import pytest

from pytest_vlmcomp.results.outcome import Outcome
from tests.support.runs import make_example


def outcome(*rows, **fields):
    captions = tuple(map(str, range(len(rows[0]))))
    return Outcome(make_example(0, paired=len(rows) > 1, captions=captions), rows, **fields)


@pytest.mark.parametrize(
    ("scores", "correct"),
    [
        ((0.2, 0.1), True),
        ((0.1, 0.2), False),
        ((0.1, 0.1), False),
        ((0.0, -0.0), False),
        ((float("nan"), 0.1), False),
        ((0.2, float("nan")), False),
        ((5, 1, 2, 3, 4), True),
        ((5, 1, 2, 3, 5), False),
    ],
)
def test_the_true_caption_must_beat_every_other(scores, correct):
    assert outcome(scores).correct is correct


def test_ties_win_only_where_the_rules_say_so():
    assert outcome((0.1, 0.1), ties_win=True).correct
    assert not outcome((0.1, 0.2), ties_win=True).correct


@pytest.mark.parametrize(
    ("rows", "text", "image"),
    [
        (((0.9, 0.1), (0.2, 0.8)), True, True),
        (((0.9, 0.8), (0.1, 0.2)), True, False),
        (((0.9, 0.1), (0.8, 0.2)), False, True),
        (((0.1, 0.9), (0.8, 0.2)), False, False),
        (((0.9, 0.1), (0.9, 1.0)), True, False),
    ],
)
def test_text_image_and_group(rows, text, image):
    judged = outcome(*rows)
    assert (judged.text_correct, judged.image_correct) == (text, image)
    assert judged.correct is (text and image)


def test_an_unscored_example_is_never_right():
    unscored = Outcome(make_example(0), None, error="no image")
    assert not any((unscored.text_correct, unscored.image_correct, unscored.correct))
