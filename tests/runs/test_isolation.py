import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.picture import Picture, PictureError
from pytest_vlmcomp.runs.isolation import Isolator
from pytest_vlmcomp.scoring.scorer import Score

EXAMPLES = [
    Example("b", "s", str(n), (Picture(str(n // 4), str(n // 4)),), ("t", "f")) for n in range(64)
]


def score_all(isolator, attempt):
    return {p: r for batch in isolator.score(EXAMPLES, attempt) for p, r in batch.items()}


def by_id(examples):
    return [Score(((float(example.id), 0.0),)) for example in examples]


def test_out_of_memory_halves_the_batch_for_good_and_keeps_images_whole():
    sizes = []

    def attempt(examples):
        sizes.append(len(examples))
        if len(examples) > 20:
            raise MemoryError
        return by_id(examples)

    isolator = Isolator(64)
    assert score_all(isolator, attempt) == dict(enumerate(by_id(EXAMPLES)))
    assert sizes == [64, 32, 16, 16, 16, 16]
    assert isolator.batch_size == 16


def test_a_row_too_large_for_memory_fails_alone():
    def attempt(examples):
        if EXAMPLES[9] in examples:
            raise MemoryError("no room")
        return by_id(examples)

    results = score_all(Isolator(64), attempt)
    assert {p: r for p, r in results.items() if isinstance(r, str)} == {9: "MemoryError: no room"}
    assert len(results) == 64


def test_a_broken_demonstration_stops_the_run():
    def attempt(examples):
        raise PictureError(Picture("demo", "demo.png"), "truncated")

    with pytest.raises(UsageError, match=r"demonstration.*demo\.png"):
        score_all(Isolator(64), attempt)
