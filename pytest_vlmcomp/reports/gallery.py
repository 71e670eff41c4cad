"""Every example of a page as data for its script, and which pictures the page needs most."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, get_args

import numpy as np

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.measure import Across, Shape, contests
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.gate.verdict import Change
from pytest_vlmcomp.reports.printable import shortened
from pytest_vlmcomp.reports.view import Condition, row_key
from pytest_vlmcomp.results.measurements import Floats, Measurement
from pytest_vlmcomp.results.outcome import Outcome

Data = dict[str, Any]

_PICTURED_IN_EACH_VIEW = 4
_BROKEN, _FIXED, _WRONG, _RIGHT = range(4)


class Gallery:
    """Each example, picture and shape is stored once, and referred to by its number."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self.examples: list[Example] = []
        self._numbers: dict[tuple[str, ...], int] = {}
        self._conditions = list(map(self._add, conditions))
        self.pictures: dict[Picture, int] = {}
        self._images = [
            [self.pictures.setdefault(picture, len(self.pictures)) for picture in example.images]
            for example in self.examples
        ]

    def data(self) -> Data:
        shapes: dict[Shape, int] = {}
        columns = [  # Columns compress better than rows. The script reads them by position.
            [shortened(each.benchmark) for each in self.examples],
            [shortened(each.subset) for each in self.examples],
            [shortened(each.id) for each in self.examples],
            [list(map(shortened, each.captions)) for each in self.examples],
            self._images,
            [[shortened(tag) for tag in (each.group, *each.tags) if tag] for each in self.examples],
            [shapes.setdefault(each.shape, len(shapes)) for each in self.examples],
        ]
        return {
            "conditions": self._conditions,
            "columns": columns,
            "pictures": [shortened(picture.name) for picture in self.pictures],
            "shapes": list(map(_shape, shapes)),
        }

    def pictures_by_need(self, withheld: Container[str]) -> list[int]:
        """Picture numbers in order of need: a few for each view, then broken examples first."""
        firsts: dict[tuple[str, bool], Data] = {}
        cases, priorities = [], []
        for listing in (listing for each in self._conditions for listing in each["listings"]):
            first = firsts.setdefault((listing["metrics"][0], listing["isCounted"]), listing)
            cases += listing["cases"]
            priorities += _priorities(listing, first).tolist()
        order = np.argsort(priorities, kind="stable").tolist()
        rows = [n for at in order for n in cases[at] if self.examples[n].benchmark not in withheld]
        return list(dict.fromkeys(picture for row in rows for picture in self._images[row]))

    def _add(self, condition: Condition) -> Data:
        numbers = {id(outcome): self._number(outcome) for outcome in condition.outcomes}
        scores: list[str | None] = [None] * len(self.examples)
        remarks = {}
        for outcome, number in zip(condition.outcomes, numbers.values(), strict=True):
            cells: tuple[float, ...] = sum(outcome.scores or (), ())
            scores[number] = ("%#.4g " * len(cells)) % cells
            if outcome.details or outcome.error:
                remarks[number] = _remarks(outcome)
        label, listings = shortened(condition.label), list(_listings(condition, numbers))
        return {"label": label, "scores": scores, "remarks": remarks, "listings": listings}

    def _number(self, outcome: Outcome) -> int:
        # A row whose image is missing has no digest of its captions.
        key = row_key(outcome) + (() if outcome.content else outcome.example.captions)
        number = self._numbers.setdefault(key, len(self.examples))
        if number == len(self.examples):
            self.examples.append(outcome.example)
        return number


def _shape(shape: Shape) -> Data:
    """Cells are numbered as a row's scores are listed: image by image."""
    return {
        "trueCaptions": shape.true_captions,
        "trueOf": [
            next((image for image in range(shape.images) if shape.is_true(image, caption)), None)
            for caption in range(shape.captions)
        ],
        "contests": {
            across: [[i * shape.captions + c for i, c in pair] for pair in contests(shape, across)]
            for across in get_args(Across)
        },
    }


