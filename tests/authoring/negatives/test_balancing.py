import random

import pytest

from pytest_vlmcomp.authoring.negatives.candidates import Candidate, Caption
from pytest_vlmcomp.authoring.negatives.choosing import balanced
from pytest_vlmcomp.authoring.negatives.pipeline import blind_score
from pytest_vlmcomp.examples.picture import BLANK


def biased_candidates(kind, seed):
    """Three for each of 400 captions. Every judge prefers most of the true captions."""
    draw = random.Random(seed).gauss
    return [
        Candidate(Caption(str(n), BLANK, "", ()), kind, str(option), leads=leads)
        for n in range(400)
        for option in range(3)
        for leads in [(round(draw(0.3, 1)), round(draw(0.1, 0.4)), draw(1, 1))]
    ]


@pytest.mark.parametrize("seed", range(3))
def test_judges_that_would_win_are_held_at_chance(seed):
    candidates = biased_candidates("replace_relation", seed)
    rows = balanced(candidates[:600], [])
    rows += balanced(candidates[600:], rows)
    assert len({row.true for row in rows}) == len(rows) > 250
    for judge in zip(*(row.leads for row in rows), strict=True):
        assert 0.46 <= blind_score(judge) <= 0.54


def test_no_caption_loses_its_swap_and_the_choice_among_swaps_is_still_balanced():
    candidates = biased_candidates("swap_attribute", 0)
    rows = balanced(candidates, [])
    assert len({row.true for row in rows}) == len(rows) == 400
    chosen, offered = (blind_score([c.leads[-1] for c in each]) for each in (rows, candidates))
    assert chosen < offered - 0.15


def test_a_tie_is_half_right():
    assert blind_score([1.5, 0, 0, -2, 3]) == 0.6
