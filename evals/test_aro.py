import pytest


@pytest.mark.vlm_benchmark("aro")
def test_aro(vlm, example):
    outcome = vlm.evaluate(example)
    assert outcome.is_scored, outcome.error
