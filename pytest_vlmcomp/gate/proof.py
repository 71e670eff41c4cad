"""One-sided 95% bounds on a loss of accuracy, by image. docs/statistics.md has the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from pytest_vlmcomp.results.measurements import Flags, Floats, Labels

CONFIDENCE = 0.95
FEWEST_IMAGES = 20
"""Nothing is proved from fewer, unless the scores are identical."""

_WIDEST = 0.25
"""The limit of a close call, as a share of the mean margin's size."""
_HEAVY_TIES = 0.25
"""The share of the close calls that one value may hold."""
_ROUNDED = 0.9
"""New margins with under this share of the old ones' distinct values have been rounded."""
_SURPRISING = 0.02
"""Flips that the margins' moves would give more seldom than this are not explained by them."""
_LARGE_MOVES = 0.2
"""Where a typical move costs more credit, partial credit saves too little to risk its bias."""
_SLIGHT = 0.02
"""Noise, as a share of the mean margin's size. 8-bit weights add about half as much to SigLIP."""


@dataclass(frozen=True, slots=True)
class Pairs:
    """The same cases in the record and in the run."""

    old: Flags
    new: Flags
    weights: Floats
    clusters: Labels
    margins: Sequence[tuple[Labels, Floats, Floats]] = ()
    """For each set of cases that share a scale: their places, old margins and new margins."""

    @property
    def images(self) -> int:
        return int(self.clusters.max()) + 1

    @property
    def flips(self) -> Floats:
        """1 for a broken case and -1 for a fixed one."""
        return self.old.astype(np.float64) - self.new

    @property
    def drop(self) -> float:
        return 100 * float(self.weights @ self.flips)


@dataclass(frozen=True, slots=True)
class Loss:
    """What each image lost and what it weighs, as shares of the metric."""

    by_image: Floats
    weights: Floats
    unseen: float
    """What one more, imagined image loses. It stands for those that the sample missed."""

    def at_most(self, times: float = 1.0) -> float:
        """The bound in points, had each image been seen so many times.

        It is the upper quantile of the mean under Dirichlet weights, from three moments.
        """
        from scipy.special import gammaincinv

        total = times + self.unseen
        mean = (times * self.by_image.sum() + self.unseen) / total
        gaps, last = self.by_image - mean * self.weights, self.unseen * (1 - mean)
        variance = times * (gaps @ gaps) + last**2
        third = 2 * (times * (gaps**2 @ gaps) + last**3)
        deviations = NormalDist().inv_cdf(CONFIDENCE)
        if third > 1e-3 * variance**1.5 > 0:
            shape = 4 * variance**3 / third**2
            deviations = (gammaincinv(shape, CONFIDENCE) - shape) / math.sqrt(shape)
        return 100 * min(1.0, float(mean + deviations * math.sqrt(variance) / total))

    def at_least(self, times: float = 1.0) -> float:
        return -Loss(-self.by_image, self.weights, 0.0).at_most(times)


@dataclass(frozen=True, slots=True)
class Bound:
    """The most that was lost, in points."""

    loss: float
    with_outright_failures: float
    """If images of a kind that the sample missed may fail outright."""
    uses_margins: bool

    def rules_out(self, limit: float, images: int) -> bool:
        return self.loss <= limit and images >= FEWEST_IMAGES


def flip_loss(pairs: Pairs) -> Loss:
    """From right and wrong alone."""
    return _loss(pairs, pairs.flips, _outright(pairs.weights, pairs.clusters))


def bound_of(pairs: Pairs) -> Bound:
    smooth = _margin_loss(pairs)
    loss = smooth or flip_loss(pairs)
    outright = replace(loss, unseen=max(loss.unseen, _outright(pairs.weights, pairs.clusters)))
    # Whatever the margins say, these rows did lose what they lost.
    most = max(pairs.drop, loss.at_most())
    return Bound(most, max(most, outright.at_most()), uses_margins=smooth is not None)


def cases_to_decide(pairs: Pairs, limit: float) -> int | None:
    """About how many cases like these would rule out the limit or show it. None if too many."""
    flips = flip_loss(pairs)
    smooth = _margin_loss(pairs, min(FEWEST_IMAGES, pairs.images)) or flips
    for times in np.geomspace(max(1.2, FEWEST_IMAGES / pairs.images), 1000, 50):
        if pairs.drop > limit:
            is_decided = flips.at_least(times) > limit
        else:
            is_decided = min(smooth.at_most(times), flips.at_most(times)) <= limit
        if is_decided:
            cases = math.ceil(times * len(pairs.old))
            return int(cases + -cases % 10 ** max(0, len(str(cases)) - 2))
    return None


