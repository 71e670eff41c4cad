"""A total passes only if a larger loss is ruled out."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import beta

from perf import gate_proof
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.gate.comparing import compare
from pytest_vlmcomp.results.bounds import Pairs, bound_of, images_to_decide
from tests.support.runs import make_run, make_section, scored, with_outcomes


def margins(rows=400, noise=0.0, seed=0):
    """Of a model that is 85% right."""
    first, second = np.random.default_rng(seed).standard_normal((rows, 2)).T
    return 1.036 + first + noise * second


def verdict_on(old, new, limit=1, weights=("old", "new"), **fields):
    both = zip((old, new), weights, strict=True)
    runs = (make_run(scored(each, **fields), model_facts={"weights": name}) for each, name in both)
    (verdict,) = compare(*runs, no_worse_than=limit).verdicts
    return verdict


def test_a_slight_change_is_proved_and_names_its_assumption():
    verdict = verdict_on(margins(), margins(noise=0.005))
    first, *_, last = verdict.message.splitlines()
    assert (verdict.status, verdict.reason, verdict.no_worse_than) == ("passed", "no worse", 1)
    assert re.fullmatch(r"pets/all: no worse than 1 point: change \S+, at worst -0\.\d\d\.", first)
    assert last == verdict.assumption
    assert "missing from these 100, was broken" in last
    assert verdict_on(margins(), margins(noise=0.005), limit=5).assumption is None


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (margins(noise=0.3), "undecided"),
        (margins() - 0.5, "regressed"),
        (0 * margins(), "regressed"),
    ],
)
def test_what_is_not_ruled_out_fails(new, reason):
    verdict = verdict_on(margins(), new)
    assert (verdict.status, verdict.reason) == ("failed", reason)
    assert verdict.change.worst < -1


def test_undecided_gives_a_limit_that_passes_and_the_images_that_would_decide():
    old, new = margins(), margins(noise=0.3)
    message = verdict_on(old, new).message
    limit = float(re.search(r"add --vlm-no-worse-than ([\d.]+),", message)[1])
    assert verdict_on(old, new, limit).status == "passed"
    assert verdict_on(old, new, limit - 0.11).status == "failed"
    assert re.search(r"About [\d,]+ images would decide four times in five", message)


@pytest.mark.parametrize("noise", [0.15, 0.8])
def test_the_images_that_would_decide_do_four_times_in_five(noise):
    old, new, photos = margins(240), margins(240, noise), np.arange(240) // 4
    needed = images_to_decide(gate_proof.pairs_of(old, new, photos), 2)
    larger = gate_proof.draws(old, new, photos, needed, runs=20)
    assert sum(gate_proof.is_undecided(pairs, 2) for pairs in larger) <= 4


@pytest.mark.parametrize("rows", [1, 5, 44])
def test_on_a_few_images_identical_scores_pass_only_the_same_weights(rows):
    old = np.abs(margins(rows))
    assert verdict_on(old, old).reason == "undecided"
    verdict = verdict_on(old, old * (1 + 1e-6), weights=("same", "same"))
    assert (verdict.status, verdict.reason, verdict.change.worst) == ("passed", "identical", 0)
    assert verdict.assumption


@pytest.mark.parametrize("per_image", [1, 5])
def test_two_fixed_rows_fare_no_worse_than_no_change(per_image):
    old = margins(65)
    new = old.copy()
    new[np.flatnonzero(old < 0)[:2]] *= -1
    assert verdict_on(old, old, per_image=per_image).reason == "identical"
    assert verdict_on(old, new, per_image=per_image).reason == "no worse"


@pytest.mark.parametrize("seed", range(120))
def test_raising_margins_never_turns_a_pass_into_a_failure(seed):
    rng = np.random.default_rng(seed)
    photos = np.sort(rng.integers(rng.choice([8, 15, 30, 200]), size=rng.choice([30, 65, 400])))
    photos = np.unique(photos, return_inverse=True)[1]
    old = margins(len(photos), seed=seed) + rng.choice([0, 2])
    new = margins(len(photos), rng.choice([0, 0.01, 0.05, 0.3]), seed) + (
        old - margins(len(old), 0, seed)
    )
    if seed % 5 == 0:
        old, new = np.sign(old), np.sign(new)
    chosen = rng.random(len(new)) < rng.choice([0.02, 0.3, 1])
    before = bound_of(gate_proof.pairs_of(old, new, photos)).loss
    for raised in (np.abs(new), new + 0.05, new + 30, np.maximum(new, 0.5), new + rng.random()):
        pairs = gate_proof.pairs_of(old, np.where(chosen, raised, new), photos)
        assert bound_of(pairs).loss <= max(0, before) + 1e-6


@pytest.mark.parametrize("noise", [0, 0.005, 0.3])
@pytest.mark.parametrize("scale", [1e-6, 0.37, 117.3])
def test_rescaling_either_model_keeps_the_verdict(noise, scale):
    old, new = margins(), margins(noise=noise)
    reason = verdict_on(old, new).reason
    assert verdict_on(old, scale * new).reason == verdict_on(scale * old, new).reason == reason


@pytest.mark.parametrize(("photos", "noise"), [(1, 0.005), (1, 0), (20, 0.4)])
def test_copies_of_a_photo_count_as_one_image(photos, noise):
    def run(margins, weights):
        section = scored(margins.repeat(400 // photos), per_image=1)
        outcomes = tuple(
            replace(row, image_digests=(key,), content=key)
            for number, row in enumerate(section.outcomes)
            for key in [f"{number * photos // 400:04}"]
        )
        return make_run(replace(section, outcomes=outcomes), model_facts={"weights": weights})

    old = 3 + margins(photos)
    (verdict,) = compare(run(old, "old"), run(old - noise * (old > old[0]) - noise, "new")).verdicts
    assert verdict.reason == "undecided"


def test_rows_of_one_image_are_one_piece_of_evidence():
    old, new = margins(100), margins(100, noise=0.5)
    once = verdict_on(old, new, per_image=1).change.worst
    repeated = verdict_on(old.repeat(10), new.repeat(10), per_image=10).change.worst
    assert repeated == pytest.approx(once, rel=0.25)


@pytest.mark.parametrize("broken", [0, 1, 5, 40])
def test_on_flips_the_bound_is_close_to_the_exact_binomial_one(broken):
    rows = np.arange(500)
    bound = bound_of(Pairs(rows >= 0, rows >= broken, np.full(500, 1 / 500), rows))
    assert bound.loss == pytest.approx(100 * beta.ppf(0.96, broken + 1, 500 - broken), rel=0.02)


def test_a_macro_mean_is_bounded_as_one():
    old = np.abs(margins(1000)) + 0.1
    new = np.where(np.arange(1000) < 2, -old, old)
    fields = {"groups": ["rare"] * 4 + ["common"] * 996, "per_image": 1}
    assert verdict_on(old, new, **fields).status == "passed"
    assert verdict_on(old, new, **fields, rules=Rules(macro=True)).change.worst < -25


@pytest.mark.parametrize(
    ("yaml", "prove", "limits"),
    [
        ("", None, {"pets/all": 2, "toys/all": 2}),
        ("no_worse_than: 3", None, {"pets/all": 3, "toys/all": 3}),
        ("no_worse_than: 2", 0, {"pets/all": 0, "toys/all": 0}),
        ("no_worse_than: {pets: 1}", None, {"pets/all": 1, "toys/all": 2}),
        ("no_worse_than: {pets: 2, pets/all: 3%}", None, {"pets/all": 3, "toys/all": 2}),
        ("no_worse_than: {pets/cats: 4}", 1, {"pets/cats": 4, "pets/all": 1, "toys/all": 1}),
    ],
)
def test_which_metrics_must_be_proved(gate, yaml, prove, limits):
    sections = [scored(margins(40), name) for name in ("pets/cats", "pets/dogs", "toys/all")]
    gate.write(yaml or "# The defaults.")
    gate.record(*sections, no_worse_than=prove)
    verdicts = gate.judge(*sections, no_worse_than=prove).verdicts
    assert {v.name: v.no_worse_than for v in verdicts if v.no_worse_than is not None} == limits
    assert all(verdict.change.worst == 0 for verdict in verdicts)


@pytest.mark.parametrize("chosen", [["cats"], ["cats", "dogs"]])
def test_subsets_that_run_without_their_total_are_proved_in_its_place(gate, chosen):
    names = {"pets": ("cats", "dogs", "fish")}
    gate.record(*(make_section("1" * 30, f"pets/{name}") for name in names["pets"]))
    sections = [make_section("0" + "1" * 29, f"pets/{name}") for name in chosen]
    fields = {"subset_names": names, "selection": tuple(f"pets/{name}" for name in chosen)}
    assert "failed: undecided" in gate.reasons(*sections, **fields).values()


def test_a_subset_that_stands_in_keeps_its_stricter_limit(gate):
    fields = {"subset_names": {"pets": ("cats", "dogs")}, "selection": ("pets/cats",)}
    gate.write("no_worse_than: {pets/cats: 1}")
    gate.record(make_section("1" * 30), make_section("1" * 30, "pets/dogs"))
    (verdict,) = gate.judge(make_section("0" + "1" * 29), no_worse_than=50, **fields).verdicts
    assert (verdict.no_worse_than, verdict.reason) == (1, "undecided")


def test_recorded_subsets_are_proved_although_the_run_has_more(gate):
    names = {"pets": ("cats", "dogs")}
    gate.record(make_section("1" * 30), subset_names=names)
    reasons = gate.reasons(make_section("0" + "1" * 29), make_section("1", "pets/dogs"))
    assert reasons == {"pets/cats": "failed: undecided", "baseline": "skipped: no baseline"}


def test_a_limit_on_the_command_line_needs_a_record(gate):
    reasons = gate.reasons(make_section("11", "pets/all"), no_worse_than=1)
    assert reasons["pets/all"] == "failed: incomplete"


def test_a_threshold_holds_beside_a_proof(gate):
    gate.record(scored(margins()))
    gate.write("no_worse_than: 1\nthresholds: {pets/all: 99}")
    assert gate.reasons(scored(margins())) == {"pets/all": "failed: below threshold"}


def test_the_records_margins_come_back_in_the_scorers_units(gate):
    gate.record(scored([0.25, -0.003, 12], "pets/cats"))
    verdicts = gate.verdicts(scored([1, 1, 1], "pets/cats"))
    expected = pytest.approx({"0": 0.25, "1": -0.003, "2": 12}, rel=1e-3)
    assert verdicts["pets/cats"].change.margins_before == {"cats": expected}


def test_a_bad_limit_from_python():
    run = make_run(scored(margins(4)))
    with pytest.raises(UsageError, match="no_worse_than: expected a number from 0 to 100"):
        compare(run, run, no_worse_than=float("nan"))


@pytest.mark.parametrize("images", [25, 500])
@pytest.mark.parametrize("damage", gate_proof.DAMAGES)
def test_a_true_loss_of_the_limit_seldom_passes(damage, images):
    shares = gate_proof.simulate(damage, images, runs=200)
    unnamed = shares["passed"] + (shares["assumed"] if damage != "outright" else 0)
    assert unnamed <= 0.08  # 5%, and two standard errors.


@pytest.mark.parametrize("scorer", ["saturated", "coarse"])
def test_a_shift_seldom_passes_where_few_rows_are_close_calls(scorer):
    shares = gate_proof.simulate("shift", 25, 200, ("85% right", scorer, "1 to 14 rows"))
    assert shares["failed"] >= 0.95


@pytest.mark.real_data
def test_siglips_variants(shared):
    forms, photos = gate_proof.read_variants(shared / "reference" / "siglip_variants.csv")
    old = forms.pop("float32")
    passes = [
        f
        for f in forms
        if verdict_on(old, forms[f], images=list(map(str, photos))).status == "passed"
    ]
    assert passes == ["int8"]
    assert gate_proof.pass_rate(old, forms["int8"], photos, 50, runs=200, limit=2) >= 0.95
    for form in ("int4", "bgr"):
        assert gate_proof.pass_rate(old, forms[form], photos, 25, runs=200, limit=2) <= 0.05
    # Partial credit alone reads int4's loss of 3.2 points as much less.
    assert gate_proof.pass_rate(old, forms["int4"], photos, 178, runs=200, limit=3.2) <= 0.08


def test_answers_read_from_text_prove_other_weights_only_by_their_number():
    def verdict(rows, weights):
        section = with_outcomes(make_section("1" * rows, "pets/all"), details={"replies": ["A"]})
        runs = (make_run(section, model_facts={"weights": name}) for name in ("old", weights))
        return compare(*runs).verdicts[0].reason

    assert [verdict(50, "old"), verdict(50, "new")] == ["identical", "undecided"]
    assert verdict(170, "new") == "no worse"
