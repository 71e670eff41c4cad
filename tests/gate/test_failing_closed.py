"""What is unscored, partial, missing or made another way never passes."""

import random
from dataclasses import replace

import pytest

from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.examples.measure import Measure
from pytest_vlmcomp.gate.judging import GateOptions, gate_run
from pytest_vlmcomp.gate.record import is_complete
from pytest_vlmcomp.results.merge import merge_runs
from pytest_vlmcomp.results.run import Mode
from tests.support.runs import (
    CHOICE,
    COSINE,
    make_example,
    make_run,
    make_section,
    shard_of,
    with_outcomes,
)

PETS = {"subset_names": {"pets": ("cats", "dogs")}}
NO_DOGS = {**PETS, "unavailable": {"pets/dogs": "Fetch the dogs."}}


def pets(pattern="1" * 20, **fields):
    return make_section(pattern, "pets/all", **fields)


@pytest.fixture
def both(gate):
    gate.record(make_section("1" * 8), make_section("1" * 8, "pets/dogs"))
    return gate


@pytest.mark.parametrize(("strict", "status"), [(False, "skipped"), (True, "failed")])
class TestWhatStrictFails:
    def test_no_baseline(self, gate, strict, status):
        assert gate.reasons(pets(), strict=strict) == {"baseline": f"{status}: no baseline"}

    def test_limits_without_a_record(self, gate, strict, status):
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


@pytest.mark.parametrize("has_record", [False, True])
@pytest.mark.parametrize(
    "limit", ["max_drop: 1", "tolerance: {pets: 1}", "max_drop: {pets/all: 1}"]
)
def test_a_limit_that_has_no_record_to_work_on_warns_and_fails_strict(gate, has_record, limit):
    if has_record:
        gate.record(make_section("1", "toys/all"))
    gate.write(f"thresholds: {{pets/all: 50}}\n{limit}")
    lenient = gate.judge(pets(), left_out=("toys",))
    assert not lenient.failed
    assert "Only thresholds apply to pets/all" in lenient.warnings[0]
    reasons = gate.reasons(pets(), left_out=("toys",), strict=True)
    assert reasons["baseline"] == "failed: not recorded"
    gate.record(pets(), left_out=("toys",), strict=True)
    assert not gate.judge(pets(), left_out=("toys",), strict=True).failed


@pytest.mark.parametrize("name", ["toys", "toys/all"])
def test_strict_misses_what_only_a_limit_names(gate, name):
    gate.write(f"thresholds: {{pets/all: 50}}\nmax_drop: {{{name}: 1}}")
    assert gate.reasons(pets(), strict=True)[name] == "failed: missing"
    assert not gate.judge(pets(), strict=True, left_out=("toys",)).failed


@pytest.mark.parametrize(
    ("pattern", "yaml", "guards"),
    [
        ("0" * 20, "max_drop: 0", False),
        ("1111", "thresholds: {pets/all: 0}", False),
        ("1" * 20, "tolerance: 100", False),
        ("1100", "max_drop: 50", False),
        ("1100", "max_drop: 49", True),
        ("1100", "thresholds: {pets/all: 50}", True),
        ("11111", "tolerance: 1", True),
    ],
)
def test_a_metric_that_cannot_fail_is_no_plain_pass(gate, pattern, yaml, guards):
    gate.record(pets(pattern))
    gate.write(yaml)
    judgement = gate.judge(pets(pattern), strict=True)
    assert judgement.verdicts[0].reason == ("passed" if guards else "guards nothing")
    assert ("guards nothing" not in "".join(judgement.warnings)) is guards
    assert gate.judge(pets("0" * len(pattern))).failed is guards


def test_a_metric_that_the_scorer_cannot_measure_says_so(gate):
    gate.write("thresholds: {pairs/text: 50, pairs/group: 50, pairs/all: 50}")
    only_text = (Measure("text", "captions"),)
    section = make_section("11", "pairs/pairs", paired=True, method=CHOICE, measures=only_text)
    verdicts = gate.verdicts(section)
    assert verdicts.pop("pairs/text").status == "passed"
    for name in ("pairs/group", "pairs/all"):
        assert verdicts[name].status == "failed"
        assert "the scorer choice cannot measure it" in verdicts[name].message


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
    sections = [make_section("1" * 8, f"pets/{name}") for name in ("cats", "dogs", "mice")]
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
    assert both.reasons(make_section("1" * 8), selection=selection, **fields) == {
        "pets/cats": "passed",
        "pets/dogs": f"failed: {reason}",
        "pets/all": f"failed: {reason}",
    }


