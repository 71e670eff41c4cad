"""From photos and their true captions to rows, and the account of what was left out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tqdm import tqdm

from pytest_vlmcomp.authoring.negatives import language_models
from pytest_vlmcomp.authoring.negatives.balancing import Balance
from pytest_vlmcomp.authoring.negatives.candidates import KINDS, Candidate, Caption, Propose
from pytest_vlmcomp.authoring.negatives.filtering import Filters
from pytest_vlmcomp.authoring.negatives.photos import Photos
from pytest_vlmcomp.examples.example import words_of
from pytest_vlmcomp.examples.picture import PictureError, source_digest
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.reports.formats import to_text
from pytest_vlmcomp.reports.spreadsheet import as_text
from pytest_vlmcomp.reports.table import Table

MAX_WORDS, MAX_CHARACTERS = 60, 400
_BLOCK = 256
_LAST_RESORT = "replace_object"
"""It tests recognition more than composition, so only a caption with no other row gets one."""


@dataclass(frozen=True, slots=True)
class Made:
    rows: list[Candidate]
    """The new rows."""
    guessed: dict[Candidate, bool]
    """For new and earlier rows, whether a model that chose none prefers the true caption."""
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


def split(
    captions: Sequence[Caption], share: float, seed: int
) -> tuple[list[Caption], list[Caption]]:
    """The benchmark's captions, and those for training, which has that share of the photos.

    A photo's bytes decide its side, so no new name, copy or later run puts it on the other.
    """
    sides: tuple[list[Caption], list[Caption]] = [], []
    for caption in captions:
        draw = int(digest_of([seed, source_digest(caption.picture)]), 16) / 2**256
        sides[draw < share].append(caption)
    return sides


def make_rows(captions: Sequence[Caption], propose: Propose, earlier: Sequence[Candidate]) -> Made:
    filters = Filters()
    judged = filters.with_leads(earlier)
    balances = {kind: Balance(row for row in judged if row.kind == kind) for kind in KINDS}
    rows: list[Candidate] = []
    offered: set[Caption] = set()
    sound = [caption for caption in captions if not _fault_of(caption.text)]
    with tqdm(desc="Writing", total=len(sound), unit=" captions", smoothing=0) as progress:
        for start in range(0, len(sound), _BLOCK):
            block = sound[start : start + _BLOCK]
            for kind, balance in balances.items():
                done = {row.true for row in rows} if kind == _LAST_RESORT else set()
                found = propose([caption for caption in block if caption not in done], kind)
                found = [c for c in dict.fromkeys(found) if not _fault_of(c.text)]
                offered.update(candidate.true for candidate in found)
                rows += balance.choose(filters.passing(found))
            progress.update(len(block))

    used = {row.true for row in rows}
    without_row = Counter(
        _fault_of(c.text) or ("every candidate dropped" if c in offered else "no candidate")
        for c in captions
        if c not in used
    )
    every = [*earlier, *rows]
    leads = language_models.leads([row.pair for row in every], language_models.OUTSIDE)
    guessed = {row: lead > 0 for row, lead in zip(every, leads, strict=True)}
    return Made(rows, guessed, without_row, +filters.dropped)


def summary(made: Made) -> Iterator[str]:
    lines = []
    for kind in [*sorted({row.kind for row in made.guessed}), "all"]:
        if rows := [row for row in made.guessed if kind in (row.kind, "all")]:
            shorter = blind_score([len(row.text) - len(row.true.text) for row in rows])
            text_only = sum(made.guessed[row] for row in rows) / len(rows)
            lines.append((kind, f"{len(rows):,}", f"{100 * shorter:.1f}", f"{100 * text_only:.1f}"))
    if lines:
        note = "Scores with no photo: of the shorter caption, and of GPT-2. Chance is 50."
        yield to_text(Table(("subset", "rows", "shorter", "text only"), (*lines,), (note,)))
    reasons = {"Captions without a row": made.without_row, "Candidates dropped": made.dropped}
    for title, counts in reasons.items():
        if counts:
            yield f"{title}:"
            yield from (f"{count:7,} {reason}" for reason, count in counts.most_common())


def blind_score(leads: Sequence[float]) -> float:
    """A tie is the toss of a coin."""
    return sum(0.5 if lead == 0 else lead > 0 for lead in leads) / len(leads)


def _fault_of(caption: str) -> str | None:
    if len(words_of(caption)) > MAX_WORDS or len(caption) > MAX_CHARACTERS:
        return f"over {MAX_WORDS} words or {MAX_CHARACTERS} characters"
    if not caption.isprintable() or as_text(caption) != caption:
        return "a control character, or a start that a spreadsheet would run as a formula"
    return None
