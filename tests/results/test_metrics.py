"""From outcomes to accuracies."""

import random
from dataclasses import replace
from fractions import Fraction
from itertools import permutations

import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.examples.measure import Measure, Shape
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.results.measurements import measurements_of
from pytest_vlmcomp.results.metrics import breakdown, chance_of, metrics_of
from pytest_vlmcomp.results.names import metric_names
from pytest_vlmcomp.results.outcome import Outcome
from tests.support.runs import (
    CHOICE,
    make_example,
    make_mode_run,
    make_outcome,
    make_section,
    with_outcomes,
)

MACRO = Rules(macro=True)


def metrics(*sections, **fields):
    return {metric.name: metric for metric in metrics_of(make_mode_run(*sections, **fields))}


def accuracies(*sections, **fields):
    return {name: metric.accuracy for name, metric in metrics(*sections, **fields).items()}


def test_the_total_is_a_mean_over_rows():
    found = accuracies(make_section("1111111000"), make_section("10", "pets/dogs"))
    assert found == {"pets/cats": 70, "pets/dogs": 50, "pets/all": 100 * 8 / 12}


def test_there_is_no_total_without_every_subset():
    assert list(metrics(make_section("1"), subset_names={"pets": ("cats", "dogs")})) == [
        "pets/cats"
    ]


def test_a_lone_subset_named_all_is_the_total():
    (only,) = metrics(make_section("10", "pets/all")).values()
    assert (only.name, only.is_total) == ("pets/all", True)


def test_ties_and_unscored_rows_are_wrong_and_untried_rows_are_left_out():
    metric = metrics(make_section("1=x0.."))["pets/cats"]
    assert (metric.accuracy, metric.n, metric.expected, metric.unscored) == (25, 4, 6, 1)


@pytest.mark.parametrize(("pattern", "whole"), [("10", True), ("1.", False), ("1x", False)])
def test_wholeness(pattern, whole):
    assert metrics(make_section(pattern))["pets/cats"].is_whole is whole


def test_a_macro_mean_weighs_relations_alike_and_drops_the_uncounted():
    groups = ["on"] * 90 + ["behind"] * 10 + ["near"] * 10
    examples = [
        make_example(row, "aro", "vg_relation", group=group, counted=group != "near")
        for row, group in enumerate(groups)
    ]
    section = make_section("1" * 90 + "0" * 20, "aro/vg_relation", examples=examples, rules=MACRO)
    metric = metrics(section)["aro/vg_relation"]
    assert (metric.accuracy, metric.n) == (50.0, 100)
    assert breakdown(section) == {"on": (100, 90), "behind": (0, 10)}


@pytest.mark.parametrize("seed", range(30))
def test_accuracy_is_the_exact_mean_in_any_order(seed):
    rng = random.Random(seed)
    rows = [(rng.choice("110="), rng.choice("abcde")) for _ in range(rng.randint(1, 60))]
    shares = [
        Fraction(sum(mark == "1" for mark in marks), len(marks))
        for group in "abcde"
        if (marks := [mark for mark, name in rows if name == group])
    ]

    def accuracy(rules):
        pattern, groups = zip(*rows, strict=True)
        return accuracies(make_section(pattern, groups=groups, rules=rules))["pets/cats"]

    macro, over_rows = accuracy(MACRO), accuracy(Rules())
    assert macro == pytest.approx(float(100 * sum(shares) / len(shares)))
    assert over_rows == 100 * sum(mark == "1" for mark, _ in rows) / len(rows)
    rng.shuffle(rows)
    assert (accuracy(MACRO), accuracy(Rules())) == (macro, over_rows)


def test_pairs_give_text_image_and_group():
    found = metrics(make_section("11tti0=x", "winoground/all", paired=True))
    assert {name: (metric.accuracy, metric.is_total) for name, metric in found.items()} == {
        "winoground/text": (50, False),
        "winoground/image": (37.5, False),
        "winoground/group": (25, True),
    }


def test_a_total_counts_pairs_by_their_group_score():
    pairs = make_section("1t", "shapes/pairs", paired=True, prefix="pairs_")
    found = accuracies(make_section("11", "shapes/objects"), pairs)
    assert (found["shapes/pairs_text"], found["shapes/all"]) == (100, 75)


def test_random_scores_give_winoground_its_chance():
    rng = random.Random(0)
    section = make_section("1" * 10_000, "winoground/pairs", paired=True)
    outcomes = tuple(
        replace(outcome, scores=((rng.random(), rng.random()), (rng.random(), rng.random())))
        for outcome in section.outcomes
    )
    by_name = metrics(replace(section, outcomes=outcomes))
    found = [by_name[f"winoground/{part}"] for part in ("text", "image", "group")]
    assert [metric.chance for metric in found] == pytest.approx([25, 25, 100 / 6])
    # Three standard errors.
    assert [metric.accuracy for metric in found] == pytest.approx([25, 25, 100 / 6], abs=1.3)


