"""What is unscored, partial, missing or made another way never passes."""

import random
from dataclasses import replace

import pytest

from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.results.run import Mode
from tests.support.runs import CHOICE, COSINE, make_example, make_section, with_outcomes

PETS = {"subset_names": {"pets": ("cats", "dogs")}}
NO_DOGS = {**PETS, "unavailable": {"pets/dogs": "Fetch the dogs."}}


def pets(pattern="1" * 20, **fields):
    return make_section(pattern, "pets/all", **fields)


@pytest.fixture
def both(gate):
    gate.record(make_section("1111"), make_section("1111", "pets/dogs"))
    return gate


@pytest.mark.parametrize(("strict", "status"), [(False, "skipped"), (True, "failed")])
class TestWhatStrictFails:
    def test_no_baseline(self, gate, strict, status):
        assert gate.reasons(pets(), strict=strict) == {"baseline": f"{status}: no baseline"}

    def test_margins_without_a_record(self, gate, strict, status):
        gate.write("max_drop: 1")
        assert gate.reasons(pets(), strict=strict) == {"baseline": f"{status}: nothing gated"}

    def test_a_metric_that_is_new(self, gate, strict, status):
        gate.record(pets())
        reasons = gate.reasons(pets(), make_section("1", "toys/all"), strict=strict)
        assert reasons == {"pets/all": "passed", "toys/all": f"{status}: not recorded"}

    @pytest.mark.parametrize(
        "section", [pets("1" * 19 + "."), pets("." * 20), pets("1" * 10, limit=10)]
    )
    def test_a_partial_metric(self, gate, strict, status, section):
        gate.record(pets())
        assert gate.reasons(section, strict=strict) == {"pets/all": f"{status}: partial"}

    def test_fewer_rows_than_the_thresholds_hold_for(self, gate, strict, status):
        gate.write("thresholds: {pets/all: 50}\nrows: {pets/all: 100}")
        assert gate.reasons(pets(limit=20), strict=strict) == {"pets/all": f"{status}: partial"}


def test_strict_fails_a_partial_metric_that_has_no_threshold(gate):
    gate.write("thresholds: {pets/all: 50}")
    sections = pets(), make_section("..", "toys/all")
    assert gate.reasons(*sections) == {"pets/all": "passed"}
    assert gate.reasons(*sections, strict=True)["toys/all"] == "failed: partial"


def test_margins_that_have_no_record_to_work_on_warn(gate):
    gate.write("thresholds: {pets/all: 50}\nmax_drop: 1")
    assert "Only thresholds apply" in gate.judge(pets()).warnings[0]


def test_an_unscored_example_fails_its_metrics_even_without_a_baseline(gate):
    verdicts = gate.verdicts(make_section("11"), make_section("1x", "pets/dogs"))
    failed = [name for name, verdict in verdicts.items() if verdict.status == "failed"]
    assert failed == ["pets/dogs", "pets/all"]
    assert "dogs/1: Cannot read image" in verdicts["pets/all"].message


def test_an_unscored_example_fails_although_it_was_wrong_before(gate):
    gate.record(pets("1110"))
    assert gate.reasons(pets("111x")) == {"pets/all": "failed: unscored"}


def test_a_partial_metric_fails_on_the_rows_at_hand(gate):
    gate.record(pets())
    assert gate.reasons(pets("0" * 5 + "." * 15)) == {"pets/all": "failed: regressed"}
    assert gate.reasons(pets("0" * 5, limit=5)) == {"pets/all": "failed: regressed"}


@pytest.mark.parametrize("section", [pets("00" + "." * 18), pets("00", limit=2)])
@pytest.mark.parametrize(
    ("yaml", "reason"),
    [
        ("thresholds: {pets/all: 90}", "skipped: partial"),
        ("thresholds: {pets/all: 91}", "failed: below threshold"),
        ("max_drop: 10", "skipped: partial"),
        ("max_drop: 9", "failed: past max_drop"),
    ],
)
def test_a_partial_metric_fails_a_bound_that_is_out_of_reach(gate, section, yaml, reason):
    gate.record(pets())
    gate.write(yaml)
    assert gate.reasons(section) == {"pets/all": reason}


