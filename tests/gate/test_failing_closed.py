"""What is unscored, partial, missing or made another way never passes."""

import random
from dataclasses import replace

import pytest

from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.examples.measure import Measure
from pytest_vlmcomp.gate.comparing import compare
from pytest_vlmcomp.gate.gating import gate_run
from pytest_vlmcomp.results.merge import merge_runs
from pytest_vlmcomp.results.run import Mode
from pytest_vlmcomp.results.store import write_run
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
def test_strict_fails_what_has_no_baseline(gate, strict, status):
    assert gate.reasons(pets(), strict=strict) == {"baseline": f"{status}: no baseline"}
    gate.record(pets())
    reasons = gate.reasons(pets(), make_section("1", "toys/all"), strict=strict)
    assert reasons == {"pets/all": "passed: identical", "baseline": f"{status}: no baseline"}


def test_in_ci_a_project_with_any_record_fails_a_model_without_one(gate, monkeypatch):
    monkeypatch.setenv("CI", "true")
    assert not gate.judge(pets(), model="misspelt").failed
    gate.record(pets())
    assert gate.reasons(pets(), model="misspelt") == {"baseline": "failed: no baseline"}
    assert gate.judge(pets(), make_section("1", "toys/all")).failed
    assert gate_run(make_run(pets("0"), model="misspelt"), gate.options(is_off=True)) == ()


@pytest.mark.parametrize(
    "yaml", ["# Nothing yet.", "max_drop: 1", "no_worse_than: 1", "thresholds:\n  # pets/all: 50"]
)
def test_a_baseline_that_can_judge_nothing_fails(gate, yaml):
    gate.write(yaml)
    assert set(gate.reasons(pets("0" * 20)).values()) == {"failed: incomplete"}


@pytest.mark.parametrize("limit", ["max_drop: 1", "max_drop: {pets/all: 1}", "no_worse_than: 1"])
def test_a_limit_needs_a_record_even_beside_a_threshold(gate, limit):
    gate.write(f"thresholds: {{pets/all: 50}}\n{limit}")
    assert gate.reasons(pets()) == {"pets/all": "failed: incomplete"}
    gate.record(pets())
    assert not gate.judge(pets()).failed


@pytest.mark.parametrize(
    "section",
    [pets("1" * 19 + "."), pets("." * 20), pets("1" * 10, limit=10), pets("1" * 19), pets("0")],
)
def test_a_metric_that_lacks_rows_is_incomplete(gate, section):
    gate.record(pets())
    assert gate.reasons(section) == {"pets/all": "failed: incomplete"}


@pytest.mark.parametrize("name", ["toys", "toys/all"])
def test_what_only_a_limit_names_is_due(gate, name):
    gate.write(f"thresholds: {{pets/all: 50}}\nmax_drop: {{{name}: 1}}")
    assert gate.reasons(pets())[name] == "failed: incomplete"
    assert not gate.judge(pets(), left_out=("toys",)).failed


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
    assert gate.reasons(pets("111x")) == {"pets/all": "failed: incomplete"}


def test_the_records_own_limit_is_whole(gate):
    gate.record(pets(limit=20))
    assert gate.reasons(
        pets(limit=20),
    ) == {"pets/all": "passed: identical"}


def changed(section, **fields):
    first, *rest = section.outcomes
    return replace(section, outcomes=(replace(first, **fields), *rest))


@pytest.mark.parametrize(
    ("section", "detail"),
    [
        (pets(method=CHOICE), "cosine in the record and choice in this run"),
        (pets(method=replace(COSINE, protocol="paper")), "standard in the record"),
        (pets(method=replace(COSINE, prompts="new")), "The prompts"),
        (pets(method=replace(COSINE, demonstrations="d"), seed=1), "seed is 0"),
        (pets(rules=Rules(ties_win=True)), "The rules"),
        (pets("1" * 21), "1 row not in the record (20)"),
        (changed(pets(), content="f" * 64), "1 row with other captions or images (0)"),
        (changed(pets("1" + "." * 19), content="f" * 64), "other captions or images"),
        (changed(pets("1", limit=1), content="f" * 64), "other captions or images"),
        (changed(pets(), content=pets().outcomes[0].content[:9]), "caption or an image"),
        (
            changed(pets(), example=make_example(0, "pets", "all", counted=False)),
            "counted in only one",
        ),
    ],
)
def test_a_record_made_another_way_fails_and_names_what_differs(gate, section, detail):
    gate.record(pets())
    verdict = gate.verdicts(section)["pets/all"]
    assert (verdict.status, verdict.reason, verdict.change) == ("failed", "not comparable", None)
    assert detail in verdict.message


@pytest.mark.parametrize(("reply", "fails"), [("A.", False), ("It shows option (A)", True)])
def test_a_record_of_the_older_reader_holds_only_for_replies_that_it_read_too(gate, reply, fails):
    section = with_outcomes(pets(), details={"replies": [reply]})
    gate.record(section, model_facts={"pytest-vlmcomp": "0.1.0"})
    assert gate.judge(section).failed is fails
    gate.record(make_section("1", "toys/all"), accept=True)  # Writes the file again.
    assert gate.judge(section, left_out=("toys",)).failed is fails


@pytest.mark.parametrize(("release", "passes"), [("0.1.0", False), ("0.2.0", True)])
def test_a_run_of_the_older_reader_is_no_base_for_replies_in_prose(tmp_path, release, passes):
    section = with_outcomes(pets(), details={"replies": ["It shows option (A)"]})
    write_run(make_run(section, model_facts={"pytest-vlmcomp": release}), tmp_path)
    assert compare(tmp_path, make_run(section)).passed is passes


