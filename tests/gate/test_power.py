"""The gate at the benchmarks' real sizes: a short form of perf/gate_power.py, and real runs."""

import csv

import numpy as np
import pytest

from perf import gate_power
from tests.support.runs import make_section


@pytest.fixture(scope="module")
def sugarcrepe():
    return gate_power.sugarcrepe(np.random.default_rng(0))


def test_the_simulated_flips_are_as_stated():
    images = np.arange(400_000) // 2
    old, new = gate_power.flips(np.random.default_rng(0), images, 0.02, 0.01)
    broken = old & ~new
    assert (broken.mean(), (~old & new).mean()) == pytest.approx((0.02, 0.01), abs=0.001)
    assert np.corrcoef(broken[::2], broken[1::2])[0, 1] == pytest.approx(0.02, abs=0.01)


@pytest.mark.parametrize(("limit", "rate"), [(1, 0.75), (2, 0.92)])
def test_a_model_as_good_with_many_flips_mostly_passes(sugarcrepe, limit, rate):
    """The rates are 80% and 95%, less two standard errors."""
    assert gate_power.pass_rate(sugarcrepe, 0.04, 0.04, limit, runs=200) >= rate


def test_a_loss_of_one_point_on_sugarcrepe_seldom_passes(sugarcrepe):
    assert gate_power.pass_rate(sugarcrepe, 0.045, 0.035, 1, runs=200) <= 0.08


@pytest.mark.real_data
def test_gpt4v_is_worse_with_the_true_caption_first(gate, shared):
    subsets = {}
    with (shared / "reference" / "gpt4v_sugarcrepe.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            subsets.setdefault(row["subset"], []).append(row)

    def sections(column):
        return [
            make_section(
                [row[column] for row in rows],
                f"sugarcrepe/{name}",
                ids=[row["id"] for row in rows],
                images=[row["filename"] for row in rows],
            )
            for name, rows in subsets.items()
        ]

    gate.record(*sections("right_when_true_second"))
    verdicts = gate.verdicts(*sections("right_when_true_first"))

    def found(name):
        verdict = verdicts[f"sugarcrepe/{name}"]
        return verdict.status, len(verdict.change.broken), len(verdict.change.fixed)

    assert found("add_att") == ("failed", 72, 10)
    assert found("replace_att") == ("passed", 31, 25)
    assert verdicts["sugarcrepe/all"].status == "failed"
