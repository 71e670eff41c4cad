import pytest


@pytest.mark.vlm_benchmark("valse")
def test_valse(vlm, example):
    outcome = vlm.evaluate(example)
    assert outcome.is_scored, outcome.error