def test_a_benchmark_that_is_gone_fails(both):
    both.write("thresholds: {aro/vg_relation: 50}")
    reasons = both.reasons(make_section("1", "toys/all"))
    assert {reasons[name] for name in ("pets/all", "aro/vg_relation")} == {"failed: missing"}


def test_a_benchmark_that_takes_its_mode_with_it_is_missing(gate):
    toys, drawn = make_section("1" * 8, "toys/all"), Mode(5, "drawn")
    gate.record(pets(), mode=Mode(5, "real"))
    gate.record(toys, mode=drawn)
    assert gate.reasons(toys, mode=drawn) == {"pets/all": "failed: missing", "toys/all": "passed"}
    assert not gate.judge(toys, mode=drawn, left_out=("pets",)).failed
    assert not gate.judge(toys, pets(), mode=drawn).failed
    assert not gate.judge(toys, mode=Mode(1, "drawn")).failed


def test_what_is_left_out_is_listed_and_not_gated(both):
    both.write("thresholds: {aro/vg_relation: 50}")
    judgement = both.judge(make_section("1" * 8), selection=("pets/cats",), strict=True, **PETS)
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
    judgement = both.judge(make_section("0000...."), shard=(1, 2), strict=True)
    assert judgement.verdicts == ()


@pytest.mark.parametrize("seed", range(150))
def test_strict_passes_only_if_all_that_is_gated_and_in_scope_was_whole_and_judged(gate, seed):
    rng = random.Random(seed)
    names = {"pets": ("cats", "cats_big"), "toys": ("cars", "dolls")}
    subsets = [f"{benchmark}/{subset}" for benchmark in names for subset in names[benchmark]]
    sources = {name: {name} for name in subsets}
    sources |= {f"{b}/all": {f"{b}/{subset}" for subset in names[b]} for b in names}

    def few(choices, chance):
        return [choice for choice in choices if rng.random() < chance]

    recorded = set(few(subsets, rng.choice([0, 0.7, 1, 1])))
    if recorded:
        gate.record(*(make_section("1" * 8, n) for n in sorted(recorded)), subset_names=names)
    in_record = {name for name in sources if sources[name] <= recorded}
    thresholds, limited = few(sources, 0.3), few(sources, 0.1)
    limits = f"max_drop: {dict.fromkeys(limited, 1)}" if limited else ""
    gate.write(f"thresholds: {dict.fromkeys(thresholds, 50)}\n{limits}")

    selection, left_out = tuple(few([*names, *subsets, "all"], 0.15)), tuple(few(names, 0.15))
    in_scope = [
        name
        for name in subsets
        if name[:4] not in left_out and (not selection or {name, name[:4], "all"} & {*selection})
    ]
    fates = ["whole", "skipped", "no data", "1111111.", "1111111x", "limit"]
    fate = {name: rng.choices(fates, (20, 2, 1, 1, 1, 1))[0] for name in in_scope}
    sections = [
        make_section("1111", name, limit=4)
        if what == "limit" and name in recorded
        else make_section(what if what[0] == "1" else "1" * 8, name)
        for name, what in fate.items()
        if what not in ("skipped", "no data")
    ]
    run = make_run(
        *sections,
        subset_names={name[:4]: names[name[:4]] for name in in_scope},
        unavailable={name: "Fetch it." for name in fate if fate[name] == "no data"},
        selection=selection,
        left_out=left_out,
    )
    if seed % 3 == 0:
        run = merge_runs([shard_of(run, index, 2) for index in (1, 2)])
    (judgement,) = gate_run(run, GateOptions(gate.folder, strict=True))

    whole = {f"{s.benchmark}/{s.subset}" for s in sections if is_complete(s) and not s.limit}
    due = {name for name in {*in_record, *thresholds, *limited} if sources[name] <= {*in_scope}}
    is_sound = all(sources[n] <= whole and (n in in_record or n not in limited) for n in due)
    if not judgement.failed:
        assert due
        assert is_sound
        assert due <= {v.name for v in judgement.verdicts if v.status == "passed"}
    elif due and whole == {*in_scope} <= recorded:
        pytest.fail(f"A sound run failed: {judgement}")
