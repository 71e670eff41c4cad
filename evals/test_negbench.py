import pytest


@pytest.mark.vlm_benchmark("negbench")
def test_negbench(vlm, example):
    outcome = vlm.evaluate(example)
    assert outcome.is_scored, outcome.error
