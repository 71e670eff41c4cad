"""The rule for stopping early, without pytest."""

from dataclasses import replace

import numpy as np
import pytest

from perf import stop_early
from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.judging import judge
from pytest_vlmcomp.gate.record import record_of
from pytest_vlmcomp.stopping.order import IMAGES_PER_METRIC
from tests.support.runs import make_mode_run, make_section, with_outcomes

STEADY = "1111111110" * 150


def early(old, new, **limits):
    """Each verdict's reason, and the rows that were scored."""
    record, baseline = record_of(make_mode_run(*old)) if old else {}, Baseline(**limits)
    run = stop_early.stopped_early(record, make_mode_run(*new), baseline)
    reasons = {verdict.name: verdict.reason for verdict in judge(run, baseline, record)}
    return reasons, {section.subset: len(section.outcomes) for section in run.sections}


def pets(pattern=STEADY, name="pets/all", **fields):
    return [make_section(pattern, name, **fields)]


@pytest.mark.parametrize(
    ("new", "limits", "reason", "is_early"),
    [
        (STEADY, {"no_worse_than": 2}, "no worse", True),
        (STEADY, {"no_worse_than": 0}, "identical", False),
        ("1111100000" * 150, {}, "regressed", True),
        ("0" * 28 + STEADY[28:], {"no_worse_than": 2}, "undecided", False),
        (STEADY, {"no_worse_than": 5, "thresholds": {"pets/all": 80}}, "no worse", True),
        (STEADY, {"no_worse_than": 5, "thresholds": {"pets/all": 90}}, "identical", False),
        (STEADY, {"no_worse_than": 5, "thresholds": {"pets/all": 90.1}}, "below threshold", False),
        (STEADY, {"thresholds": {"pets/all": 99}}, "below threshold", True),
        (STEADY, {"no_worse_than": 5, "max_drop": 0.1}, "identical", False),
        ("1111100000" * 150, {"max_drop": 5}, "past max_drop", True),
        ("x" * 1500, {}, "incomplete", False),
        (STEADY + "1", {}, "not comparable", True),
        (STEADY[:-1], {}, "incomplete", True),
    ],
    ids=lambda value: str(value)[:40],
)
def test_it_stops_only_once_every_line_is_certain(new, limits, reason, is_early):
    reasons, rows = early(pets(), pets(new), **limits)
    assert reasons == {"pets/all": reason}
    assert (rows["all"] < len(new)) is is_early


def test_a_threshold_alone_stops_early_and_what_is_not_gated_runs_whole():
    assert early([], pets(), thresholds={"pets/all": 70})[1]["all"] < 400
    assert early([], pets()) == ({}, {"all": 1500})


def test_a_threshold_on_a_macro_mean_needs_every_row():
    sections = pets(groups=list("ab" * 750), rules=Rules(macro=True))
    assert early([], sections, thresholds={"pets/all": 50})[1] == {"all": 1500}


def test_a_pass_waits_until_a_small_subset_could_show_a_collapse():
    def both(pattern):
        return pets(STEADY * 3, "pets/dogs") + pets(pattern, "pets/cats")

    reasons, rows = early(both("1" * 100), both("110" * 33 + "1"), no_worse_than=5)
    assert reasons == {"pets/cats": "regressed"}
    assert rows["cats"] >= IMAGES_PER_METRIC > rows["dogs"] / 10


def test_a_pass_waits_for_the_small_groups_of_a_macro_mean():
    def both(small):
        groups = [f"small {row // 10}" for row in range(100)] + ["large"] * 3000
        relations = pets(small + "1" * 3000, "pets/cats", groups=groups, rules=Rules(macro=True))
        return pets(STEADY, "pets/dogs") + relations

    reasons, rows = early(both("1" * 100), both("10" * 50), no_worse_than=9)
    assert (reasons, rows["dogs"] < 500) == ({"pets/cats": "regressed"}, True)


def test_copies_of_one_photo_prove_nothing_early():
    copies = [with_outcomes(pets()[0], image_digests=("same",))]
    run = make_mode_run(*copies, model_facts={"weights": "new"})
    record = record_of(make_mode_run(*copies))
    (verdict,) = judge(stop_early.stopped_early(record, run, Baseline()), Baseline(), record)
    assert verdict.reason == "undecided"


def test_images_are_drawn_in_proportion_to_their_rows_whatever_the_tables_order():
    images = [f"{row // 9}" if row < 4500 else f"own{row}" for row in range(5000)]
    (section,) = pets("1" * 5000, images=images)
    order = stop_early.order_of(make_mode_run(section), seed=0)
    assert np.mean([order.rows[place] == 9 for place in order.draws]) == pytest.approx(
        0.9, abs=0.03
    )
    assert all(max(order.draws[: look.draws]) < look.images for look in order.looks)
    turned = make_mode_run(replace(section, outcomes=section.outcomes[::-1]))
    assert stop_early.order_of(turned, seed=0) == order != stop_early.order_of(turned, seed=1)


@pytest.mark.parametrize("damage", ["shift", "noise", "outright"])
def test_a_true_loss_of_the_limit_seldom_passes_early_or_at_the_end(damage):
    passed_early, passed = stop_early.false_passes(damage, 1000, runs=150)
    assert passed_early <= 0.03
    assert passed <= 0.085  # 5%, and two standard errors.
