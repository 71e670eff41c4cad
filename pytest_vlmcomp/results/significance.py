"""The one-sided sign-flip test by image, and Holm's correction for several of them."""

import math
from collections.abc import Mapping

import numpy as np

from pytest_vlmcomp.results.bounds import Pairs
from pytest_vlmcomp.results.measurements import Floats, Labels

FALSE_ALARM_RATE = 0.05
SMALLEST_P = 1e-10
"""Reported in place of anything smaller, which the tails that are cut off would blur."""

_STEPS = 4000
"""Grid steps per standard deviation, where rows have unequal weights."""
_NEGLIGIBLE = 1e-18


def holm(p_values: Mapping[str, float]) -> set[str]:
    """The significant tests. The chance that any of them is a false alarm is at most 5%."""
    significant: set[str] = set()
    for key in sorted(p_values, key=p_values.__getitem__):
        if p_values[key] * (len(p_values) - len(significant)) > FALSE_ALARM_RATE * (1 + 1e-9):
            break
        significant.add(key)
    return significant


def p_values(pairs: Pairs) -> tuple[float, float]:
    """The chances of so large a drop, and of so large a gain, if each image could go either way.

    The distribution is computed, not sampled. It is exact for equal weights; for a macro mean it
    is on a grid, and the rounding counts against significance.
    """
    losses = pairs.by_image(pairs.flips)
    losses = losses[np.abs(losses) > 1e-14]
    is_even = np.ptp(pairs.weights) == 0
    losses /= pairs.weights[0] if is_even else (np.linalg.norm(losses) or 1) / _STEPS
    sizes = np.rint(np.abs(losses))
    errors = np.abs(losses) - sizes
    slack = min(np.abs(errors).sum(), 5 * np.linalg.norm(errors))
    first, probabilities = _subset_sums(sizes[sizes > 0].astype(np.int64))

    def tail(signed_sum: float) -> float:
        # The signed sum is twice the sum of the sizes that point one way, less the sum of all.
        needed = math.ceil((signed_sum - slack + sizes.sum()) / 2 - 1e-6)
        return float(np.clip(probabilities[max(0, needed - first) :].sum(), SMALLEST_P, 1))

    return tail(losses.sum()), tail(-losses.sum())


def _subset_sums(sizes: Labels) -> tuple[int, Floats]:
    """The distribution of the sum of a random half: its lowest value, and the probabilities."""
    first, probabilities = 0, np.ones(1)
    for size, count in zip(*np.unique(sizes, return_counts=True), strict=True):
        fewest, chances = _heads(int(count))
        spread = np.zeros(len(probabilities) + size * (len(chances) - 1))
        for heads, chance in enumerate(chances):
            spread[heads * size : heads * size + len(probabilities)] += chance * probabilities
        skipped, probabilities = _without_tails(spread)
        first += int(size) * fewest + skipped
    return first, probabilities


def _heads(tosses: int) -> tuple[int, Floats]:
    """The binomial distribution of fair coins: its lowest value, and the probabilities."""
    # scipy.stats takes a second to import, which is too much of a cached run.
    from scipy.special import gammaln

    factorials = gammaln(np.arange(1, tosses + 2))
    logs = factorials[-1] - factorials - factorials[::-1] - tosses * math.log(2)
    return _without_tails(np.exp(logs))


def _without_tails(probabilities: Floats) -> tuple[int, Floats]:
    kept = np.flatnonzero(probabilities > _NEGLIGIBLE)
    return int(kept[0]), probabilities[kept[0] : kept[-1] + 1]
