import pytest


@pytest.mark.vlm_benchmark("bivlc")
def test_bivlc(vlm, example):
    outcome = vlm.evaluate(example)
    assert outcome.is_scored, outcome.error
