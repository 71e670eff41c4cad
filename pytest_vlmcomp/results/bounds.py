"""One-sided bounds on a loss of accuracy, by image. docs/statistics.md has the method.

Raising a margin never raises a bound: each step below keeps that order.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from pytest_vlmcomp.results.measurements import Flags, Floats, Labels

FALSE_PASS_RATE = 0.04
"""Stopping early takes the remaining 1% of the 5% that the gate allows."""
FEWEST_IMAGES = 20
"""Margins are not used with fewer."""
FEWEST_UNHARMED = 12
"""Other weights pass on so many images if no margin fell at all."""

_Z = NormalDist().inv_cdf(1 - FALSE_PASS_RATE)
_PSEUDO_WEIGHT = 2 / 3
"""How much the pseudo-image counts. This makes the bound match the exact binomial one."""
_WIDEST = 0.25
"""The largest margin that is a close call, in units of the base's mean margin."""
_UNSEEN = 1.5
"""With partial credit, the pseudo-image loses this many times the worst loss that was seen."""
_HEAVY_TIES = 0.25
"""Scores are too coarse if one value holds a larger share of the close calls."""
_ROUNDED = 0.9
"""New margins with a smaller share of the old ones' distinct values have been rounded."""
_SAME_SCALE = 0.05
"""Mean margins that differ by less than this are on one scale."""


@dataclass(frozen=True, slots=True)
class Pairs:
    """The same cases in the base and in the candidate."""

    old: Flags
    new: Flags
    weights: Floats
    clusters: Labels
    margins: tuple[Floats, Floats] | None = None
    """The old and the new, in units of the base's mean margin."""
    heaviest_row: float = 0.0
    """The weight of the heaviest case together with its copies, where there are copies."""
    may_be_one_model: bool = False
    """True unless the two runs are known to have different weights."""

    @property
    def images(self) -> int:
        return int(self.clusters.max()) + 1

    @property
    def flips(self) -> Floats:
        """1 for a broken case and -1 for a fixed one."""
        return self.old.astype(np.float64) - self.new

    @property
    def drop(self) -> float:
        """In points, on these rows."""
        return 100 * float(self.weights @ self.flips)

    def by_image(self, losses: Floats) -> Floats:
        return np.asarray(np.bincount(self.clusters, self.weights * losses), dtype=np.float64)

    def swapped(self) -> "Pairs":
        margins = self.margins and (self.margins[1], self.margins[0])
        return replace(self, old=self.new, new=self.old, margins=margins)


@dataclass(frozen=True, slots=True)
class Bound:
    """The most that was lost, in points."""

    loss: float
    with_outright_failures: float
    """The same if images of a kind that the sample missed may fail outright."""


def bound_of(pairs: Pairs) -> Bound:
    """The tightest of the bounds from flips and from margins."""
    outright = _typical_image(pairs)
    loss = cautious = upper_bound(pairs.by_image(pairs.flips), outright)
    for new in _at_each_scale(pairs):
        if smoothed := _partial_credit(pairs, new):
            by_image, pseudo_loss = smoothed
            loss = min(loss, upper_bound(by_image, pseudo_loss))
            cautious = min(cautious, upper_bound(by_image, max(pseudo_loss, outright)))
    if is_unharmed(pairs):
        loss = min(loss, 0.0)
    # The bound is never below the drop that these rows show.
    return Bound(max(pairs.drop, loss), max(pairs.drop, cautious))


def is_unharmed(pairs: Pairs) -> bool:
    """True if no row broke and no margin fell, on enough images to mean something."""
    if (pairs.old & ~pairs.new).any():
        return False
    if pairs.margins is None:
        return pairs.may_be_one_model
    old = pairs.margins[0]
    # A record keeps four digits, and float32 differs this much between machines.
    lowest = old - 1e-3 * np.abs(old) - 2e-4
    has_no_fall = any((new >= lowest).all() for new in _at_each_scale(pairs, 0.0))
    return has_no_fall and (pairs.may_be_one_model or pairs.images >= FEWEST_UNHARMED)


def upper_bound(by_image: Floats, pseudo_loss: float) -> float:
    """The empirical likelihood bound on the sum of the images' losses, in points.

    A pseudo-image that loses `pseudo_loss` is added. It stands for those that the sample missed.
    """
    values, counts = np.unique(np.append(by_image, pseudo_loss), return_counts=True)
    counts = counts - (1 - _PSEUDO_WEIGHT) * (values == pseudo_loss)
    shares, spread = counts / counts.sum(), np.ptp(values) or 1.0

    def reweighted(tilt: float) -> Floats:
        """The likeliest shares with a higher mean. A larger tilt moves more to the worst image."""
        tilted = shares / (values[-1] - values + spread * math.exp(-tilt))
        return np.asarray(tilted / tilted.sum(), dtype=np.float64)

    tilt = bisect(lambda tilt: 2 * counts @ np.log(shares / reweighted(tilt)) > _Z**2, -20, 20)
    return min(100.0, 100 * len(by_image) * float(values @ reweighted(tilt)))


