"""Every example of a page as data for its script, and which pictures the page needs most."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, get_args

import numpy as np

from pytest_vlmcomp.examples.measure import Across, Shape, contests
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.gate.verdict import Change
from pytest_vlmcomp.reports.conditions import Condition, row_key
from pytest_vlmcomp.reports.printable import printable, shortened
from pytest_vlmcomp.results.measurements import Floats, Measurement
from pytest_vlmcomp.results.outcome import Outcome

Data = dict[str, Any]

_LONGEST_TEXT = 2000
_PICTURED_IN_EACH_SELECTION = 4
_BROKEN, _FIXED, _WRONG, _RIGHT = range(4)


def page_text(text: str) -> str:
    is_plain = len(text) <= _LONGEST_TEXT and text.isprintable()
    return text if is_plain else printable(shortened(text, _LONGEST_TEXT))


class PackedExample(NamedTuple):
    """The script reads these fields by position."""

    benchmark: str
    subset: str
    id: str
    captions: list[str]
    images: list[int]
    labels: list[str]
    shape: int


@dataclass(slots=True)
class Gallery:
    """Each row, picture and shape is stored once, and referred to by its number."""

    conditions: list[Data] = field(default_factory=list)
    rows: list[PackedExample] = field(default_factory=list)
    numbers: dict[tuple[str, ...], int] = field(default_factory=dict)
    pictures: dict[Picture, int] = field(default_factory=dict)
    shapes: dict[Shape, int] = field(default_factory=dict)

    def add(self, condition: Condition) -> None:
        outcomes = [row for section in condition.view.run.sections for row in section.outcomes]
        numbers = {id(outcome): self._number(outcome) for outcome in outcomes}
        scores: list[str | None] = [None] * len(self.rows)
        remarks = {}
        for outcome, number in zip(outcomes, numbers.values(), strict=True):
            cells: tuple[float, ...] = sum(outcome.scores or (), ())
            scores[number] = ("%#.4g " * len(cells)) % cells
            if outcome.details or outcome.error:
                remarks[number] = _remarks(outcome)
        self.conditions.append(
            {
                "label": page_text(condition.label),
                "scores": scores,
                "remarks": remarks,
                "listings": list(_listings(condition, numbers)),
            }
        )

    def data(self) -> Data:
        return {
            "conditions": self.conditions,
            "columns": list(zip(*self.rows, strict=True)),  # Columns compress better than rows.
            "pictures": [page_text(picture.name) for picture in self.pictures],
            "shapes": list(map(_shape, self.shapes)),
        }

    def pictures_by_need(self, withheld: Container[str]) -> list[int]:
        """Picture numbers in order of need: a few for each view, then broken examples first."""
        listings = [listing for each in self.conditions for listing in each["listings"]]
        firsts = {_key(listing): listing for listing in reversed(listings)}
        cases = [case for listing in listings for case in listing["cases"]]
        priorities = [_priorities(listing, firsts[_key(listing)]) for listing in listings]
        order = np.argsort(np.concatenate([[], *priorities]), kind="stable").tolist()
        rows = [self.rows[number] for place in order for number in cases[place]]
        return list({n: None for row in rows if row.benchmark not in withheld for n in row.images})

    def _number(self, outcome: Outcome) -> int:
        example = outcome.example
        # A row whose image is missing has no digest of its captions.
        key = row_key(outcome) if outcome.content else (*row_key(outcome), *example.captions)
        number = self.numbers.setdefault(key, len(self.rows))
        if number == len(self.rows):
            self.rows.append(
                PackedExample(
                    page_text(example.benchmark),
                    page_text(example.subset),
                    page_text(example.id),
                    list(map(page_text, example.captions)),
                    [self.pictures.setdefault(p, len(self.pictures)) for p in example.images],
                    [page_text(label) for label in (example.group, *example.tags) if label],
                    self.shapes.setdefault(example.shape, len(self.shapes)),
                )
            )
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
    return {"notes": " ".join(notes), "quotes": [page_text(quote) for quote in quotes if quote]}


def _listings(condition: Condition, numbers: Mapping[int, int]) -> Iterator[Data]:
    """The cases of each measure of each subset, and the subset's rows that do not count."""
    judgement = condition.view.judgement
    changes = {v.name: v.change for v in (judgement.verdicts if judgement else ()) if v.change}
    own = {f"{s.benchmark}/{m.name}" for s in condition.view.run.sections for m in s.measures}
    totals = [name for name in {**condition.measurements, **changes} if name not in own]
    for section in condition.view.run.sections:
        for measure in section.measures:
            measured = condition.measurements[f"{section.benchmark}/{measure.name}"]
            names = [measured.name]
            if measure.is_main:
                names += [name for name in totals if name.startswith(f"{section.benchmark}/")]
            rows = [numbers[id(row)] for row in measured.rows]
            bounds = [*measured.starts.tolist(), len(rows)]
            listing = {
                "metrics": list(map(page_text, names)),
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


def _key(listing: Data) -> tuple[str, bool]:
    return listing["metrics"][0], listing["isCounted"]


def _priorities(listing: Data, first: Data) -> Floats:
    """A sort key for each case, lowest for those whose cards come first in a view."""
    right, margins = np.array(listing["right"], bool), np.array(listing["margins"], float)
    earlier = {"right": listing.get("was"), "margins": listing.get("before", 0.0)}
    if "was" not in listing:
        is_paired = first is not listing and first["cases"] == listing["cases"]
        earlier = first if is_paired else {"right": right, "margins": 0.0}
    was, rise = np.array(earlier["right"], bool), margins - np.array(earlier["margins"], float)
    kinds = np.select(
        [np.isnan(margins) | was & ~right, ~was & right, ~right], [_BROKEN, _FIXED, _WRONG], _RIGHT
    )
    order = np.lexsort((np.where(kinds == _FIXED, -rise, rise), kinds))
    places = np.empty(len(order))
    places[order] = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
    leads = (places < _PICTURED_IN_EACH_SELECTION) & (kinds != _RIGHT)
    return np.where(leads, -1, kinds) + places / (places + 1)
