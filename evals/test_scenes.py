import pytest


@pytest.mark.vlm_benchmark("scenes")
def test_scenes(vlm, example):
    outcome = vlm.evaluate(example)
    assert outcome.is_scored, outcome.error
