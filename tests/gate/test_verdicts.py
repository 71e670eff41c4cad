"""Thresholds, margins and the paired test, on whole metrics."""

import random
from dataclasses import replace

import pytest

from pytest_vlmcomp.examples.example import Rules
from tests.support.runs import make_section


def flipped(broken=0, fixed=0, rows=200, name="pets/all", **fields):
    """The record has the first three quarters right."""
    right = rows * 3 // 4
    pattern = "0" * broken + "1" * (right - broken + fixed) + "0" * (rows - right - fixed)
    return make_section(pattern, name, **fields)


@pytest.mark.parametrize(
    ("threshold", "reason"), [(69.9, "passed"), (70, "passed"), (70.001, "failed: below threshold")]
)
def test_a_threshold_is_the_lowest_accepted_accuracy(gate, threshold, reason):
    gate.write(f"thresholds: {{pets/cats: {threshold}}}")
    assert gate.reasons(make_section("1111111000"), strict=True) == {"pets/cats": reason}


def test_a_figure_just_past_its_bound_does_not_look_equal_to_it(gate):
    gate.write("thresholds: {pets/cats: 66.67}")
    message = gate.verdicts(make_section("110"))["pets/cats"].message
    assert message == "pets/cats: 66.667% is below the threshold of 66.67%."


def test_a_threshold_holds_beside_a_record(gate):
    gate.record(flipped())
    gate.write("thresholds: {pets/all: 80}")
    assert gate.reasons(flipped()) == {"pets/all": "failed: below threshold"}


@pytest.mark.parametrize(
    ("yaml", "broken", "fixed", "reason"),
    [
        ("", 0, 0, "passed"),
        ("", 30, 30, "passed"),
        ("", 1, 0, "passed"),
        ("", 4, 0, "inconclusive"),
        ("", 5, 0, "failed: regressed"),
        ("", 30, 20, "inconclusive"),
        ("tolerance: 5", 10, 0, "passed"),
        ("tolerance: 5", 11, 0, "failed: regressed"),
        ("max_drop: 5", 30, 20, "inconclusive"),
        ("max_drop: 5", 31, 20, "failed: past max_drop"),
        ("max_drop: 0", 1, 0, "failed: past max_drop"),
        ("max_drop: 0", 0, 0, "passed"),
        ("max_drop: 1\ntolerance: 50", 3, 0, "failed: past max_drop"),
    ],
)
def test_a_drop_from_the_record(gate, yaml, broken, fixed, reason):
    gate.record(flipped())
    gate.write(yaml or "# The defaults.")
    assert gate.reasons(flipped(broken, fixed), strict=True) == {"pets/all": reason}


def test_what_a_verdict_says(gate):
    gate.record(flipped())
    assert gate.verdicts(flipped(12, 2))["pets/all"].message.splitlines() == [
        "pets/all: significantly worse: change -5.00, at worst -8.74.",
        "75.00% -> 70.00% on 200 rows: 12 broken, 2 fixed. Broken: all/0, all/1 and 10 more.",
    ]


def test_an_inconclusive_drop_says_what_could_be_detected(gate):
    gate.record(flipped())
    judgement = gate.judge(flipped(4))
    assert not judgement.failed
    assert judgement.verdicts[0].message.endswith("could detect is 2.50 points.")


def test_a_loss_on_one_image_is_inconclusive_and_says_why(gate):
    images = [f"{row // 20}.jpg" for row in range(200)]
    gate.record(flipped(images=images))
    verdict = gate.verdicts(flipped(20, images=images))["pets/all"]
    assert (verdict.status, verdict.change.p_value) == ("inconclusive", pytest.approx(0.5))
    assert "not spread over enough images" in verdict.message


def test_a_thin_loss_across_every_subset_fails_the_total(gate):
    names = [f"pets/{number}" for number in range(7)]
    gate.record(*(flipped(name=name) for name in names))
    reasons = gate.reasons(*(flipped(3, 1, name=name) for name in names))
    assert reasons == dict.fromkeys(names, "inconclusive") | {"pets/all": "failed: regressed"}


