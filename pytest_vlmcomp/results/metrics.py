"""From margins to accuracies, with what is needed to read them."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pytest_vlmcomp.examples.example import BLIND_RIGHT, BLIND_WRONG
from pytest_vlmcomp.examples.measure import Across, Cell, Shape, contests
from pytest_vlmcomp.results.intervals import accuracy_interval, change_interval
from pytest_vlmcomp.results.measurements import Flags, Measurement, measurements_of
from pytest_vlmcomp.results.run import ModeRun, Section
from pytest_vlmcomp.scoring.scorer import Guessing

_FEWEST_ROWS = 10
_FAR_APART = 20
"""Points."""
_ONE_LETTER = 0.7
"""The lead of one caption order over the other when 85% of the answers are one letter."""


@dataclass(frozen=True, slots=True)
class Metric:
    """Figures are in percent."""

    name: str
    accuracy: float
    """Over the `n` rows that were tried. A row that could not be scored counts as wrong."""
    n: int
    expected: int
    """Rows of the data in use, after the limit."""
    unscored: int
    interval: tuple[float, float]
    """95%, with rows that share an image as one cluster."""
    chance: float
    is_total: bool
    is_sample: bool
    true_first: float | None = None
    """Accuracy with the true caption as A, for scorers that try both orders."""
    true_second: float | None = None
    unreadable: int = 0
    shorter_caption: float | None = None
    """The score of choosing the shortest caption, where that beats chance."""
    text_only: float | None = None
    """The score of a language model that saw no image, where the table gives its guesses."""
    blind: float | None = None
    """Accuracy with a blank image, under `--vlm-blind`."""
    blind_gap: tuple[float, float] | None = None
    """95% interval of the paired difference, accuracy minus blind."""
    decided_early: bool = False
    """The gate's verdict was certain after `n` rows, so the rest were not scored."""

    @property
    def is_whole(self) -> bool:
        return self.n == self.expected and not self.unscored


def metrics_of(run: ModeRun) -> tuple[Metric, ...]:
    return tuple(map(metric_of, measurements_of(run)))


def metric_of(measured: Measurement) -> Metric:
    right, spread = measured.right, (measured.weights, measured.clusters)
    blind = _right_when_blind(measured)
    return Metric(
        name=measured.name,
        accuracy=measured.accuracy,
        n=len(right),
        expected=len(right) + measured.pending,
        unscored=sum(outcome.scores is None for outcome in measured.outcomes),
        interval=accuracy_interval(right, *spread),
        chance=_chance(measured),
        is_total=measured.is_total,
        is_sample=any(section.is_sample for section in measured.sections),
        true_first=_in_caption_order(measured, "true_first"),
        true_second=_in_caption_order(measured, "true_second"),
        unreadable=sum(1 for outcome in measured.outcomes if outcome.details.get("unreadable")),
        shorter_caption=_shorter_caption(measured),
        text_only=_text_only(measured),
        blind=None if blind is None else measured.percent(blind),
        blind_gap=None if blind is None else change_interval(blind, right, *spread),
        decided_early=measured.decided_early,
    )


def breakdown(section: Section) -> Mapping[str, tuple[float, int]]:
    """Accuracy and rows by group or, where no row has one, by tag. The largest comes first."""
    outcomes = [outcome for outcome in section.outcomes if outcome.example.counted]
    by_group = any(outcome.example.group is not None for outcome in outcomes)
    rows: Counter[str] = Counter()
    right: Counter[str] = Counter()
    for outcome in outcomes:
        example = outcome.example
        for name in (example.group or "",) if by_group else set(example.tags):
            rows[name] += 1
            right[name] += outcome.is_right(section.main.across)
    largest_first = sorted(rows, key=lambda name: (-rows[name], name))
    return {name: (100 * right[name] / rows[name], rows[name]) for name in largest_first}


def depends_on_order(metric: Metric) -> bool:
    """True if accuracy differs widely between the true caption being A and being B."""
    if metric.true_first is None or metric.true_second is None or metric.n < _FEWEST_ROWS:
        return False
    return abs(metric.true_first - metric.true_second) >= _FAR_APART


