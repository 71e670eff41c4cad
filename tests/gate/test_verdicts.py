"""The rule, on whole metrics: totals, subsets, max_drop and thresholds."""

import random
from dataclasses import replace

import pytest

from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.gate.comparing import compare
from pytest_vlmcomp.gate.pairing import changes_between
from tests.support.runs import make_run, make_section

OTHER_WEIGHTS = {"weights": "other"}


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
    assert gate.reasons(make_section("1111111000")) == {"pets/cats": reason}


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
        ("", 0, 0, "passed: identical"),
        ("", 0, 2, "passed: no worse"),
        ("", 2, 30, "passed: better"),
        ("", 30, 30, "failed: undecided"),
        ("", 4, 0, "failed: undecided"),
        ("", 5, 0, "failed: regressed"),
        ("no_worse_than: 8", 5, 0, "passed: no worse"),
        ("max_drop: 5", 30, 20, "passed"),
        ("max_drop: 5", 31, 20, "failed: past max_drop"),
        ("max_drop: 5", 8, 0, "failed: regressed"),
        ("max_drop: 0", 1, 0, "failed: past max_drop"),
        ("max_drop: 0", 0, 0, "passed"),
        ("max_drop: 1\nno_worse_than: 50", 3, 0, "failed: past max_drop"),
        ("max_drop: 50\nno_worse_than: 1", 3, 0, "failed: undecided"),
    ],
)
def test_a_total_against_its_record(gate, yaml, broken, fixed, reason):
    gate.record(flipped())
    gate.write(yaml or "# The defaults.")
    assert gate.reasons(flipped(broken, fixed)) == {"pets/all": reason}


@pytest.mark.parametrize(("images", "limit"), [(999, 2), (1000, 1)])
def test_the_default_limit_follows_the_number_of_images(gate, images, limit):
    gate.record(flipped(rows=images))
    assert gate.verdicts(flipped(rows=images))["pets/all"].no_worse_than == limit


def test_ten_rows_that_all_break_fail(gate):
    fields = {"subset_names": {"pets": ("cats", "dogs")}, "selection": ("pets/cats",)}
    gate.record(make_section("1" * 9 + "0", limit=10), **fields)
    reasons = gate.reasons(make_section("0" * 10, limit=10), **fields)
    assert reasons == {"pets/cats": "failed: regressed"}


def test_a_small_subset_that_collapses_fails_behind_a_proved_total(gate):
    others = [make_section("1" * 300, f"pets/{number}") for number in range(6)]
    gate.record(make_section("1" * 20 + "0"), *others)
    reasons = gate.reasons(make_section("0" * 8 + "1" * 12 + "0"), *others)
    assert (reasons["pets/cats"], reasons["pets/all"]) == ("failed: regressed", "passed: no worse")


def test_a_subset_fails_only_past_its_totals_limit(gate):
    dogs = make_section("1" * 2000, "pets/dogs")
    gate.record(make_section("1" * 1000), dogs)
    assert gate.reasons(make_section("0" * 10 + "1" * 990), dogs)["pets/cats"] == "passed"
    assert gate.judge(make_section("0" * 11 + "1" * 989), dogs).failed


def test_max_drop_lets_few_rows_pass_and_is_for_subsets_only_by_name(gate):
    dogs = make_section("1" * 20, "pets/dogs")
    gate.record(make_section("1111"), dogs)
    gate.write("max_drop: 5")
    assert not gate.judge(make_section("0111"), dogs, model_facts=OTHER_WEIGHTS).failed
    gate.write("max_drop: {pets: 5, pets/cats: 5}")
    assert gate.reasons(make_section("0111"), dogs)["pets/cats"] == "failed: past max_drop"


def test_what_a_verdict_says(gate):
    gate.record(flipped())
    first, second = gate.verdicts(flipped(12, 2))["pets/all"].message.splitlines()
    assert first.startswith("pets/all: worse by more than 2 points: change -5.00, at worst -8.")
    assert second == (
        "75.00% -> 70.00% on 200 rows: 12 broken, 2 fixed. Broken: all/0, all/1 and 10 more."
    )


