"""From photos and their true captions to rows, and the account of what was left out."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from tqdm import tqdm

from pytest_vlmcomp.authoring.negatives.choosing import JUDGES, Candidate, Caption, Chooser
from pytest_vlmcomp.authoring.negatives.language_models import LanguageModels
from pytest_vlmcomp.authoring.negatives.photos import Photos
from pytest_vlmcomp.examples.example import words_of
from pytest_vlmcomp.examples.picture import PictureError
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.reports.spreadsheet import as_text

MAX_WORDS, MAX_CHARACTERS = 60, 400
_BLOCK = 256
_ORDER = (
    "swap_attribute",
    "replace_count",
    "swap_object",
    "replace_relation",
    "replace_attribute",
    "replace_object",
)
"""A caption gets the first kind that works, so the kinds that fewest captions allow come first."""
_ATTEMPTS = 2

Propose = Callable[[Sequence[str], str, int], list[list[str]]]
"""Gives each caption's candidates of one kind, and others at each further attempt."""


@dataclass(frozen=True, slots=True)
class Made:
    earlier: list[Candidate]
    """The rows that the table had."""
    rows: list[Candidate]
    without_row: Counter[str]
    """Captions, by the reason."""
    dropped: Counter[str]
    """Candidates, by the reason."""


def sample(photos: Photos, limit: int | None, seed: int) -> list[Caption]:
    """In an order that the source's own does not affect."""
    captions = [
        # The letter stops a spreadsheet from reading 12e4 as a number.
        Caption(f"m{digest_of([picture.name, text])[:12]}", picture, text, tuple(sorted(texts)))
        for picture, texts in photos.items()
        for text in texts
    ]
    return sorted(captions, key=lambda caption: digest_of([seed, caption.id]))[:limit]


def readable(captions: Sequence[Caption]) -> tuple[list[Caption], list[PictureError]]:
    faults = {}
    pictures = dict.fromkeys(caption.picture for caption in captions)
    for picture in tqdm(pictures, "Reading", unit=" photos", delay=5):
        try:
            picture.open()
        except PictureError as error:
            faults[picture] = error
    return [caption for caption in captions if caption.picture not in faults], [*faults.values()]


def make_rows(
    captions: Sequence[Caption],
    propose: Propose,
    models: LanguageModels,
    earlier: Sequence[Candidate] = (),
) -> Made:
    chooser = Chooser(models)
    judged = chooser.start_from(earlier)
    rows: list[Candidate] = []
    without_row = Counter(filter(None, (_fault_of(caption.text) for caption in captions)))
    usable = [caption for caption in captions if not _fault_of(caption.text)]
    with tqdm(desc="Writing", total=len(usable), unit=" captions", smoothing=0) as progress:
        for start in range(0, len(usable), _BLOCK):
            waiting, offered = usable[start : start + _BLOCK], set()
            for attempt, kind in product(range(_ATTEMPTS), _ORDER):
                found = propose([caption.text for caption in waiting], kind, attempt)
                candidates = [
                    Candidate(caption, kind, text)
                    for caption, texts in zip(waiting, found, strict=True)
                    for text in dict.fromkeys(texts)
                    if not _fault_of(text)
                ]
                offered |= {candidate.true for candidate in candidates}
                chosen = {row.true: row for row in chooser.choose(candidates)}
                rows += chosen.values()
                waiting = [caption for caption in waiting if caption not in chosen]
                progress.update(len(chosen))
            chooser.forget()
            without_row.update(
                "every candidate dropped" if c in offered else "no candidate" for c in waiting
            )
            progress.update(len(waiting))
    return Made(judged, rows, +without_row, +chooser.dropped)


def summary(made: Made) -> Iterable[str]:
    if rows := made.earlier + made.rows:
        yield "Blind scores: how often the true caption is picked without the photo (chance: 50%)"
        yield f"  {'subset':18}{'rows':>6}" + "".join(f"  {judge}" for judge in JUDGES)
        for kind in [*sorted({row.kind for row in rows}), "all"]:
            leads = [row.leads for row in rows if kind in (row.kind, "all")]
            scores = zip(JUDGES, map(blind_score, zip(*leads, strict=True)), strict=True)
            cells = "".join(f"{score:{len(judge) + 2}.0%}" for judge, score in scores)
            yield f"  {kind:18}{len(leads):6,}{cells}"
    reasons = {"Captions without a row": made.without_row, "Candidates dropped": made.dropped}
    for title, counts in reasons.items():
        yield from [f"{title}:"] if counts else []
        yield from (f"  {count:7,} {reason}" for reason, count in counts.most_common())


def blind_score(leads: Sequence[float]) -> float:
    """A tie is the toss of a coin."""
    return sum(0.5 if lead == 0 else lead > 0 for lead in leads) / len(leads)


def _fault_of(caption: str) -> str | None:
    if len(words_of(caption)) > MAX_WORDS or len(caption) > MAX_CHARACTERS:
        return f"over {MAX_WORDS} words or {MAX_CHARACTERS} characters"
    if not caption.isprintable() or as_text(caption) != caption:
        return "a control character, or a start that a spreadsheet would run as a formula"
    return None