@pytest.mark.parametrize("seed", range(30))
def test_out_of_reach_means_below_with_every_missing_row_right(gate, seed):
    rng = random.Random(seed)
    rows = rng.randint(2, 40)
    groups, rules = rng.choices("abcd", (9, 3, 1, 1), k=rows), Rules(macro=seed % 3 > 0)
    tried = "0" + "".join(rng.choices("10", k=rng.randrange(rows - 1)))
    gate.record(pets(tried.ljust(rows, "1"), groups=groups, rules=rules))
    if seed % 2:
        partial = pets(tried.ljust(rows, "."), groups=groups, rules=rules)
    else:
        partial = pets(tried, groups=groups, rules=rules, limit=len(tried))
    best = gate.verdicts(partial)["pets/all"].recorded

    gate.write(f"thresholds: {{pets/all: {best}%}}")
    assert gate.reasons(partial) == {"pets/all": "skipped: partial"}
    gate.write(f"thresholds: {{pets/all: {best + 0.001}%}}")
    assert gate.reasons(partial) == {"pets/all": "failed: below threshold"}


def test_the_records_own_limit_is_whole(gate):
    gate.record(pets(limit=20))
    assert gate.reasons(pets(limit=20), strict=True) == {"pets/all": "passed"}


def changed(section, **fields):
    first, *rest = section.outcomes
    return replace(section, outcomes=(replace(first, **fields), *rest))


@pytest.mark.parametrize(
    ("section", "what", "detail"),
    [
        (pets(method=CHOICE), "scorer", "cosine in the record and choice in this run"),
        (pets(method=replace(COSINE, protocol="paper")), "protocol", "standard in the record"),
        (pets(method=replace(COSINE, prompts="new")), "prompts", "The prompts"),
        (pets(method=replace(COSINE, demonstrations="d"), seed=1), "demonstrations", "seed is 0"),
        (pets(rules=Rules(ties_win=True)), "rules", "The rules"),
        (pets("1" * 21), "data", "1 row not in the record (20)"),
        (pets("1" * 19), "data", "1 row in the record and not in the data (19)"),
        (pets("1" * 19, limit=50), "data", "1 row in the record and not in the data (19)"),
        (changed(pets(), content="f" * 64), "data", "1 row with other captions or images (0)"),
        (changed(pets("1" + "." * 19), content="f" * 64), "data", "other captions or images"),
        (changed(pets("1", limit=1), content="f" * 64), "data", "other captions or images"),
        (changed(pets(), content=pets().outcomes[0].content[:9]), "data", "caption or an image"),
        (
            changed(pets(), example=make_example(0, "pets", "all", counted=False)),
            "data",
            "counted in only one",
        ),
    ],
)
def test_a_record_made_another_way_fails_and_names_what_differs(gate, section, what, detail):
    gate.record(pets())
    verdict = gate.verdicts(section)["pets/all"]
    assert (verdict.status, verdict.reason, verdict.change) == ("failed", f"other {what}", None)
    assert detail in verdict.message


def test_a_larger_limit_than_the_records_is_other_data(gate):
    gate.record(pets("1" * 10, limit=10))
    verdict = gate.verdicts(pets())["pets/all"]
    assert verdict.status == "failed"
    assert "The limit is 10 in the record and none in this run" in verdict.message


def test_scores_and_the_cache_are_no_difference(gate):
    gate.record(pets())
    section = with_outcomes(pets(), scores=((7.0, 6.0),), cached=True)
    assert gate.reasons(section) == {"pets/all": "passed"}


def test_a_new_subset_changes_the_total(both):
    sections = [make_section("1111", f"pets/{name}") for name in ("cats", "dogs", "mice")]
    assert both.reasons(*sections)["pets/all"] == "failed: other data"