def provable(pairs: Pairs) -> float:
    """The limit that a slight change to the old margins would meet nine times in ten."""
    generator, bounds = np.random.default_rng(0), []
    for _ in range(10):
        new, margins = pairs.old.copy(), []
        for places, old, _ in pairs.margins:
            noise = generator.normal(0, _SLIGHT * np.abs(old).mean(), len(old))
            moved = old + noise * (old != 0)
            new[places] ^= moved * old < 0
            margins.append((places, old, moved))
        bounds.append(bound_of(replace(pairs, new=new, margins=margins)).loss)
    return sorted(bounds)[-2]


def _margin_loss(pairs: Pairs, fewest_images: int = FEWEST_IMAGES) -> Loss | None:
    """With close calls given partial credit, wherever the margins allow it."""
    # Where a few images hold most of the weight, there are fewer than there seem to be.
    if np.sum(np.bincount(pairs.clusters, pairs.weights) ** 2) > 2 / fewest_images:
        return None
    losses, unseen = pairs.flips, 0.0
    by_flips = np.ones(len(losses), dtype=bool)
    for places, old, new in pairs.margins:
        images = len(np.unique(pairs.clusters[places]))
        if images < fewest_images:
            continue
        if smoothed := _smoothed(old, new, pairs.old[places], pairs.new[places], images):
            losses[places], largest_move = smoothed
            by_flips[places] = False
            unseen = max(unseen, largest_move * pairs.weights[places].max())
    if by_flips.all():
        return None
    if by_flips.any():
        unseen = max(unseen, _outright(pairs.weights[by_flips], pairs.clusters[by_flips]))
    loss = _loss(pairs, losses, unseen)
    return replace(loss, unseen=max(unseen, float(np.abs(loss.by_image).max())))


def _smoothed(
    old: Floats, new: Floats, was_right: Flags, is_right: Flags, images: int
) -> tuple[Floats, float] | None:
    """Each case's loss of credit, and the most that any case's move would cost a close call."""
    from scipy.special import pdtrc

    if not (old.any() and new.any()):
        return None
    old, new = old / np.abs(old).mean(), new / np.abs(new).mean()
    # Rounding moves margins both ways alike, yet loses rows, because a tie is wrong.
    if len(np.unique(new.round(3))) < _ROUNDED * len(np.unique(old.round(3))):
        return None
    # The share of close calls shrinks as images grow, so the bias falls faster than the error.
    rank = min(len(old) - 1, math.ceil(len(old) / math.sqrt(images)))
    width = _WIDEST
    for margins in (old, new):
        edge = float(np.partition(np.abs(margins), rank)[rank])
        steps = np.rint(100 * margins[np.abs(margins) <= 1.005 * edge] / (edge or 1))
        if np.unique(steps, return_counts=True)[1].max() > max(2, _HEAVY_TIES * len(steps)):
            return None
        width = min(width, edge)

    def credit(margins: Floats, right: Flags) -> Floats:
        return np.where(margins == 0, right, np.clip(0.5 + margins / (2 * width), 0, 1))

    losses = credit(old, was_right) - credit(new, is_right)
    flips = np.count_nonzero(was_right != is_right)
    if flips and pdtrc(flips - 1, np.abs(losses).sum()) < _SURPRISING:
        return None
    if losses @ losses > _LARGE_MOVES * np.abs(losses).sum():
        return was_right.astype(np.float64) - is_right, 1.0
    return losses, min(1.0, float(np.abs(old - new).max()) / (2 * width))


def _loss(pairs: Pairs, by_case: Floats, unseen: float) -> Loss:
    by_image = np.bincount(pairs.clusters, pairs.weights * by_case)
    weights = np.bincount(pairs.clusters, pairs.weights)
    return Loss(by_image.astype(np.float64), weights.astype(np.float64), unseen)


def _outright(weights: Floats, clusters: Labels) -> float:
    """The weight of the image that a random case belongs to, or of the heaviest case."""
    by_image = np.bincount(clusters, weights)
    return float(max(by_image @ by_image / by_image.sum(), weights.max()))
