from itertools import product

import pytest

from pytest_vlmcomp.authoring.negatives import choosing
from pytest_vlmcomp.authoring.negatives.choosing import Candidate, Caption, Chooser
from pytest_vlmcomp.authoring.negatives.pipeline import blind_score
from pytest_vlmcomp.examples.picture import BLANK

TRUE, SIBLING = "A dog lies on a bed.", "A puppy naps by the lamps."


@pytest.mark.parametrize(
    ("false", "reason"),
    [
        ("A cat lies on a bed.", None),
        ("A dog lies on a lamp.", "another caption"),
        ("A dog lies on a cot.", "another caption"),
        ("A dog lies on a mattress.", "not contradicted"),
        ("A dog lies on a sky.", "ungrammatical"),
        ("A dog lies on a chairs.", "ungrammatical"),
    ],
)
def test_each_filter_drops_with_its_reason(fakes, models, false, reason):
    fakes.entailed.add((SIBLING, "A dog lies on a cot."))
    fakes.compatible.add("A dog lies on a mattress.")
    fakes.garbled.add("A dog lies on a sky.")
    chooser = Chooser(models)
    caption = Caption("id", BLANK, TRUE, (TRUE, SIBLING))
    chosen = chooser.choose([Candidate(caption, "replace_object", false)])
    assert [row.text for row in chosen] == ([] if reason else [false])
    assert [reason in each for each in +chooser.dropped] == ([True] if reason else [])


def test_judges_that_would_win_are_held_at_chance(fakes, models, monkeypatch):
    monkeypatch.setattr(choosing, "skeletons", lambda texts: dict.fromkeys(texts))
    fillers = ("ox", "yak", "cat", "hen", "zebra", "giraffe")
    captions = [Caption(str(n), BLANK, f"dog {n}", (f"dog {n}",)) for n in range(400)]
    fakes.bias = {caption.text: 1 for caption in captions}
    chooser, rows = Chooser(models), []
    for start in range(0, 400, 40):
        pairs = product(captions[start : start + 40], fillers)
        rows += chooser.choose([Candidate(c, "replace_object", f"{w} {c.id}") for c, w in pairs])
        chooser.forget()
    assert len({row.true for row in rows}) == len(rows) > 150
    for judge in zip(*(row.leads for row in rows), strict=True):
        assert 0.44 <= blind_score(judge) <= 0.56


def test_a_tie_is_half_right():
    assert blind_score([1.5, 0, 0, -2, 3]) == 0.6