@pytest.mark.parametrize(
    ("binding", "reason"),
    [
        ("protocol: standard\nscorer: cosine\nrows: {pets/all: 20}", "passed"),
        ("protocol: paper", "failed: other protocol"),
        ("scorer: {pets: choice}", "failed: other scorer"),
        ("rows: {pets/all: 21}", "failed: other data"),
        ("rows: {pets/all: 19}", "failed: other data"),
    ],
)
def test_thresholds_hold_only_for_what_they_name(gate, binding, reason):
    gate.write(f"thresholds: {{pets/all: 50}}\n{binding}")
    assert gate.reasons(pets()) == {"pets/all": reason}


def test_a_threshold_on_rows_that_do_not_count_fails(gate):
    gate.write("thresholds: {pets/all: 50}")
    section = pets("1", examples=[make_example(0, "pets", "all", counted=False)])
    assert gate.reasons(section) == {"pets/all": "failed: no rows"}


@pytest.mark.parametrize("selection", [(), ("pets",), ("pets/all",), ("pets/cats", "pets/dogs")])
@pytest.mark.parametrize(("fields", "reason"), [(PETS, "missing"), (NO_DOGS, "no data")])
def test_a_selected_subset_that_is_gone_fails(both, selection, fields, reason):
    assert both.reasons(make_section("1111"), selection=selection, **fields) == {
        "pets/cats": "passed",
        "pets/dogs": f"failed: {reason}",
        "pets/all": f"failed: {reason}",
    }


def test_a_benchmark_that_is_gone_fails(both):
    both.write("thresholds: {aro/vg_relation: 50}")
    reasons = both.reasons(make_section("1", "toys/all"))
    assert {reasons[name] for name in ("pets/all", "aro/vg_relation")} == {"failed: missing"}


def test_a_benchmark_that_takes_its_mode_with_it_is_missing(gate):
    toys, drawn = make_section("1", "toys/all"), Mode(5, "drawn")
    gate.record(pets(), mode=Mode(5, "real"))
    gate.record(toys, mode=drawn)
    assert gate.reasons(toys, mode=drawn) == {"pets/all": "failed: missing", "toys/all": "passed"}
    assert not gate.judge(toys, mode=drawn, left_out=("pets",)).failed
    assert not gate.judge(toys, pets(), mode=drawn).failed
    assert not gate.judge(toys, mode=Mode(1, "drawn")).failed


def test_what_is_left_out_is_listed_and_not_gated(both):
    both.write("thresholds: {aro/vg_relation: 50}")
    judgement = both.judge(make_section("1111"), selection=("pets/cats",), strict=True, **PETS)
    assert [(v.name, v.status) for v in judgement.verdicts] == [("pets/cats", "passed")]
    assert "not gated: pets/dogs, pets/all, aro/vg_relation." in judgement.notes[0]


def test_leaving_out_all_that_is_gated_is_no_pass(both):
    reasons = both.reasons(make_section("1", "toys/all"), left_out=("pets",))
    assert reasons == {"toys/all": "skipped: not recorded"}


@pytest.mark.parametrize(
    ("fields", "fails"),
    [
        ({}, False),
        ({"strict": True}, True),
        ({"selection": ("pets",)}, True),
        ({"selection": ("pets/all",)}, True),
    ],
)
def test_data_that_cannot_be_had_fails_when_asked_for(gate, fields, fails):
    gate.write("thresholds: {pets/cats: 50}")
    verdicts = gate.verdicts(make_section("1"), **NO_DOGS, **fields)
    assert ("pets/dogs" in verdicts and verdicts["pets/dogs"].status == "failed") is fails
    assert not fails or "Fetch the dogs." in verdicts["pets/dogs"].message


def test_a_shard_is_not_gated(both):
    judgement = both.judge(make_section("00.."), shard=(1, 2), strict=True)
    assert judgement.verdicts == ()
