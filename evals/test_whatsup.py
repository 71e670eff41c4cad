import pytest


@pytest.mark.vlm_benchmark("whatsup")
def test_whatsup(vlm, example):
    outcome = vlm.evaluate(example)
    assert outcome.is_scored, outcome.error
