"""From true captions to a table's new rows, with an account of what was left out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import mean

from tqdm import tqdm

from pytest_vlmcomp.authoring.negatives import language_models
from pytest_vlmcomp.authoring.negatives.candidates import KINDS, Candidate, Caption, Propose
from pytest_vlmcomp.authoring.negatives.choosing import balanced, filtered, with_leads
from pytest_vlmcomp.authoring.negatives.parsing import load_parser
from pytest_vlmcomp.authoring.negatives.table import MadeTable
from pytest_vlmcomp.examples.example import words_of
from pytest_vlmcomp.reports.formats import to_text
from pytest_vlmcomp.reports.printable import for_spreadsheet
from pytest_vlmcomp.reports.table import Table
from pytest_vlmcomp.wording import counted

MAX_WORDS, MAX_CHARACTERS = 60, 400
_BLOCK = 256
_LAST_RESORT = "replace_object"
"""It tests recognition more than composition, so only a caption with no other row gets one."""


def add_rows(table: MadeTable, captions: Sequence[Caption], propose: Propose) -> int:
    """Return how many of the captions gave a row. A table is not started without one."""
    # Either may raise, and should do so before a writer is paid.
    table.read()
    load_parser()
    earlier = with_leads(table.rows())
    rows = _make_rows(captions, propose, earlier)
    every = [*earlier, *rows]
    leads = language_models.leads([row.pair for row in every], language_models.OUTSIDE)
    guessed = {row: lead > 0 for row, lead in zip(every, leads, strict=True)}
    if every:
        print(to_text(_blind_scores(guessed)))
    if rows or table.tried:
        table.add({row: guessed[row] for row in rows}, captions)
    used = {row.true for row in rows}
    photos, all_photos = (len({caption.picture for caption in own}) for own in (used, captions))
    print(
        f"Made {counted(len(rows), 'row')} from {len(used):,} of "
        f"{counted(len(captions), 'caption')}, on {photos:,} of {counted(all_photos, 'photo')}."
    )
    return len(used)


def _make_rows(
    captions: Sequence[Caption], propose: Propose, earlier: Sequence[Candidate]
) -> list[Candidate]:
    rows: list[Candidate] = []
    dropped: Counter[str] = Counter()
    why_no_row = {caption: _fault_of(caption.text) or "no candidate" for caption in captions}
    usable = [caption for caption in captions if not _fault_of(caption.text)]
    with tqdm(desc="Writing", total=len(usable), unit=" captions", smoothing=0) as progress:
        for start in range(0, len(usable), _BLOCK):
            block = usable[start : start + _BLOCK]
            for kind in KINDS:
                done = {row.true for row in rows} if kind == _LAST_RESORT else set()
                found = propose([caption for caption in block if caption not in done], kind)
                found = [c for c in dict.fromkeys(found) if not _fault_of(c.text)]
                why_no_row |= {candidate.true: "every candidate dropped" for candidate in found}
                same_kind = [row for row in (*earlier, *rows) if row.kind == kind]
                rows += balanced(filtered(found, dropped), same_kind)
            progress.update(len(block))
    used = {row.true for row in rows}
    unused = Counter(reason for caption, reason in why_no_row.items() if caption not in used)
    for title, counts in ("Captions without a row", unused), ("Candidates dropped", dropped):
        if counts:
            print(f"{title}:", *(f"{n:7,} {why}" for why, n in counts.most_common()), sep="\n")
    return rows


def _blind_scores(guessed: Mapping[Candidate, bool]) -> Table:
    """`guessed` says whether GPT-2 prefers each row's true caption."""
    lines = []
    for kind in [*sorted({row.kind for row in guessed}), "all"]:
        rows = [row for row in guessed if kind in (row.kind, "all")]
        shorter = blind_score([row.leads[0] for row in rows])
        text_only = mean(guessed[row] for row in rows)
        lines.append((kind, f"{len(rows):,}", f"{100 * shorter:.1f}", f"{100 * text_only:.1f}"))
    note = "Scores with no photo: of the shorter caption (ties count half) and GPT-2. Chance is 50."
    return Table(("subset", "rows", "shorter", "text only"), lines, [note])


def blind_score(leads: Sequence[float]) -> float:
    """The share of rows that a judge gets right. A tie counts as half."""
    return mean(0.5 if lead == 0 else float(lead > 0) for lead in leads)


def _fault_of(caption: str) -> str | None:
    if len(words_of(caption)) > MAX_WORDS or len(caption) > MAX_CHARACTERS:
        return f"over {MAX_WORDS} words or {MAX_CHARACTERS} characters"
    if not caption.isprintable() or for_spreadsheet(caption) != caption:
        return "a control character, or a start that a spreadsheet would run as a formula"
    return None
