"""Seeded choices that come out the same on every machine."""

import random
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

from pytest_vlmcomp.examples.example import Example, Subset
from pytest_vlmcomp.files.storage import digest_of

T = TypeVar("T")


def limit_rows(subset: Subset, limit: int | None, seed: int) -> Subset:
    """Keep at most `limit` rows, in their order, taking whole images while they fit.

    An image's rank depends on the seed and its name alone. So subsets pick the same images, a
    smaller sample lies inside a larger one, and adding rows does not reshuffle the others.
    """
    if limit is None or len(subset.examples) <= limit:
        return subset
    counted = [example for example in subset.examples if example.counted]
    rank = {name: digest_of([seed, name]) for name in set(map(drawn_as, counted))}
    ranked = sorted(counted, key=lambda example: (rank[drawn_as(example)], example.id))
    # Never cut a bundle, since a part is easier than the whole. At least one bundle is kept.
    ends = [
        end
        for end, (row, following) in enumerate(pairwise(ranked), 1)
        if not any(row.bundles) or drawn_as(row) != drawn_as(following)
    ] + [len(ranked)]
    end = max((end for end in ends if end <= limit), default=ends[0])
    chosen = {example.id for example in ranked[:end]}
    return replace(
        subset,
        examples=tuple(example for example in counted if example.id in chosen),
        is_sample=subset.is_sample or len(counted) > limit,
    )


def drawn_as(example: Example) -> str:
    """Rows with the same key are sampled together: a bundle, or else the rows of one image."""
    return next(filter(None, example.bundles), example.images[0].name)


def shuffled(items: Iterable[T], generator: random.Random) -> list[T]:
    # Python promises a stable sequence from random(), but not from shuffle() or sample().
    return sorted(items, key=lambda _: generator.random())
