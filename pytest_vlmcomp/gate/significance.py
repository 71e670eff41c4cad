"""The one-sided sign-flip test by image, and how the false-alarm rate is shared out."""

import bisect
import math
from collections.abc import Mapping

import numpy as np

from pytest_vlmcomp.results.measurements import Flags, Floats, Labels

FALSE_ALARM_RATE = 0.05
SMALLEST_P = 1e-10
"""Reported in place of anything smaller, which the tails that are cut off would blur."""

_STEPS = 4000
"""Grid steps per standard deviation, where rows have unequal weights."""
_NEGLIGIBLE = 1e-18


def levels(is_total: Mapping[str, bool]) -> dict[str, float]:
    """Half of the rate goes to the totals and half to the rest, in equal shares within each."""
    kinds = list(is_total.values())
    counts = {kind: kinds.count(kind) for kind in set(kinds)}
    return {name: FALSE_ALARM_RATE / len(counts) / counts[kind] for name, kind in is_total.items()}


def drop_p_value(old: Flags, new: Flags, weights: Floats, clusters: Labels) -> float:
    """The chance of a drop this large if each image's net change were as likely to be a gain.

    The distribution is computed, not sampled. It is exact for equal weights; for a macro mean it
    is on a grid, and the rounding counts against significance.
    """
    if np.ptp(weights) == 0:
        losses = _losses(old, new, np.ones_like(weights), clusters)
    else:
        losses = _losses(old, new, weights, clusters)
        losses *= _STEPS / (np.linalg.norm(losses) or 1)
    sizes = np.rint(np.abs(losses))
    errors = np.abs(losses) - sizes
    slack = min(np.abs(errors).sum(), 5 * np.linalg.norm(errors))
    # The signed sum is twice the sum of the sizes that point down, less the sum of all.
    needed = math.ceil((losses.sum() - slack + sizes.sum()) / 2 - 1e-6)
    first, probabilities = _subset_sums(sizes[sizes > 0].astype(np.int64))
    return float(np.clip(probabilities[max(0, needed - first) :].sum(), SMALLEST_P, 1))


def significant_drop(
    old: Flags, new: Flags, weights: Floats, clusters: Labels, level: float
) -> float | None:
    """The smallest drop, in points, that would be significant amid the flips that cancel out.

    Exact for independent rows of equal weight. Otherwise the flips are restated as that many such
    rows. None if it would take more images than had anything to lose.
    """
    from scipy.special import bdtrc

    losses = _losses(old, new, weights, clusters)
    row = float(np.sum(weights**2))
    noise = min(np.sum(losses[losses > 0] ** 2), np.sum(losses[losses < 0] ** 2))
    pairs = round(float(noise) / row**2)

    def is_significant(net: int) -> bool:
        return bool(bdtrc(pairs + net - 1, 2 * pairs + net, 0.5) <= level)

    most = min(len(np.unique(clusters[old])), int(weights[old].sum() / row + 1e-6))
    net = 1 + bisect.bisect_left(range(1, most + 1), True, key=is_significant)
    return 100 * net * row if net <= most else None


def _losses(old: Flags, new: Flags, weights: Floats, clusters: Labels) -> Floats:
    """Each image's net drop, where it has one."""
    losses = np.bincount(clusters, weights * (old.astype(np.float64) - new))
    return np.asarray(losses[np.abs(losses) > 1e-14], dtype=np.float64)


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
    # scipy.stats takes a second to import, which is too much of a cached run.
    from scipy.special import gammaln

    factorials = gammaln(np.arange(1, tosses + 2))
    logs = factorials[-1] - factorials - factorials[::-1] - tosses * math.log(2)
    return _without_tails(np.exp(logs))


def _without_tails(probabilities: Floats) -> tuple[int, Floats]:
    kept = np.flatnonzero(probabilities > _NEGLIGIBLE)
    return int(kept[0]), probabilities[kept[0] : kept[-1] + 1]
