"""`--vlm-update-baseline`."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.gate.gating import gate_run
from pytest_vlmcomp.gate.record import accuracies_in
from pytest_vlmcomp.gate.record_file import read_record
from pytest_vlmcomp.results.run import Mode, Run
from tests.support.runs import CHOICE, make_mode_run, make_run, make_section, scored

PETS = {"pets": ("cats", "dogs")}


def recorded(gate):
    return accuracies_in(read_record(gate.record_path))


def snapshot(gate):
    return {path: path.read_bytes() for path in gate.folder.rglob("*") if path.is_file()}


@pytest.fixture
def both(gate):
    gate.record(make_section("1111"), make_section("1100", "pets/dogs"))
    return gate


@pytest.mark.parametrize(
    ("section", "fields", "why"),
    [
        (make_section("000."), {}, "no score for 1 row"),
        (make_section("00", limit=2), {}, "the limit of 2 is smaller than its 4 rows"),
        (make_section("000x"), {}, "no score for 1 row"),
        (make_section("0000"), {"stopped": "interrupted"}, "ended early (interrupted)"),
        (make_section("0000"), {"failed_items": 2}, "2 tests failed"),
        (make_section("0000"), {"unavailable": {"pets/dogs": "Fetch."}}, "data is missing"),
    ],
)
def test_an_unsound_run_changes_nothing(both, section, fields, why):
    before = snapshot(both)
    verdict = both.verdicts(section, update=True, subset_names=PETS, **fields)["baseline"]
    assert verdict.status == "failed"
    assert why in verdict.message
    assert snapshot(both) == before


def test_a_run_below_a_threshold_is_not_recorded(gate):
    gate.write("thresholds: {pets/cats: 80}")
    assert gate.judge(make_section("10"), update=True).failed
    assert not gate.record_path.exists()


def test_one_unsound_mode_keeps_every_record_from_being_written(gate):
    run = Run(
        (make_mode_run(make_section("11")), make_mode_run(make_section("1x"), mode=Mode(1, "real")))
    )
    assert [each.failed for each in gate_run(run, gate.options(update=True))] == [1, 1]
    assert snapshot(gate) == {}


def test_a_shard_is_not_recorded(gate):
    gate_run(make_run(make_section("1"), shard=(1, 1)), gate.options(update=True))
    assert snapshot(gate) == {}


def test_two_models_cannot_share_a_record(gate):
    run = Run(tuple(make_mode_run(make_section("1"), model=name) for name in "ab"))
    with pytest.raises(UsageError, match="a and b would both be recorded as the baseline 'main'"):
        gate_run(run, gate.options(baseline="main", update=True))


def test_an_update_keeps_other_benchmarks_and_subsets_and_the_yaml(both):
    both.write("# Mine.\ntolerance: 1%\n")
    both.record(make_section("10", "toys/all"), selection=("toys",))
    both.record(make_section("1000"), subset_names=PETS, selection=("pets/cats",), accept=True)
    assert recorded(both) == {"pets/cats": 25, "pets/dogs": 50, "pets/all": 37.5, "toys/all": 50}
    assert both.yaml_path.read_text() == "# Mine.\ntolerance: 1%\n"


def test_an_update_takes_a_new_method_and_drops_a_subset_that_is_gone(both):
    assert both.judge(make_section("0" * 8, method=CHOICE), update=True).failed
    both.record(make_section("1" * 8, method=CHOICE), accept=True)
    assert not both.judge(make_section("1" * 8, method=CHOICE)).failed


def test_updates_at_the_same_time_keep_each_other(gate):
    names = [f"table{number}/all" for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: gate.record(make_section("10", name)), names))
    assert list(recorded(gate)) == names


def test_a_full_disk_leaves_the_record_as_it_was(both, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = snapshot(both)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(VlmcompError, match="No space left"):
        both.record(make_section("0000"), accept=True)
    assert snapshot(both) == before


@pytest.mark.parametrize(("right", "warns"), [(20, True), (55, True), (70, False)])
def test_recording_warns_of_a_model_at_chance(gate, right, warns):
    warnings = gate.record(make_section(("1" * right).ljust(100, "0"))).warnings
    assert any("above chance" in warning for warning in warnings) is warns


OLD, NEW = {"weights": "old"}, {"weights": "new"}


@pytest.mark.parametrize("facts", [(OLD, NEW), (OLD, OLD), ({}, {})])
def test_a_good_record_is_not_replaced_by_a_ruined_model_unless_that_is_accepted(gate, facts):
    gate.record(make_section("1" * 28 + "00", "pets/all"), model_facts=facts[0])
    ruined = make_section("0" * 30, "pets/all")
    verdicts = gate.verdicts(ruined, update=True, model_facts=facts[1])
    assert verdicts["pets/all"].reason == "regressed"
    assert "add --vlm-accept" in verdicts["baseline"].message
    assert recorded(gate)["pets/all"] > 93
    gate.record(ruined, accept=True, model_facts=facts[1])
    assert recorded(gate) == {"pets/all": 0}


@pytest.mark.parametrize(("facts", "is_written"), [(NEW, False), (OLD, True)])
def test_adding_rows_does_not_record_an_undecided_candidate(gate, facts, is_written):
    gate.record(make_section("1" * 30, "pets/all"), model_facts=OLD)
    more = make_section("0" + "1" * 59, "pets/all")
    assert gate.judge(more, update=True, model_facts=facts).failed is not is_written
    assert (recorded(gate)["pets/all"] < 100) is is_written


def test_other_weights_are_recorded_if_they_pass_on_the_rows_in_common(gate):
    margins = [0.5 + row / 100 for row in range(200)]
    gate.record(scored(margins[:120]), model_facts=OLD)
    gate.record(scored([margin + 0.01 for margin in margins]), model_facts=NEW)
    assert len(read_record(gate.record_path)["pets"].subsets["all"].ids) == 200


@pytest.mark.parametrize(
    "section", [make_section("11", "toys/all"), make_section("11", "pets/all", method=CHOICE)]
)
def test_other_weights_with_nothing_to_compare_are_not_recorded(gate, section):
    gate.record(make_section("11", "pets/all"), model_facts=OLD)
    verdict = gate.verdicts(section, update=True, model_facts=NEW)["baseline"]
    assert "can be compared" in verdict.message
    gate.record(section, model_facts=OLD)


def test_a_pass_on_one_benchmark_does_not_replace_another_unjudged(gate):
    toys = make_section("1" * 12, "toys/all")
    gate.record(toys, make_section("1111", "pets/all"), model_facts=OLD)
    ruined = make_section("0000", "pets/all", method=CHOICE)
    assert gate.judge(toys, ruined, update=True, model_facts=NEW).failed


def test_other_weights_are_not_recorded_in_a_new_mode_or_a_new_dtype_unproved(gate):
    gate.record(make_section("1" * 50), mode=Mode(1, "real"), model_facts=OLD)
    assert gate.judge(make_section("1" * 50), update=True, model_facts=NEW).failed
    worse, facts = make_section("0" * 4 + "1" * 46), OLD | {"dtype": "float16"}
    assert gate.judge(worse, mode=Mode(1, "real"), update=True, model_facts=facts).failed
