"""From a server's likeliest tokens to the answers' log-probabilities."""

from math import isfinite, log

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_vlmcomp.examples.picture import BLANK
from pytest_vlmcomp.models.served.replies import log_probs_of
from pytest_vlmcomp.prompting.prompt import Prompt
from tests.support.scripted_server import completion


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ({"A": -0.5, "B": -1.5}, [-0.5, -1.5]),
        ({"\u2581B": -0.5, "\u0120A": -1.5}, [-1.5, -0.5]),
        ({"A": log(0.3), " A": log(0.3), " B": log(0.35)}, [log(0.6), log(0.35)]),
        ({"B": -0.1, "The": -3.0, "It": -7.0}, [-7.0, -0.1]),
        ({"A": log(0.9)}, [log(0.9), log(0.1)]),
        ({"A": -0.1, "The": -4.0, "B": None}, [-0.1, -4.0]),
        ({"The": -0.1, "An": -3.0, "a": -4.0}, None),
    ],
    ids=["both", "signs", "spellings", "bounded", "lone", "null", "unreadable"],
)
def test_answers(served, server, top, expected):
    server.script = lambda request: completion("A", top)
    (found,) = served().answer_log_probs([Prompt((), (BLANK, "?"))], ("A", "B"))
    assert found == pytest.approx(expected)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(["A", " A", "The", "It"]), st.floats(-9999, 0), min_size=1))
def test_a_missing_answer_never_beats_a_present_one(top):
    found = log_probs_of(("A", "B"), tuple(top.items()))
    if top.keys() & {"A", " A"}:
        assert all(map(isfinite, found))
        assert found[1] <= min(top.values()) <= found[0]
    else:
        assert found is None
