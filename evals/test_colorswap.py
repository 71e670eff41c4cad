import pytest


@pytest.mark.vlm_benchmark("colorswap")
def test_colorswap(vlm, example):
    outcome = vlm.evaluate(example)
    assert outcome.is_scored, outcome.error