@pytest.mark.parametrize(
    "shape",
    [(1, 2, 1), (1, 5, 1), (2, 2, 1), (2, 3, 1), (1, 3, 2), (1, 5, 3), (2, 1, 1), (2, 3, 2)],
)
def test_the_chance_of_a_ranking_is_the_share_of_right_orders(shape):
    images, captions, true = shape
    example = make_example(0, paired=images > 1, captions=("",) * captions, true_captions=true)
    orders = [
        Outcome(example, [order[row * captions : (row + 1) * captions] for row in range(images)])
        for order in permutations(range(images * captions))
    ]
    for across in ("captions", "images", "both"):
        share = sum(order.is_right(across) for order in orders) / len(orders)
        assert chance_of("ranking", across, Shape(*shape)) == pytest.approx(share)


def bundled(pattern):
    examples = [
        make_example(row, bundles=(f"set {row // 4}", f"pair {row // 2}"), tags=("ab"[row % 2],))
        for row in range(len(pattern))
    ]
    measures = (
        Measure("cats"),
        Measure("cats_pair", bundle=1),
        Measure("cats_set", bundle=0),
        Measure("cats_b", tag="b"),
    )
    return make_section(pattern, examples=examples, measures=measures)


def test_a_bundle_is_right_only_if_all_its_rows_are():
    found = metrics(bundled("111111011=11"))
    assert {name: (m.accuracy, m.n, m.chance) for name, m in found.items()} == {
        "pets/cats": (pytest.approx(1000 / 12), 12, 50),
        "pets/cats_pair": (pytest.approx(400 / 6), 6, 25),
        "pets/cats_set": (pytest.approx(100 / 3), 3, 6.25),
        "pets/cats_b": (pytest.approx(500 / 6), 6, 50),
        "pets/all": (pytest.approx(1000 / 12), 12, 50),
    }


def test_a_bundle_with_a_row_not_tried_is_not_a_case():
    metric = metrics(bundled("1111111."))["pets/cats_set"]
    assert (metric.n, metric.expected, metric.is_whole) == (1, 2, False)


def test_a_bundle_has_its_worst_rows_margin_and_is_one_cluster():
    rows, _, sets, *_ = measurements_of(make_mode_run(bundled("11111011")))
    assert list(sets.margins) == pytest.approx([0.4, -0.4])
    assert [outcome.example.id for outcome in sets.outcomes] == ["0", "5"]
    assert list(rows.clusters) == [0, 0, 0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("guessing", "shape", "chance"),
    [
        ("pairwise", (1, 2), 1 / 2),
        ("pairwise", (1, 5), 1 / 16),
        ("pairwise", (2, 2), 1 / 4),
        ("both-orders", (1, 2), 1 / 4),
        ("yes-no", (2, 2), 1 / 16),
    ],
)
def test_the_chance_of_coins(guessing, shape, chance):
    assert chance_of(guessing, "both", Shape(*shape)) == chance


def test_chance_allows_for_rows_that_lost_a_caption():
    examples = [make_example(n, captions=tuple("abcde"[:n])) for n in (4, 5)]
    assert metrics(make_section("11", examples=examples))["pets/cats"].chance == 22.5


def test_accuracy_in_each_caption_order():
    section = make_section("100x", method=CHOICE)
    orders = [(True, True), (True, False), (True, False)]
    scored = [
        replace(outcome, details={"true_first": first, "true_second": second})
        for outcome, (first, second) in zip(section.outcomes, orders, strict=False)
    ]
    metric = metrics(replace(section, outcomes=(*scored, section.outcomes[3])))["pets/cats"]
    assert (metric.true_first, metric.true_second) == (75, 25)
    assert metrics(section)["pets/cats"].true_first is None


def test_blind_accuracy_is_paired_with_the_sighted():
    section = with_outcomes(make_section("1" * 30 + "0" * 10), blind_scores=((0.5, 0.5),))
    metric = metrics(section)["pets/cats"]
    assert metric.blind == 0
    assert 55 < metric.blind_gap[0] < 75 < metric.blind_gap[1] < 95


@pytest.mark.parametrize(
    ("falses", "score"), [(["long", "long", "long", "a"], 75), (["long", "long", "ba", "a"], None)]
)
def test_the_shorter_caption_rule_is_shown_where_it_beats_chance(falses, score):
    examples = [make_example(row, captions=("ab", false)) for row, false in enumerate(falses)]
    assert metrics(make_section("0000", examples=examples))["pets/cats"].shorter_caption == score


def test_a_row_counts_once_under_each_of_its_tags():
    tags = [("Object",), ("Object", "Symbolic", "Symbolic"), ()]
    examples = [make_example(row, paired=True, tags=own) for row, own in enumerate(tags)]
    section = make_section("1t1", examples=examples)
    assert breakdown(section) == {"Object": (50, 2), "Symbolic": (0, 1)}


def test_rows_are_clustered_across_subsets_and_through_shared_images():
    def pair(row, *names):
        images = tuple(Picture(name, name) for name in names)
        return make_outcome(make_example(row, images=images))

    pairs = (pair(0, "a", "b"), pair(1, "c", "d"), pair(2, "e", "f"), pair(3, "d", "a"))
    run = make_mode_run(
        replace(make_section(""), outcomes=pairs),
        make_section("11", "pets/dogs", images=["b", "g"]),
    )
    assert list(measurements_of(run)[-1].clusters) == [0, 0, 1, 0, 0, 2]


def test_two_metrics_cannot_share_a_name():
    measures = {name: [Measure(name)] for name in ("cats", "all")}
    with pytest.raises(UsageError, match="Two metrics would be named pets/all"):
        metric_names("pets", ("cats", "all"), measures)
