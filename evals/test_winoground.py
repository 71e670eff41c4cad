import pytest


@pytest.mark.vlm_benchmark("winoground")
def test_winoground(vlm, example):
    outcome = vlm.evaluate(example)
    assert outcome.is_scored, outcome.error
