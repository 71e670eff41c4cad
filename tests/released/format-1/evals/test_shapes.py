import pytest


@pytest.mark.vlm_benchmark("shapes")
def test_shapes(vlm, example):
    outcome = vlm.evaluate(example)
    assert outcome.is_scored, outcome.error
