"""Seeded choices that come out the same on every machine."""

import random
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from pytest_vlmcomp.examples.example import Subset
from pytest_vlmcomp.files.digests import digest_of

T = TypeVar("T")


def limit_rows(subset: Subset, limit: int | None, seed: int) -> Subset:
    """Keep at most `limit` rows, in their order, taking whole images while they fit.

    An image's rank depends on the seed and its name alone. So subsets pick the same images, a
    smaller sample lies inside a larger one, and adding rows does not reshuffle the others.
    """
    if limit is None or len(subset.examples) <= limit:
        return subset
    counted = [example for example in subset.examples if example.counted]
    names = {example.images[0].name for example in counted}
    rank = {name: digest_of([seed, name]) for name in names}
    ranked = sorted(counted, key=lambda example: (rank[example.images[0].name], example.id))
    chosen = {example.id for example in ranked[:limit]}
    return replace(
        subset,
        examples=tuple(example for example in counted if example.id in chosen),
        is_sample=subset.is_sample or len(counted) > limit,
    )


def shuffled(items: Iterable[T], generator: random.Random) -> list[T]:
    # Python promises a stable sequence from random(), but not from shuffle() or sample().
    return sorted(items, key=lambda _: generator.random())