def test_a_larger_limit_than_the_records_is_other_data(gate):
    gate.record(pets("1" * 10, limit=10))
    verdict = gate.verdicts(pets())["pets/all"]
    assert verdict.status == "failed"
    assert "The limit is 10 in the record and none in this run" in verdict.message


def test_scores_and_the_cache_are_no_difference(gate):
    gate.record(pets())
    section = with_outcomes(pets(), scores=((7.0, 6.0),), cached=True)
    assert gate.reasons(section) == {"pets/all": "passed: identical"}


def test_a_new_subset_changes_the_total(both):
    sections = [make_section("1" * 8, f"pets/{name}") for name in ("cats", "dogs", "mice")]
    assert both.reasons(*sections)["pets/all"] == "failed: not comparable"


@pytest.mark.parametrize(
    ("binding", "reason"),
    [
        ("protocol: standard\nscorer: cosine\nrows: {pets/all: 20}", "passed"),
        ("protocol: paper", "failed: not comparable"),
        ("scorer: {pets: choice}", "failed: not comparable"),
        ("rows: {pets/all: 21}", "failed: not comparable"),
        ("rows: {pets/all: 19}", "failed: not comparable"),
    ],
)
def test_thresholds_hold_only_for_what_they_name(gate, binding, reason):
    gate.write(f"thresholds: {{pets/all: 50}}\n{binding}")
    assert gate.reasons(pets()) == {"pets/all": reason}


def test_a_threshold_on_rows_that_do_not_count_fails(gate):
    gate.write("thresholds: {pets/all: 50}")
    section = pets("1", examples=[make_example(0, "pets", "all", counted=False)])
    assert gate.reasons(section) == {"pets/all": "failed: incomplete"}


@pytest.mark.parametrize("selection", [(), ("pets",), ("pets/all",), ("pets/cats", "pets/dogs")])
@pytest.mark.parametrize("fields", [PETS, NO_DOGS])
def test_a_selected_subset_that_is_gone_fails(both, selection, fields):
    assert both.reasons(make_section("1" * 8), selection=selection, **fields) == {
        "pets/cats": "passed: identical",
        "pets/dogs": "failed: incomplete",
        "pets/all": "failed: incomplete",
    }


def test_a_benchmark_that_is_gone_fails(both):
    both.write("thresholds: {aro/vg_relation: 50}")
    reasons = both.reasons(make_section("1", "toys/all"))
    assert {reasons[name] for name in ("pets/all", "aro/vg_relation")} == {"failed: incomplete"}


def test_a_benchmark_that_takes_its_mode_with_it_is_missing(gate):
    toys, drawn = make_section("1" * 8, "toys/all"), Mode(5, "drawn")
    gate.record(pets(), mode=Mode(5, "real"))
    gate.record(toys, mode=drawn)
    run = {"mode": drawn, "defaulted": ("demos", "variant")}
    assert gate.reasons(toys, **run)["pets/all"] == "failed: incomplete"
    assert not gate.judge(toys, **run, left_out=("pets",)).failed
    assert not gate.judge(toys, mode=drawn).failed
    assert not gate.judge(toys, **run | {"mode": Mode(1, "drawn")}).failed


@pytest.mark.parametrize(
    ("mode", "chosen"),
    [
        (Mode(5, "mine"), "shots"),
        (Mode(prompt="short"), "variant"),
        (Mode(1, "real", draw=2), "shots"),
    ],
)
def test_a_recorded_mode_is_due_unless_an_option_leaves_it_out(gate, mode, chosen):
    gate.record(pets(), mode=mode)
    gate.record(pets())
    every = "shots", "demos", "variant"
    assert gate.judge(pets(), defaulted=every).failed
    assert not gate.judge(pets(), defaulted=tuple({*every} - {chosen})).failed


def test_what_is_left_out_is_listed_and_not_gated(both):
    both.write("thresholds: {aro/vg_relation: 50}")
    judgement = both.judge(make_section("1" * 8), selection=("pets/cats",), strict=True, **PETS)
    assert [(v.name, v.status) for v in judgement.verdicts] == [("pets/cats", "passed")]
    assert "not gated: pets/dogs, pets/all, aro/vg_relation." in judgement.notes[0]


def test_leaving_out_all_that_is_gated_is_no_pass(both):
    reasons = both.reasons(make_section("1", "toys/all"), left_out=("pets",))
    assert reasons == {"baseline": "failed: incomplete"}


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
    assert gate_run(make_run(make_section("0000...."), shard=(1, 2)), both.options()) == ()


@pytest.mark.parametrize("seed", range(150))
def test_with_no_option_a_pass_means_that_all_that_is_gated_and_in_scope_was_judged(gate, seed):
    rng = random.Random(seed)
    names = {"pets": ("cats", "cats_big"), "toys": ("cars", "dolls")}
    subsets = [f"{benchmark}/{subset}" for benchmark in names for subset in names[benchmark]]
    sources = {name: {name} for name in subsets}
    sources |= {f"{b}/all": {f"{b}/{subset}" for subset in names[b]} for b in names}

    def is_whole(section):
        return sum(row.is_scored for row in section.outcomes) == 8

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
    (judgement,) = gate_run(run, gate.options())

    whole = {f"{s.benchmark}/{s.subset}" for s in sections if is_whole(s)}
    due = {name for name in {*in_record, *thresholds, *limited} if sources[name] <= {*in_scope}}
    is_sound = all(sources[n] <= whole and (n in in_record or n not in limited) for n in due)
    if not judgement.failed:
        assert due
        assert is_sound
        assert due <= {v.name for v in judgement.verdicts if v.status == "passed"}
    elif due and whole == {*in_scope} <= recorded:
        pytest.fail(f"A sound run failed: {judgement}")