def test_a_thin_loss_across_every_subset_fails_the_total(gate):
    names = [f"pets/{number}" for number in range(7)]
    gate.record(*(flipped(name=name) for name in names))
    reasons = gate.reasons(*(flipped(4, 1, name=name) for name in names))
    assert reasons == dict.fromkeys(names, "passed") | {"pets/all": "failed: regressed"}


def test_a_macro_mean_is_tested_as_a_macro_mean(gate):
    def relations(pattern):
        groups = ["rare"] * 10 + ["common"] * 990
        return make_section(pattern, "aro/vg", groups=groups, rules=Rules(macro=True))

    gate.record(relations("1" * 900 + "0" * 100))
    verdicts = gate.verdicts(relations("0" * 10 + "1" * 910 + "0" * 80))
    assert (verdicts["aro/vg"].reason, verdicts["aro/all"].status) == ("regressed", "passed")
    change = verdicts["aro/vg"].change
    assert change.old - change.new == pytest.approx(50 - 50 * 20 / 990)


def test_each_of_the_paired_scores_has_its_own_record(gate):
    gate.record(make_section("t" * 20 + "i" * 20, "winoground/all", paired=True))
    reasons = gate.reasons(make_section("t" * 20 + "0" * 20, "winoground/all", paired=True))
    assert reasons["winoground/text"] == "passed"
    assert reasons["winoground/image"] == "failed: regressed"


def test_another_model_is_compared_and_its_differences_shown(gate):
    gate.record(flipped(), model_facts={"dtype": "float32", "weights": "a" * 64, "torch": "2"})
    facts = {"dtype": "bfloat16", "weights": "b" * 64, "torch": "2", "quantize": "int8"}
    judgement = gate.judge(flipped(), model="tuned", baseline="tiny", model_facts=facts)
    assert [verdict.status for verdict in judgement.verdicts] == ["passed"]
    assert judgement.notes == (
        "Changed from the base: model tiny -> tuned; dtype float32 -> bfloat16; "
        "weights aaaaaaaaaaaa -> bbbbbbbbbbbb; quantize none -> int8.",
    )


@pytest.mark.parametrize("seed", range(30))
def test_one_pair_of_runs_has_one_change_by_every_way_and_in_any_order(gate, seed):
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
    before, after = make_section(old, **fields), make_section(new, **fields)
    gate.record(before)
    verdict = gate.verdicts(after)["pets/all"]
    change, pairs = verdict.change, list(zip(old, new, strict=True))

    assert change.old == verdict.recorded
    assert len(change.broken) == pairs.count(("1", "0"))
    assert len(change.fixed) == pairs.count(("0", "1"))
    assert change.worst - 1e-9 <= change.new - change.old <= change.interval[1] + 1e-9
    base, candidate = make_run(before), make_run(after)
    assert changes_between(base.runs[0], candidate.runs[0])["pets/all"] == change
    for limits in {}, {"no_worse_than": 7}, {"max_drop": 3}:
        assert compare(base, candidate, **limits).verdicts[0].change == change
    shuffled = replace(after, outcomes=tuple(rng.sample(after.outcomes, rows)))
    assert gate.verdicts(shuffled)["pets/all"].message == verdict.message


def test_a_processor_borrowed_from_the_base_is_not_a_change(gate):
    gate.record(make_section("10"), model_facts={"weights": "base"})
    facts = {"weights": "tuned", "processor": "base"}
    notes = gate.judge(make_section("10"), model_facts=facts).notes
    assert notes == ("Changed from the base: weights base -> tuned.",)


def test_a_change_to_the_base_weights_processor_is_named(gate):
    gate.record(make_section("10"), model_facts={"weights": "base", "processor": "other"})
    facts = {"weights": "tuned", "processor": "base"}
    (note,) = gate.judge(make_section("10"), model_facts=facts).notes
    assert "processor other -> base" in note
