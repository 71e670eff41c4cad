"""The seeded order in which a run that may stop early scores a benchmark's images."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from pytest_vlmcomp.examples.example import Subset
from pytest_vlmcomp.examples.measure import Measure
from pytest_vlmcomp.examples.sampling import drawn_as, shuffled
from pytest_vlmcomp.runs.settings import DEFAULT_BATCH_SIZE

IMAGES_PER_METRIC = 80
"""A pass waits until each metric has had this many images, which shows a loss of 30 points."""
_DRAWS_PER_IMAGE = 3
"""A small subset gets an image at least this often, whether the draws bring one or not."""
_GROWTH = 1.08
"""The verdicts are looked at each time that the images scored have grown by this factor."""


@dataclass(frozen=True, slots=True)
class Look:
    """A point at which the run may stop."""

    images: int
    draws: int
    """How many of the draws fall within those images."""
    may_pass: bool


@dataclass(frozen=True, slots=True)
class DrawOrder:
    places: dict[str, int]
    """Each image's place in the order, by `drawn_as`."""
    rows: list[int]
    """How many rows the image in each place has."""
    draws: list[int]
    """The place of each draw's image."""
    looks: list[Look]


def draw_order(subsets: Sequence[Subset], seed: int) -> DrawOrder:
    """Draws are with replacement and in proportion to rows, and as many as there are images.

    The order does not depend on the batch size, the workers or the order of a table's rows.
    """
    generator = random.Random(seed)
    rows = Counter(drawn_as(example) for subset in subsets for example in subset.examples)
    images = shuffled(sorted(rows), generator)
    draws = generator.choices(images, [rows[image] for image in images], k=len(images))
    first_draw = dict.fromkeys(images, len(draws))
    first_draw |= {image: number for number, image in reversed(list(enumerate(draws)))}
    images.sort(key=first_draw.__getitem__)

    due, required = dict(first_draw), set()
    for subset in subsets:
        for measure in subset.measures:
            for number, image in enumerate(_required(subset, measure, images)):
                due[image] = min(due[image], _DRAWS_PER_IMAGE * number)
                required.add(image)
    images.sort(key=due.__getitem__)
    places = {image: place for place, image in enumerate(images)}
    last_required = max(map(places.__getitem__, required), default=0)

    looks: list[Look] = []
    in_unit = 0
    for place, image in enumerate(images):
        if due[image] >= len(draws):
            break
        # Looks fall between units of the usual size, so that no work is wasted.
        if in_unit and in_unit + rows[image] > DEFAULT_BATCH_SIZE:
            in_unit = 0
            if not looks or place >= _GROWTH * looks[-1].images:
                looks.append(Look(place, due[image], place > last_required))
        in_unit += rows[image]
    return DrawOrder(places, [rows[i] for i in images], [places[i] for i in draws], looks)


def _required(subset: Subset, measure: Measure, images: Sequence[str]) -> list[str]:
    """The first of `images` that a metric has. A macro mean takes them from its groups in turn."""
    places = {image: place for place, image in enumerate(images)}
    groups: dict[str, set[str]] = {}
    for example in subset.examples:
        if example.case_in(measure) is not None:
            group = (example.group or "") if subset.rules.macro else ""
            groups.setdefault(group, set()).add(drawn_as(example))
    turns = zip_longest(*(sorted(groups[name], key=places.__getitem__) for name in sorted(groups)))
    in_turn = dict.fromkeys(image for turn in turns for image in turn if image is not None)
    return list(in_turn)[: max(IMAGES_PER_METRIC, len(groups))]
