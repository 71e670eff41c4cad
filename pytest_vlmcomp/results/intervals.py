"""95% intervals, in percent, that allow for weights and for rows that share an image."""

import math
from statistics import NormalDist

import numpy as np

from pytest_vlmcomp.results.measurements import Flags, Floats, Labels

_Z = NormalDist().inv_cdf(0.975)


def accuracy_interval(right: Flags, weights: Floats, clusters: Labels) -> tuple[float, float]:
    """Wilson's interval, at the number of independent rows that would vary as much."""
    if not len(right):
        return 0.0, 100.0
    share = float(weights[right].sum() / weights.sum())
    variance = _variance(right.astype(np.float64), weights, clusters)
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
    old: Flags, new: Flags, weights: Floats, clusters: Labels
) -> tuple[float, float]:
    """Of new minus old, on the same rows."""
    changes = new.astype(np.float64) - old
    change = float(np.sum(weights * changes))
    # One imagined flip each way, as in Bonett and Price's interval: no flips is not certainty.
    imagined = 2 * float(np.sum(weights**2)) ** 2
    half = _Z * math.sqrt(_variance(changes, weights, clusters) + imagined)
    return 100 * max(-1.0, change - half), 100 * min(1.0, change + half)


def _variance(values: Floats, weights: Floats, clusters: Labels) -> float:
    """The cluster-robust variance of a weighted mean."""
    residuals = weights * (values - np.sum(weights * values))
    return float(np.sum(np.bincount(clusters, residuals) ** 2))
