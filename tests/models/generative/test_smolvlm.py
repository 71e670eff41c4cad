"""SmolVLM-256M's trained weights against scores made one whole prompt at a time."""

import csv

import pytest
from numpy.testing import assert_allclose

from pytest_vlmcomp.benchmarks.catalogue import load_benchmark
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.choice import Choice
from pytest_vlmcomp.scoring.per_caption import Yes
from pytest_vlmcomp.scoring.scorer import Setup
from tests.support.contrastive_scoring import loaded

pytestmark = pytest.mark.real_data


def test_both_scorers_match_the_reference_on_the_shared_path(shared):
    with (shared / "reference" / "smolvlm.csv").open(newline="") as file:
        references = list(csv.DictReader(file))[::20]
    subsets = load_benchmark("sugarcrepe", DataRequest(shared / "data")).subsets
    rows = {(row.subset, row.id): row for subset in subsets for row in subset.examples}
    examples = [rows[reference.pop("subset"), reference.pop("id")] for reference in references]
    model = loaded("smolvlm", dtype="float32")
    assert model.shares, model.notes

    yes, choice = (scorer(Setup(Templates())).score(model, examples) for scorer in (Yes, Choice))

    found, expected = [], []
    for reference, by_yes, by_choice in zip(references, yes, choice, strict=True):
        log_p = {name: float(value) for name, value in reference.items()}
        false_second = log_p["b_true_first"] - log_p["a_true_first"]
        false_first = log_p["a_true_second"] - log_p["b_true_second"]
        expected += [log_p["yes_true"], log_p["yes_false"], 0, (false_second + false_first) / 2]
        found += [*by_yes.matrix[0], *by_choice.matrix[0]]
    assert len(examples) == 3
    assert_allclose(found, expected, atol=0.002)
