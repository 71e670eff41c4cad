"""`no_worse_than`: a total passes only if a larger loss is ruled out."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import beta

from perf import gate_proof
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.gate.comparing import compare
from pytest_vlmcomp.gate.proof import Pairs, bound_of
from pytest_vlmcomp.results.merge import merge_runs
from pytest_vlmcomp.results.store import read_run, write_run
from tests.support.runs import make_run, make_section, shard_of


def scored(margins, name="pets/all", per_image=4, **fields):
    defaults = {"images": [f"{name}{row // per_image}.jpg" for row in range(len(margins))]}
    section = make_section("1" * len(margins), name, **defaults | fields)
    rows = zip(section.outcomes, margins, strict=True)
    return replace(section, outcomes=tuple(replace(o, scores=((float(m), 0.0),)) for o, m in rows))


def margins(rows=400, noise=0.0, seed=0):
    """Of a model that is 85% right."""
    first, second = np.random.default_rng(seed).standard_normal((rows, 2)).T
    return 1.036 + first + noise * second


def verdict_on(old, new, limit=1, **fields):
    runs = (make_run(scored(each, **fields)) for each in (old, new))
    (verdict,) = compare(*runs, no_worse_than=limit).verdicts
    return verdict


def test_a_slight_change_is_proved_and_names_its_assumption():
    verdict = verdict_on(margins(), margins(noise=0.005))
    first, *_, last = verdict.message.splitlines()
    assert (verdict.status, verdict.reason, verdict.no_worse_than) == ("passed", "no worse", 1)
    assert re.fullmatch(r"pets/all: no worse than 1 point: change \S+, at worst -0\.\d\d\.", first)
    assert last == verdict.assumption
    assert "unlike these 100 do not fail outright" in last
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


@pytest.mark.parametrize(("broken", "then"), [(0, "no worse"), (3, "regressed")])
def test_the_rows_that_would_decide_do(broken, then):
    def votes(times):
        new = [-1] * broken + [1] * (99 - broken) + [2]
        return verdict_on([1] * 100 * times, new * times, per_image=1)

    first = votes(1).message.partition("\n")[0]
    needed = int(re.search(r"undecided at 1 point: .* About (\d+) rows would decide\.$", first)[1])
    assert votes(needed // 100 + 2).reason == then
    assert votes(max(1, needed // 200)).reason == "undecided"


@pytest.mark.parametrize("rows", [2, 5, 76])
def test_too_few_images_prove_only_identical_scores(rows):
    old = np.abs(margins(rows))
    verdict = verdict_on(old, old + 0.01, limit=20)
    assert verdict.reason == "undecided"
    assert "A proof takes 20 images" in verdict.message
    verdict = verdict_on(old, old)
    assert (verdict.status, verdict.reason, verdict.change.worst) == ("passed", "identical", 0)
    assert "identical scores" in verdict.message
    assert verdict.assumption


@pytest.mark.parametrize("noise", [0, 0.005, 0.3])
@pytest.mark.parametrize("scale", [1e-6, 0.37, 117.3])
def test_rescaling_either_model_changes_nothing(noise, scale):
    old, new = margins(), margins(noise=noise)
    message = verdict_on(old, new).message
    assert verdict_on(old, scale * new).message == verdict_on(scale * old, new).message == message


def test_rows_of_one_image_are_one_piece_of_evidence():
    old, new = margins(100), margins(100, noise=0.1)
    once = verdict_on(old, new, per_image=1).change.worst
    repeated = verdict_on(old.repeat(10), new.repeat(10), per_image=10).change.worst
    assert repeated == pytest.approx(once, rel=0.25)


@pytest.mark.parametrize("broken", [0, 1, 5, 40])
def test_on_flips_the_bound_is_close_to_the_exact_binomial_one(broken):
    rows = np.arange(500)
    bound = bound_of(Pairs(rows >= 0, rows >= broken, np.full(500, 1 / 500), rows))
    assert bound.loss == pytest.approx(100 * beta.ppf(0.95, broken + 1, 500 - broken), rel=0.01)


def test_a_macro_mean_is_bounded_as_one():
    old = np.abs(margins(1000)) + 0.1
    new = np.where(np.arange(1000) < 2, -old, old)
    fields = {"groups": ["rare"] * 4 + ["common"] * 996, "per_image": 1}
    assert verdict_on(old, new, **fields).status == "passed"
    assert verdict_on(old, new, **fields, rules=Rules(macro=True)).change.worst < -25


@pytest.mark.parametrize(
    ("yaml", "prove", "limits"),
    [
        ("", None, {}),
        ("no_worse_than: 2", None, {"pets/all": 2, "toys/all": 2}),
        ("no_worse_than: 2", 0, {"pets/all": 0, "toys/all": 0}),
        ("no_worse_than: {pets: 2}", None, {"pets/all": 2}),
        ("no_worse_than: {pets: 2, pets/all: 3%}", None, {"pets/all": 3}),
        ("no_worse_than: {pets/cats: 4}", 1, {"pets/cats": 4, "pets/all": 1, "toys/all": 1}),
    ],
)
def test_which_metrics_must_be_proved(gate, yaml, prove, limits):
    sections = [scored(margins(40), name) for name in ("pets/cats", "pets/dogs", "toys/all")]
    gate.write(yaml or "# The defaults.")
    gate.record(*sections, prove=prove)
    verdicts = gate.judge(*sections, prove=prove).verdicts
    assert {v.name: v.no_worse_than for v in verdicts if v.no_worse_than is not None} == limits
    assert all(verdict.change.worst == 0 for verdict in verdicts)


def test_a_subset_keeps_the_paired_test_beside_a_proved_total(gate):
    dogs = make_section("1" * 400, "pets/dogs")
    gate.record(make_section("1" * 20), dogs)
    assert gate.reasons(make_section("0" * 10 + "1" * 10), dogs, prove=5) == {
        "pets/cats": "failed: regressed",
        "pets/dogs": "passed",
        "pets/all": "passed: no worse",
    }


@pytest.mark.parametrize("chosen", [["cats"], ["cats", "dogs"]])
def test_subsets_that_run_without_their_total_are_proved_in_its_place(gate, chosen):
    names = {"pets": ("cats", "dogs", "fish")}
    gate.record(*(make_section("1" * 30, f"pets/{name}") for name in names["pets"]))
    sections = [make_section("0" + "1" * 29, f"pets/{name}") for name in chosen]
    fields = {"subset_names": names, "selection": tuple(f"pets/{name}" for name in chosen)}
    assert not gate.judge(*sections, **fields).failed
    assert "failed: undecided" in gate.reasons(*sections, prove=1, **fields).values()


def test_a_subset_that_stands_in_keeps_its_stricter_limit(gate):
    fields = {"subset_names": {"pets": ("cats", "dogs")}, "selection": ("pets/cats",)}
    gate.write("no_worse_than: {pets/cats: 1}")
    gate.record(make_section("1" * 30), make_section("1" * 30, "pets/dogs"))
    (verdict,) = gate.judge(make_section("0" + "1" * 29), prove=50, **fields).verdicts
    assert (verdict.no_worse_than, verdict.reason) == (1, "undecided")


def test_a_proof_is_never_skipped(gate):
    assert (
        gate.reasons(make_section("11", "pets/all"), prove=1)["pets/all"] == "failed: not recorded"
    )
    gate.record(make_section("11", "pets/all"))
    assert gate.reasons(make_section("1.", "pets/all"), prove=1) == {"pets/all": "failed: partial"}


def test_a_threshold_holds_beside_a_proof(gate):
    gate.record(scored(margins()))
    gate.write("no_worse_than: 1\nthresholds: {pets/all: 99}")
    assert gate.reasons(scored(margins())) == {"pets/all": "failed: below threshold"}


@pytest.mark.parametrize("old", ["base", "candidate", "shards"])
def test_a_run_of_format_1_is_judged_on_flips(tmp_path, old):
    base, candidate = make_run(scored(margins())), make_run(scored(margins(noise=0.005)))
    assert compare(base, candidate, no_worse_than=1)

    def as_format_1(run):
        write_run(run, tmp_path)
        summary = json.loads((tmp_path / "summary.json").read_text())
        (tmp_path / "summary.json").write_text(json.dumps(summary | {"format": 1}))
        return read_run(tmp_path)

    if old == "base":
        base = as_format_1(base)
    elif old == "candidate":
        candidate = as_format_1(candidate)
    else:
        candidate = merge_runs([as_format_1(shard_of(candidate, part, 2)) for part in (1, 2)])
    comparison = compare(base, candidate, no_worse_than=1)
    assert not comparison.passed
    assert "format 1" in str(comparison)


def test_the_records_margins_come_back_in_the_scorers_units(gate):
    gate.record(scored([0.25, -0.003, 12], "pets/cats"))
    verdicts = gate.verdicts(scored([1, 1, 1], "pets/cats"))
    expected = pytest.approx({"0": 0.25, "1": -0.003, "2": 12}, rel=1e-3)
    assert verdicts["pets/cats"].change.margins_before == {"cats": expected}


def test_recording_says_what_it_can_prove(gate):
    note = gate.record(scored(margins(200))).notes[-1]
    limit = float(re.search(r"with these 200 rows, .* about ([\d.]+) point", note)[1])
    assert limit < 2
    assert not gate.judge(scored(margins(200, noise=0.01)), prove=limit).failed
    assert "A proof takes 20 images" in gate.record(scored(margins(8), "toys/all")).notes[-1]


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
    assert gate_proof.pass_rate(old, forms["int8"], photos, 50, runs=200) >= 0.9
    for form in ("int4", "bgr"):
        assert gate_proof.pass_rate(old, forms[form], photos, 25, runs=200) <= 0.05
    # Partial credit alone reads int4's loss of 3.2 points as much less.
    assert gate_proof.pass_rate(old, forms["int4"], photos, 178, runs=200, limit=3.2) <= 0.05
