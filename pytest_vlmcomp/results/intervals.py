"""95% intervals, in percent, that allow for weights, for rows that share an image, and for draws.

Flags have an entry for each case, or a line of them for each draw of the demonstrations.
"""

import math
from statistics import NormalDist

import numpy as np

from pytest_vlmcomp.results.measurements import Flags, Floats, Labels

_MISS = 0.05
_Z = NormalDist().inv_cdf(1 - _MISS / 2)


def accuracy_interval(right: Flags, weights: Floats, clusters: Labels) -> tuple[float, float]:
    """Wilson's interval, at the number of independent rows that would vary as much."""
    if not right.size:
        return 0.0, 100.0
    values = np.atleast_2d(right).astype(np.float64)
    share = min(1.0, float(np.sum(weights * values.mean(axis=0))))
    variance = _variance(values, weights, clusters, _MISS)
    if variance > 1e-20:
        rows = min(share * (1 - share) / variance, 1 / float(np.sum(weights**2)))
    else:
        # No spread to learn from, so each image counts as one row.
        rows = 1 / float(np.sum(np.bincount(clusters, weights) ** 2))
    centre = share + _Z**2 / (2 * rows)
    half = _Z * math.sqrt(share * (1 - share) / rows + (_Z / (2 * rows)) ** 2)
    scale = 100 / (1 + _Z**2 / rows)
    return (
        max(0.0, scale * (centre - half)) if right.any() else 0.0,
        100.0 if right.all() else min(100.0, scale * (centre + half)),
    )


def change_interval(
    old: Flags, new: Flags, weights: Floats, clusters: Labels, comparisons: int = 1
) -> tuple[float, float]:
    """Of new minus old, on the same rows. That many such intervals hold together (Bonferroni)."""
    changes = np.atleast_2d(new.astype(np.float64) - old)
    change, miss = float(np.sum(weights * changes.mean(axis=0))), _MISS / comparisons
    if (images := len(np.unique(clusters))) < 2:
        return -100.0, 100.0
    # One imagined flip each way, as in Bonett and Price's interval: no flips is not certainty.
    imagined = 2 * float(np.sum(weights**2)) ** 2
    widening = images / (images - 1) * _student(images, miss)
    variance = _variance(changes, weights, clusters, miss, widening) + imagined
    half = NormalDist().inv_cdf(1 - miss / 2) * math.sqrt(variance)
    return 100 * max(-1.0, change - half), 100 * min(1.0, change + half)


def _student(count: int, miss: float) -> float:
    """The factor on a variance that turns the normal quantile into Student's, for few values."""
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, miss / 2) / NormalDist().inv_cdf(miss / 2)) ** 2


def _variance(
    values: Floats, weights: Floats, clusters: Labels, miss: float, widening: float = 1.0
) -> float:
    """Of the mean over draws and cases, widened so that the normal quantile for `miss` holds."""
    draws, by_case = len(values), values.mean(axis=0)
    of_rows = widening * _clustered(by_case, weights, clusters)
    if draws == 1:
        return of_rows
    # What varies with row and draw together is in both parts, and is counted once.
    of_draws = _student(draws, miss) * float(np.var(values @ weights, ddof=1)) / draws
    both = sum(_clustered(own - by_case, weights, clusters) for own in values)
    return max(of_rows, max(0.0, of_rows - both / (draws * (draws - 1))) + of_draws)


def _clustered(values: Floats, weights: Floats, clusters: Labels) -> float:
    """The cluster-robust variance of a weighted mean."""
    residuals = weights * (values - np.sum(weights * values))
    return float(np.sum(np.bincount(clusters, residuals) ** 2))