def images_to_decide(pairs: Pairs, limit: float) -> int | None:
    """How many images like these give a verdict four times in five. None if too many.

    It must hold both if the true loss is the one seen here, and allowing for that being uncertain.
    """
    losses, pseudo_loss = 100 * pairs.by_image(pairs.flips), 100 * _typical_image(pairs)
    error = math.sqrt(np.sum((losses - losses.mean()) ** 2) + _PSEUDO_WEIGHT * pseudo_loss**2)
    for times in np.geomspace(1.2, 1000, 80):
        later_error = error / math.sqrt(times)
        passes_below = limit - _Z * later_error - 2 * pseudo_loss / times
        fails_above = max(limit, _Z * later_error)
        outlooks = [NormalDist(pairs.drop, later_error)]
        outlooks.append(NormalDist(pairs.drop, math.hypot(error, later_error)))
        # 15% undecided, not 20%, since the spread that these rows show is uncertain too.
        if all(each.cdf(fails_above) - each.cdf(passes_below) <= 0.15 for each in outlooks):
            images = max(FEWEST_IMAGES, math.ceil(times * pairs.images))
            return int(images + -images % 10 ** max(0, len(str(images)) - 2))
    return None


def bisect(is_past: Callable[[float], bool], low: float, high: float) -> float:
    """The point between `low` and `high` at which `is_past` becomes true."""
    for _ in range(36):
        middle = (low + high) / 2
        low, high = (low, middle) if is_past(middle) else (middle, high)
    return high


def _at_each_scale(pairs: Pairs, tolerance: float = _SAME_SCALE) -> list[Floats]:
    """The new margins as they are and, if their scale is another, brought to the base's."""
    if pairs.margins is None:
        return []
    old, new = pairs.margins
    scale = np.abs(new).mean() / (np.abs(old).mean() or 1)
    return [new, new / scale] if scale and abs(scale - 1) > tolerance else [new]


def _partial_credit(pairs: Pairs, new: Floats) -> tuple[Floats, float] | None:
    """Each image's loss, and the pseudo-image's, when close calls count as partly right.

    None where margins could mislead.
    """
    assert pairs.margins is not None
    old = pairs.margins[0]
    # Where a few images hold most of the weight, there are fewer than there seem to be.
    is_lopsided = np.sum(np.bincount(pairs.clusters, pairs.weights) ** 2) > 2 / FEWEST_IMAGES
    # Rounding moves margins both ways alike, yet loses rows, because a tie is wrong.
    is_rounded = _distinct(new) < _ROUNDED * len(np.unique(old.round(3)))
    if pairs.images < FEWEST_IMAGES or is_lopsided or is_rounded:
        return None
    # The share of close calls shrinks as images grow, so the bias falls faster than the error.
    rank = min(len(old) - 1, math.ceil(len(old) / math.sqrt(pairs.images)))
    edge = float(np.partition(np.abs(old), rank)[rank])
    steps = np.rint(100 * old[np.abs(old) <= 1.005 * edge] / (edge or 1))
    if not edge or np.unique(steps, return_counts=True)[1].max() > max(2, _HEAVY_TIES * len(steps)):
        return None
    width = min(_WIDEST, edge)
    losses = (np.clip(old, -width, width) - np.clip(new, -width, width)) / (2 * width)
    losses[(old > width) & ~pairs.new] = 1
    by_image = pairs.by_image(losses)
    largest_fall = min(1.0, float((old - new).max()) / (2 * width))
    heaviest = max(pairs.heaviest_row, float(pairs.weights.max()))
    return by_image, _UNSEEN * max(float(by_image.max()), largest_fall * heaviest, 0.0)


def _distinct(margins: Floats) -> int:
    """How many values there are. Repeats of the commonest count too: they show no rounding."""
    counts = np.unique(margins.round(3), return_counts=True)[1]
    return len(counts) + int(counts.max()) - 1


def _typical_image(pairs: Pairs) -> float:
    """The weight of the image that a random case belongs to, or of the heaviest case."""
    by_image = np.bincount(pairs.clusters, pairs.weights)
    return float(max(by_image @ by_image, pairs.weights.max()))
