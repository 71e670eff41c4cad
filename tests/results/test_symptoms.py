import csv
from dataclasses import replace

import pytest

from pytest_vlmcomp.results.metrics import symptoms_of
from tests.support.runs import CHOICE, make_mode_run, make_outcome, make_section


def symptoms(section):
    return " ".join(symptoms_of(make_mode_run(section)))


def answering(orders):
    section = make_section("1" * len(orders), method=CHOICE)
    outcomes = tuple(
        make_outcome(row.example, details={"true_first": first, "true_second": second})
        for row, (first, second) in zip(section.outcomes, orders, strict=True)
    )
    return replace(section, outcomes=outcomes)


@pytest.mark.parametrize("paired", [False, True])
def test_a_tie_in_every_row_has_a_cause(paired):
    assert "tokenizer" in symptoms(make_section("===x", paired=paired))
    assert not symptoms(make_section("===0", paired=paired))


def test_one_letter():
    assert "answers A" in symptoms(answering([(True, False)] * 9 + [(True, True)]))
    assert "answers B" in symptoms(answering([(False, True)] * 10))
    assert not symptoms(answering([(True, True)] * 6 + [(True, False)] * 4))


@pytest.mark.real_data
def test_smolvlm_is_told_to_try_yes(shared):
    with (shared / "reference" / "smolvlm.csv").open() as file:
        orders = [
            (
                float(row["a_true_first"]) > float(row["b_true_first"]),
                float(row["b_true_second"]) > float(row["a_true_second"]),
            )
            for row in csv.DictReader(file)
        ]
    assert "--vlm-scorer yes" in symptoms(answering(orders))
