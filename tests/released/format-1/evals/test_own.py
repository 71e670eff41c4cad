import pytest


@pytest.mark.vlm_benchmark("own.csv")
def test_own(vlm, example):
    outcome = vlm.evaluate(example)
    assert outcome.is_scored, outcome.error