def test_a_macro_mean_is_tested_as_a_macro_mean(gate):
    def relations(pattern):
        groups = ["rare"] * 10 + ["common"] * 990
        return make_section(pattern, "aro/vg", groups=groups, rules=Rules(macro=True))

    gate.record(relations("1" * 900 + "0" * 100))
    verdicts = gate.verdicts(relations("0" * 10 + "1" * 910 + "0" * 80))
    assert (verdicts["aro/vg"].reason, verdicts["aro/all"].reason) == ("regressed", "passed")
    change = verdicts["aro/vg"].change
    assert change.old - change.new == pytest.approx(50 - 50 * 20 / 990)


def test_each_of_the_paired_scores_has_its_own_record(gate):
    gate.record(make_section("t" * 20 + "i" * 20, "winoground/all", paired=True))
    assert gate.reasons(make_section("t" * 20 + "0" * 20, "winoground/all", paired=True)) == {
        "winoground/text": "passed",
        "winoground/image": "failed: regressed",
        "winoground/group": "passed: guards nothing",
    }


@pytest.mark.parametrize(("fixed", "suggested"), [(2, False), (20, True)])
def test_only_a_clear_gain_suggests_an_update(gate, fixed, suggested):
    gate.record(flipped())
    notes = " ".join(gate.judge(flipped(0, fixed)).notes)
    assert ("Keep the gain with --vlm-update-baseline" in notes) is suggested


@pytest.mark.parametrize(("max_drop", "detectable"), [(0, 10), (10, 20), (15, 20)])
def test_the_detectable_drop_is_one_that_fails(gate, max_drop, detectable):
    gate.record(make_section("1" * 10, "pets/all"))
    gate.write(f"max_drop: {max_drop}")
    (verdict,) = gate.judge(make_section("1" * 10, "pets/all")).verdicts
    assert verdict.change.detectable == pytest.approx(detectable)
    (verdict,) = gate.judge(
        make_section(("0" * (detectable // 10)).ljust(10, "1"), "pets/all")
    ).verdicts
    assert verdict.status == "failed"


def test_another_model_is_compared_and_its_differences_shown(gate):
    gate.record(flipped(), model_facts={"dtype": "float32", "weights": "a" * 64, "torch": "2"})
    facts = {"dtype": "bfloat16", "weights": "b" * 64, "torch": "2", "quantize": "int8"}
    judgement = gate.judge(flipped(), model="tuned", baseline="tiny", model_facts=facts)
    assert [verdict.status for verdict in judgement.verdicts] == ["passed"]
    assert judgement.notes == (
        "Changed since the record: model tiny -> tuned; dtype float32 -> bfloat16; "
        "weights aaaaaaaaaaaa -> bbbbbbbbbbbb; quantize none -> int8.",
    )


@pytest.mark.parametrize("seed", range(30))
def test_verdicts_are_coherent_whatever_the_order_of_the_rows(gate, seed):
    rng = random.Random(seed)
    rows = rng.randint(1, 150)
    fields = {
        "name": "pets/all",
        "images": [str(rng.randrange(rows)) for _ in range(rows)],
        "groups": rng.choices("abc", (20, 3, 1), k=rows),
        "rules": Rules(macro=seed % 2 == 0),
    }
    old = rng.choices("1110", k=rows)
    new = [rng.choice("100") if rng.random() < 0.3 else mark for mark in old]
    gate.record(make_section(old, **fields))
    section = make_section(new, **fields)
    verdict = gate.verdicts(section)["pets/all"]
    change, pairs = verdict.change, list(zip(old, new, strict=True))
    drop = change.old - change.new

    assert change.old == verdict.recorded
    assert len(change.broken) == pairs.count(("1", "0"))
    assert len(change.fixed) == pairs.count(("0", "1"))
    assert change.interval[0] <= -drop <= change.interval[1]
    assert (verdict.status == "failed") == (drop > 0.5 and change.p_value <= 0.05)
    assert verdict.status != "failed" or change.detectable <= drop
    shuffled = replace(section, outcomes=tuple(rng.sample(section.outcomes, rows)))
    assert gate.verdicts(shuffled)["pets/all"].message == verdict.message
