"""What a model that guesses would score."""

from collections import Counter
from functools import cache

from pytest_vlmcomp.examples.measure import Across, Cell, Shape, contests
from pytest_vlmcomp.scoring.scorer import Guessing


@cache
def chance_of(guessing: Guessing, across: Across, shape: Shape) -> float:
    """The probability that one row is right."""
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
    """Given each winner's losers: the highest of them all must be a winner, and so on down."""
    if not losers:
        return 1.0
    ways = sum(
        count * _all_win(losers[:place] + losers[place + 1 :])
        for own, count in Counter(losers).items()
        for place in [losers.index(own)]
    )
    return ways / (len(losers) + len(frozenset().union(*losers)))