def _remarks(outcome: Outcome) -> Data:
    details = outcome.details
    notes = [
        f"True caption as {place}: {'right' if details[key] else 'wrong'}."
        for key, place in (("true_first", "A"), ("true_second", "B"))
        if details.get(key) is not None
    ]
    if details.get("unreadable"):
        notes.append("An answer could not be read.")
    if details.get("truncated"):
        notes.append("A caption was cut at the model's context length.")
    quotes = [outcome.error, *(f"Reply: {reply}" for reply in details.get("replies", ()))]
    return {"notes": " ".join(notes), "quotes": [shortened(quote) for quote in quotes if quote]}


def _listings(condition: Condition, numbers: Mapping[int, int]) -> Iterator[Data]:
    """The cases of each measure of each subset, and the subset's rows that do not count."""
    changes = {v.name: v.change for v in condition.judgement.verdicts if v.change}
    own = {f"{s.benchmark}/{m.name}" for s in condition.run.sections for m in s.measures}
    totals = [name for name in {**condition.measurements, **changes} if name not in own]
    for section in condition.run.sections:
        for measure in section.measures:
            measured = condition.measurements[f"{section.benchmark}/{measure.name}"]
            names = [measured.name]
            if measure.is_main:
                names += [name for name in totals if name.startswith(f"{section.benchmark}/")]
            rows = [numbers[id(row)] for row in measured.rows]
            bounds = [*measured.starts.tolist(), len(rows)]
            listing = {
                "metrics": list(map(shortened, names)),
                "subset": f"{section.benchmark}/{section.subset}",
                "isMain": measure == section.main,
                "isCounted": True,
                "across": measure.across,
                "scorer": section.method.scorer,
                "cases": [rows[start:end] for start, end in pairwise(bounds)],
                "right": measured.right.astype(int).tolist(),
                "margins": _rounded(measured.margins.tolist()),
            }
            # A total repeats its subsets' flips, so it is used for a subset without a verdict.
            change = next((changes[name] for name in names if name in changes), None)
            yield listing | (_before(measured, change) if change else {})
            if measure == section.main and len(rows) < len(section.outcomes):
                counted = set(rows)
                rest = [row for row in section.outcomes if numbers[id(row)] not in counted]
                yield listing | {
                    "isCounted": False,
                    "cases": [[numbers[id(row)]] for row in rest],
                    "right": [int(row.is_right(measure.across)) for row in rest],
                    "margins": _rounded(row.margin(measure.across) for row in rest),
                }


def _before(measured: Measurement, change: Change) -> Data:
    """Whether each case was right in the baseline, and its margin there."""
    subset, flipped = measured.sections[0].subset, {*change.broken, *change.fixed}
    kept = measured.all_of((subset, row.example.id) not in flipped for row in measured.rows)
    before = {"was": (measured.right == kept).astype(int).tolist()}
    if margins := change.margins_before.get(subset):
        ids = (worst.example.id for worst in measured.outcomes)
        return before | {"before": _rounded(margins.get(each, math.nan) for each in ids)}
    return before


def _rounded(margins: Iterable[float]) -> list[float | None]:
    """None where there is no score."""
    return [float(f"{m:.3g}") if math.isfinite(m) else None for m in margins]


def _priorities(listing: Data, first: Data) -> Floats:
    """A sort key for each case, lowest for the cards that a view shows first.

    Without a baseline, changes are from `first`: the same listing in the first condition.
    """
    right, margins = np.array(listing["right"], bool), np.array(listing["margins"], float)
    was, before = listing.get("was", right), listing.get("before", 0.0)
    if "was" not in listing and first is not listing and first["cases"] == listing["cases"]:
        was, before = first["right"], first["margins"]
    was, rise = np.array(was, bool), margins - np.array(before, float)
    kinds = np.select(
        [np.isnan(margins) | was & ~right, ~was & right, ~right], [_BROKEN, _FIXED, _WRONG], _RIGHT
    )
    order = np.lexsort((np.where(kinds == _FIXED, -rise, rise), kinds))
    places = np.empty(len(order))  # Each case's place among those of its kind.
    places[order] = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
    leads = (places < _PICTURED_IN_EACH_VIEW) & (kinds != _RIGHT)
    return np.where(leads, -1, kinds) + places / (places + 1)  # The fraction orders a kind.
