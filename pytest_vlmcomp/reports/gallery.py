"""Choosing the examples that the HTML report shows, within a size."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from pytest_vlmcomp.reports.flips import Flip, flips_of
from pytest_vlmcomp.reports.printable import printable, shortened
from pytest_vlmcomp.reports.view import ModeView
from pytest_vlmcomp.results.outcome import Outcome

KINDS = ("broken", "unscored", "fixed", "wrong")
"""In the order in which they get the room."""

_LONGEST_TEXT = 2000


@dataclass(frozen=True, slots=True)
class Entry:
    mode: int
    """Position of its model and mode in the run."""
    subset: str
    kind: str
    outcome: Outcome
    flips: Sequence[Flip]
    is_compared: bool
    """The gate paired it with the record."""


@dataclass(frozen=True, slots=True)
class Gallery:
    entries: tuple[Entry, ...]
    cards: tuple[Mapping[str, Any], ...]
    """What the page knows of each entry."""
    totals: Mapping[tuple[int, str, str], int]
    """Examples by mode, subset and kind, shown or not."""


def embedded_json(value: object) -> str:
    """JSON that cannot close the script element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def choose_gallery(views: Sequence[ModeView], room: int) -> Gallery:
    """The cards take at most `room` bytes. Subsets take turns, so that each gets its share."""
    queues: dict[str, dict[tuple[int, str], list[Entry]]] = {k: defaultdict(list) for k in KINDS}
    totals: Counter[tuple[int, str, str]] = Counter()
    for entry in _entries(views):
        queues[entry.kind][entry.mode, entry.subset].append(entry)
        totals[entry.mode, entry.subset, entry.kind] += 1
    in_turn = (
        entry
        for kind in KINDS
        for turn in zip_longest(*queues[kind].values())
        for entry in filter(None, turn)
    )
    entries, cards = [], []
    for entry in in_turn:
        card = _card(entry)
        room -= len(embedded_json(card)) + 1
        if room < 0:
            break
        entries.append(entry)
        cards.append(card)
    return Gallery(tuple(entries), tuple(cards), totals)


def _entries(views: Sequence[ModeView]) -> Iterator[Entry]:
    for position, view in enumerate(views):
        all_flips = flips_of(view.judgement)
        compared = {name for name, verdict in view.verdicts.items() if verdict.change}
        for section in view.run.sections:
            subset = _text(f"{section.benchmark}/{section.subset}")
            own = section.main.name
            is_compared = any(f"{section.benchmark}/{part}" in compared for part in (own, "all"))
            for outcome in section.outcomes:
                flips = all_flips.get((section.benchmark, section.subset, outcome.example.id), ())
                if kind := _kind(outcome, flips):
                    yield Entry(position, subset, kind, outcome, flips, is_compared)


def _kind(outcome: Outcome, flips: Sequence[Flip]) -> str | None:
    if not outcome.is_scored:
        return "unscored"
    if flips:
        return "broken" if any(flip.kind == "broken" for flip in flips) else "fixed"
    return "wrong" if outcome.example.counted and not outcome.correct else None


def _card(entry: Entry) -> dict[str, Any]:
    outcome, example = entry.outcome, entry.outcome.example
    optional = {
        "scores": [[f"{score:.5g}" for score in row] for row in outcome.scores or ()],
        "labels": _text(", ".join(filter(None, (example.group, *example.tags)))),
        "replies": [_text(reply) for reply in outcome.details.get("replies", ())],
        "error": _text(outcome.error or ""),
    }
    return {
        "mode": entry.mode,
        "subset": entry.subset,
        "kind": entry.kind,
        "id": _text(example.id),
        "images": [_text(picture.name) for picture in example.images],
        "captions": [_text(caption) for caption in example.captions],
        "outcome": _outcome(entry),
        **{key: value for key, value in optional.items() if value},
    }


def _outcome(entry: Entry) -> str:
    outcome = entry.outcome
    has_several = len(outcome.example.images) > 1
    changes = [
        (f"{_text(flip.metric)}: " if has_several else "")
        + ("was right, now wrong." if flip.kind == "broken" else "was wrong, now right.")
        for flip in entry.flips
    ]
    if not outcome.is_scored:
        return "Not scored."
    if entry.is_compared and not changes:
        changes = ["Was wrong, still wrong."]
    if has_several:
        text, image = (
            "right" if is_right else "wrong"
            for is_right in (outcome.text_correct, outcome.image_correct)
        )
        return " ".join([f"Text {text}, image {image}.", *changes])
    return " ".join([changes[0].capitalize() if changes else "Wrong.", *_answers(outcome)])


def _answers(outcome: Outcome) -> Iterator[str]:
    for key, place in (("true_first", "A"), ("true_second", "B")):
        if (is_right := outcome.details.get(key)) is not None:
            yield f"True caption as {place}: {'right' if is_right else 'wrong'}."
    if outcome.details.get("unreadable"):
        yield "An answer could not be read."
    elif outcome.scores and not outcome.correct and outcome.scores[0][0] == max(outcome.scores[0]):
        yield "A tie counts as wrong."


def _text(text: str) -> str:
    return printable(shortened(text, _LONGEST_TEXT))