def symptoms_of(run: ModeRun) -> Iterator[str]:
    """Signs that a score says more about the set-up than about the model."""
    scored = [row for section in run.sections for row in section.outcomes if row.is_scored]
    if scored and all(row.margin("captions") == 0 for row in scored):
        if any("true_first" in row.details or "unreadable" in row.details for row in scored):
            yield "Every row is a tie: no answer depends on which caption is which."
        else:
            yield (
                "Every row is a tie: the model gives different captions the same score. Check "
                "that its tokenizer and its text config (the end-of-text token above all) belong "
                "together."
            )
    ordered = [row.details for row in scored if "true_first" in row.details]
    if len(ordered) >= _FEWEST_ROWS:
        lead = sum(row["true_first"] - row["true_second"] for row in ordered) / len(ordered)
        if abs(lead) >= _ONE_LETTER:
            yield (
                f"The model nearly always answers {'A' if lead > 0 else 'B'}, whichever caption "
                "that is, so this score may understate it. Try --vlm-scorer yes."
            )


@cache
def chance_of(guessing: Guessing, across: Across, shape: Shape) -> float:
    """The probability that a model that guesses gets one row right."""
    if guessing == "yes-no":
        return 0.5 ** (shape.images * shape.captions)
    if guessing != "ranking":
        return (0.5 if guessing == "pairwise" else 0.25) ** len(contests(shape, "captions"))
    beaten: dict[Cell, frozenset[Cell]] = {}
    for winner, loser in contests(shape, across):
        beaten[winner] = beaten.get(winner, frozenset()) | {loser}
    return _all_win(tuple(beaten.values()))


@cache
def _all_win(losers: tuple[frozenset[Cell], ...]) -> float:
    """The chance that random scores put each winner above its losers, given each one's losers.

    The highest score must be a winner's. With that one removed, the same holds for the rest.
    """
    if not losers:
        return 1.0
    ways = 0.0
    for own, count in Counter(losers).items():
        place = losers.index(own)
        ways += count * _all_win(losers[:place] + losers[place + 1 :])
    return ways / (len(losers) + len(frozenset().union(*losers)))


def _chance(measured: Measurement) -> float:
    measure = measured.measure
    chances: list[float] = []
    for section in measured.sections:
        cases: dict[str | None, float] = {}
        for example in section.examples:
            case = example.case_in(measure)
            own = chance_of(section.method.guessing, measure.across, example.shape)
            cases[case] = cases.get(case, 1.0) * own
        chances += [chance for case, chance in cases.items() if case is not None]
    return 100 * math.fsum(chances) / len(chances) if chances else 0.0


def _in_caption_order(measured: Measurement, key: str) -> float | None:
    scored = [row for row in measured.rows if row.is_scored]
    if not scored or not all(key in row.details for row in scored):
        return None
    return measured.percent(measured.all_of(bool(row.details.get(key)) for row in measured.rows))


def _right_when_blind(measured: Measurement) -> Flags | None:
    scored = [row for row in measured.rows if row.is_scored]
    if not scored or any(row.blind_scores is None for row in scored):
        return None
    blinded = (replace(row, scores=row.blind_scores) for row in measured.rows)
    return measured.all_of(row.is_right(measured.measure.across) for row in blinded)


def _text_only(measured: Measurement) -> float | None:
    tags = [row.example.tags for row in measured.rows]
    if not tags or not all(BLIND_RIGHT in own or BLIND_WRONG in own for own in tags):
        return None
    return measured.percent(measured.all_of(BLIND_RIGHT in own for own in tags))


def _shorter_caption(measured: Measurement) -> float | None:
    """Lengths are in characters, and a tie is wrong, as it is for a model."""
    examples = [row.example for row in measured.rows]
    if not examples or any(len(example.images) > 1 for example in examples):
        return None
    wins = []
    for example in examples:
        lengths, true = list(map(len, example.captions)), example.true_captions
        wins.append(max(lengths[:true]) < min(lengths[true:], default=math.inf))
    score = measured.percent(measured.all_of(wins))
    # The rule ranks captions, so its chance is a ranking's whatever the model's scorer is.
    by_row = [chance_of("ranking", "both", example.shape) for example in examples]
    chance = 100 * float(measured.weights @ np.multiply.reduceat(by_row, measured.starts))
    return score if score > chance + 1e-9 else None
