import pytest


@pytest.mark.vlm_benchmark("sugarcrepe")
def test_sugarcrepe(vlm, example):
    outcome = vlm.evaluate(example)
    assert outcome.is_scored, outcome.error
