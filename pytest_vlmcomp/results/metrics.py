"""From outcomes to accuracies."""

from collections import Counter
from dataclasses import replace

import numpy as np

from pytest_vlmcomp.examples.example import Benchmark, Subset
from pytest_vlmcomp.results.chance import chance_of
from pytest_vlmcomp.results.intervals import accuracy_interval, change_interval
from pytest_vlmcomp.results.measurements import (
    Flags,
    Tally,
    examples_of,
    is_paired,
    right_in,
    tallies_of,
)
from pytest_vlmcomp.results.metric import Metric
from pytest_vlmcomp.results.names import metric_names
from pytest_vlmcomp.results.run import ModeRun

__all__ = ["metric_names", "metric_names_in", "metric_of", "metrics_of"]


def metrics_of(run: ModeRun) -> tuple[Metric, ...]:
    return tuple(metric_of(tally) for tally in tallies_of(run))


def metric_names_in(run: ModeRun) -> dict[str, frozenset[str]]:
    """`metric_names` for each benchmark of a saved run."""
    names = {}
    for benchmark, subset_names in run.subset_names.items():
        subsets = tuple(
            Subset(section.subset, tuple(examples_of(section)), section.rules)
            for section in run.sections
            if section.benchmark == benchmark
        )
        names[benchmark] = metric_names(Benchmark(benchmark, subset_names, subsets))
    return names


def metric_of(tally: Tally) -> Metric:
    weights = tally.weights
    blind = _right_when_blind(tally)
    return Metric(
        name=tally.name,
        accuracy=tally.percent(tally.right),
        n=len(tally.outcomes),
        expected=len(tally.outcomes) + len(tally.pending),
        unscored=sum(outcome.scores is None for outcome in tally.outcomes),
        interval=accuracy_interval(tally.right, weights, tally.clusters),
        chance=_chance(tally),
        is_total=tally.is_total,
        is_sample=any(section.is_sample for section in tally.sections),
        true_first=_in_caption_order(tally, "true_first"),
        true_second=_in_caption_order(tally, "true_second"),
        unreadable=sum(1 for outcome in tally.outcomes if outcome.details.get("unreadable")),
        shorter_caption=_shorter_caption(tally),
        blind=None if blind is None else tally.percent(blind),
        blind_gap=(
            None if blind is None else change_interval(blind, tally.right, weights, tally.clusters)
        ),
    )


def _chance(tally: Tally) -> float:
    expected_right, rows = 0.0, 0
    for section in tally.sections:
        shapes = Counter(
            (len(example.images), len(example.captions))
            for example in examples_of(section)
            if example.counted
        )
        for (images, captions), count in sorted(shapes.items()):
            chance = chance_of(section.method.guessing, tally.part, images, captions)
            expected_right += count * chance
            rows += count
    return 100 * expected_right / rows if rows else 0.0


def _in_caption_order(tally: Tally, key: str) -> float | None:
    if not any(outcome.is_scored for outcome in tally.outcomes):
        return None
    if not all(key in outcome.details or not outcome.is_scored for outcome in tally.outcomes):
        return None
    return tally.percent(np.array([bool(outcome.details.get(key)) for outcome in tally.outcomes]))


def _right_when_blind(tally: Tally) -> Flags | None:
    if not any(outcome.is_scored for outcome in tally.outcomes):
        return None
    if any(outcome.is_scored and outcome.blind_scores is None for outcome in tally.outcomes):
        return None
    blinded = (replace(outcome, scores=outcome.blind_scores) for outcome in tally.outcomes)
    return right_in(tally.part, blinded)


def _shorter_caption(tally: Tally) -> float | None:
    """Lengths are in characters, and a tie is wrong, as it is for a model."""
    if not tally.outcomes or any(is_paired(section) for section in tally.sections):
        return None
    rows = [outcome.example.captions for outcome in tally.outcomes]
    shortest = [len(row) == 1 or len(row[0]) < min(map(len, row[1:])) for row in rows]
    score = tally.percent(np.array(shortest))
    # The rule ranks captions, so its chance is a ranking's whatever the model's scorer is.
    chance = 100 * float(np.sum(tally.weights / [len(row) for row in rows]))
    return score if score > chance + 1e-9 else None
