import pytest


@pytest.mark.vlm_benchmark("sugarcrepe_pp")
def test_sugarcrepe_pp(vlm, example):
    outcome = vlm.evaluate(example)
    assert outcome.is_scored, outcome.error
