"""Putting shards together."""

import random
from dataclasses import replace

import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.results.merge import merge_runs
from tests.support.runs import CHOICE, COSINE, make_example, make_run, make_section, shard_of

RUN = make_run(make_section("110100"), model_facts={"weights": "a"})


@pytest.mark.parametrize("seed", range(20))
def test_shards_in_any_order_give_the_run_back(seed):
    rng = random.Random(seed)
    run = make_run(
        make_section(rng.choices("10=x.", k=rng.randint(1, 30))),
        make_section(rng.choices("10ti", k=rng.randint(1, 30)), "winoground/all", paired=True),
    )
    count = rng.randint(1, 40)
    shards = [shard_of(run, index + 1, count) for index in range(count)]
    rng.shuffle(shards)
    assert merge_runs(shards) == run


def test_effort_and_faults_add_up():
    def shard(index, **fields):
        run = make_run(make_section("11"), scoring_seconds=1.5, usage={"requests": 2}, **fields)
        return shard_of(run, index, 2)

    merged = merge_runs([shard(1, notes=("a",)), shard(2, failed_items=3, stopped="interrupted")])
    (part,) = merged.runs
    assert (part.scoring_seconds, part.usage, part.notes) == (3, {"requests": 4}, ("a",))
    assert (merged.failed_items, merged.stopped) == (3, "shard 2: interrupted")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([(1, 3), (3, 3)], r"Missing shards \(1 in all\): 2/3."),
        ([(1, 999_999_999)], "999,999,998 in all"),
        ([(1, 2), (2, 2), (1, 2)], "Shard 1/2 is given twice"),
        ([(1, 2), (2, 3)], "different splits: of 2 and of 3"),
        ([(1, 1), None], "Run 2 of those given was not made with --vlm-shard"),
    ],
)
def test_missing_and_repeated_shards(parts, message):
    with pytest.raises(UsageError, match=message):
        merge_runs([shard_of(RUN, *part) if part else RUN for part in parts])


def other(*, section=None, **fields):
    fields = {"model_facts": {"weights": "a"}, **fields}
    return make_run(make_section(**{"pattern": "110100", **(section or {})}), **fields)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (other(model="other"), "differ in models and modes"),
        (other(model_facts={"weights": "b"}), "differ in weights for tiny 0-shot: a against b"),
        (other(model_facts={"weights": "a", "adapter": "c"}), "differ in adapter"),
        (other(selection=("pets",)), "differ in --vlm-benchmark"),
        (other(left_out=("aro",)), "differ in what was left out"),
        (other(unavailable={"pets/dogs": "Get it."}), "differ in unavailable data"),
        (other(section={"name": "pets/dogs"}), "differ in subsets"),
        (other(section={"method": CHOICE}), "differ in scorer.*cosine against choice"),
        (other(section={"method": replace(COSINE, prompts="new")}), "differ in prompts"),
        (other(section={"method": replace(COSINE, demonstrations="d")}), "in demonstrations"),
        (other(section={"rules": Rules(macro=True)}), "differ in macro"),
        (other(section={"limit": 6}), "differ in limit"),
        (other(section={"seed": 1}), "differ in seed"),
        (other(section={"pattern": "1101001"}), "different data.*from row 6"),
        (other(section={"images": "aaaaaa"}), "different data.*from row 0"),
    ],
)
def test_mismatched_shards(second, message):
    with pytest.raises(UsageError, match=message):
        merge_runs([shard_of(RUN, 1, 2), shard_of(second, 2, 2)])


def test_a_copy_of_a_shard_does_not_stand_in_for_another():
    first = shard_of(RUN, 1, 2)
    with pytest.raises(UsageError, match="Row 0 is in two shards"):
        merge_runs([first, replace(first, shard=(2, 2))])


def test_data_may_lie_elsewhere_on_each_machine():
    def shard(index):
        examples = [make_example(n, images=(Picture(f"{n}", f"/{index}/{n}"),)) for n in range(4)]
        return shard_of(make_run(make_section("1010", examples=examples)), index, 2)

    (section,) = merge_runs([shard(1), shard(2)]).runs[0].sections
    assert [outcome.correct for outcome in section.outcomes] == [True, False, True, False]


def test_a_shard_that_scored_nothing_need_not_know_its_model():
    crashed = shard_of(make_run(make_section("x1")), 1, 2)
    sound = shard_of(make_run(make_section("x1"), model_facts={"weights": "a"}), 2, 2)
    assert merge_runs([crashed, sound]).runs[0].model_facts == {"weights": "a"}
