"""A made table, its list of tried captions, and its review page. Rows are only ever added."""

import csv
import io
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import jinja2

from pytest_vlmcomp.authoring.negatives.candidates import KINDS, Candidate, Caption
from pytest_vlmcomp.benchmarks.catalogue import benchmark_name
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import DataRequest, Example
from pytest_vlmcomp.examples.picture import Picture, source_digest
from pytest_vlmcomp.files.storage import cache_home, digest_of, write_bytes, write_text
from pytest_vlmcomp.files.text_files import read_text
from pytest_vlmcomp.reports.thumbnails import data_addresses
from pytest_vlmcomp.tables.loading import load_table
from pytest_vlmcomp.tables.reference import TableRef

_REQUIRED = ("id", "subset", "image", "caption", "negative_caption")
_COLUMNS = (*_REQUIRED, "machine_made", "blind_guess")
_THUMBNAIL_BYTES = 5_000_000


class MadeTable:
    def __init__(self, path: Path, maker: str) -> None:
        """`maker` is the command with the options that decide the rows."""
        if path.suffix.lower() != ".csv":
            raise UsageError(f"--out and --train name tables, which must end in .csv: {path}")
        benchmark_name(TableRef.of(path))  # Refuses a bad name now, and not when it is run.
        self.path, self._maker = path, maker
        self.sheet = path.with_suffix(".review.html")
        self._ledger = path.with_suffix(".made.json")
        self.tried = self._read_ledger() if path.exists() else set()
        """The captions that have been tried. One whose row was deleted gets no other."""

    def has_tried(self, caption: Caption) -> bool:
        return caption.id in self.tried or _content_key(caption) in self.tried

    def rows(self) -> list[Candidate]:
        """The rows that it has, with the user's edits."""
        return [
            Candidate(Caption(e.id, e.images[0], e.captions[0], ()), e.subset, e.captions[-1])
            for e in self._examples()
        ]

    def add(self, rows: Mapping[Candidate, bool], tried: Iterable[Caption]) -> None:
        """Each row comes with whether a blind model guessed it right."""
        text, columns = self.read()
        lines = io.StringIO()
        writer = csv.DictWriter(lines, columns, extrasaction="ignore", lineterminator="\n")
        for row in sorted(rows, key=lambda row: (row.true.picture.name, row.true.id)):
            row_id = f"{row.true.id}-{list(KINDS).index(row.kind)}"
            image, guess = self._cell_for(row.true.picture), "right" if rows[row] else "wrong"
            cells = row_id, row.kind, image, *row.pair, self._maker, guess
            writer.writerow(dict(zip(_COLUMNS, cells, strict=True)))
        # Written before and after, so that a kill neither leaves a table without its ledger nor
        # marks a caption as tried before its rows are saved.
        self._write_ledger()
        # Excel reads UTF-8 only after a byte-order mark.
        write_text(self.path, f"\N{BYTE ORDER MARK}{text}{lines.getvalue()}")
        self.tried |= set(map(_content_key, tried))
        self._write_ledger()

    def read(self) -> tuple[str, list[str]]:
        """The table's text and columns. Raises if rows cannot be added to it."""
        text = read_text(self.path) if self.path.exists() else ",".join(_COLUMNS)
        columns = next(csv.reader(io.StringIO(text)))
        if not set(columns) >= set(_REQUIRED):
            raise UsageError(
                f"Rows cannot be added to {self.path}: its first line must have the columns "
                f"{','.join(_REQUIRED)}, with commas. Save it so, or choose another file."
            )
        return text.removesuffix("\n") + "\n", columns

    def write_sheet(self) -> int:
        """Shows the table as it now is, and returns how many rows it has."""
        photos = defaultdict(list)
        for example in self._examples():
            photos[example.images[0]].append(example)
        thumbnails = data_addresses(list(photos), _THUMBNAIL_BYTES)
        template = Path(__file__).with_name("sheet.html.jinja").read_text(encoding="utf-8")
        page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
            name=self.path.name,
            photos=sorted(photos.items(), key=lambda item: item[0].name),
            thumbnails=dict(zip(photos, thumbnails, strict=True)),
        )
        write_text(self.sheet, page)
        return sum(map(len, photos.values()))

    def _read_ledger(self) -> set[str]:
        try:
            ledger = json.loads(self._ledger.read_bytes())
            maker, tried = ledger["made_by"], set(ledger["tried"])
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise UsageError(
                f"{self.path} exists, and no readable {self._ledger.name} says that it was made "
                "here, so it is left alone. Choose another file."
            ) from error
        if maker != self._maker:
            raise UsageError(
                f"{self.path} was made by `{maker}`. Use those options to add to it, choose "
                "another file, or delete it to start again."
            )
        return tried | {example.id.partition("-")[0] for example in self._examples()}

    def _write_ledger(self) -> None:
        ledger = {"format": 1, "made_by": self._maker, "tried": sorted(self.tried)}
        write_text(self._ledger, json.dumps(ledger, indent=0) + "\n")

    def _examples(self) -> list[Example]:
        if not self.path.exists():
            return []
        benchmark = load_table(TableRef.of(self.path), DataRequest())
        return [example for subset in benchmark.subsets for example in subset.examples]

    def _cell_for(self, picture: Picture) -> str:
        path = Path(picture.location).absolute()
        was_inside_source = not path.suffix and path.is_relative_to(cache_home().absolute())
        if was_inside_source:
            copy = self.path.with_suffix(".images").absolute() / path.name
            write_bytes(copy, path.read_bytes())
            path = copy
        relative = Path(os.path.relpath(path, self.path.parent.resolve())).as_posix()
        # A spreadsheet would run `=1.jpg` as a formula.
        return relative if relative[0].isalnum() or relative[0] == "." else f"./{relative}"


def _content_key(caption: Caption) -> str:
    """Goes by the photo's bytes, so it is the same if the photo is renamed."""
    return digest_of([source_digest(caption.picture), caption.text])[:12]
