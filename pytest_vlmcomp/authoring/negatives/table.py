"""The table that is made, its ledger and its contact sheet. A row, once written, is the user's."""

import csv
import io
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2

from pytest_vlmcomp.authoring.negatives.choosing import Candidate, Caption
from pytest_vlmcomp.benchmarks.catalogue import benchmark_name
from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.examples.example import DataRequest, Example
from pytest_vlmcomp.examples.picture import Picture, PictureError, source_digest
from pytest_vlmcomp.files.storage import cache_home, digest_of, write_text
from pytest_vlmcomp.reports.thumbnails import data_addresses
from pytest_vlmcomp.tables.loading import load_table
from pytest_vlmcomp.tables.reference import TableRef

# Excel reads UTF-8 only after a byte-order mark.
_BOM, _HEADER = "\ufeff", "id,subset,image,caption,negative_caption,machine_made"
_THUMBNAIL_BYTES = 5_000_000


class MadeTable:
    def __init__(self, path: Path, maker: str) -> None:
        """`maker` is the command with the options that decide the rows."""
        if path.suffix.lower() != ".csv":
            raise UsageError(f"--out names the table to write, which must end in .csv: {path}")
        benchmark_name(TableRef.of(path))  # Refused now, and not when it is run.
        self.path, self._maker = path, maker
        self.sheet = path.with_suffix(".review.html")
        self._ledger = path.with_suffix(".made.json")
        self.tried = self._read_ledger() if path.exists() else set()
        """The captions that have had their turn. One whose row was deleted gets no other."""

    def has_tried(self, caption: Caption) -> bool:
        return bool(self.tried) and (caption.id in self.tried or _mark_of(caption) in self.tried)

    def rows(self) -> list[Candidate]:
        """As they now are."""
        return [
            Candidate(Caption(row.id, row.images[0], row.captions[0], ()), row.subset, false)
            for row in (self._examples() if self.path.exists() else ())
            for false in row.captions[-1:]
        ]

    def add(self, rows: Sequence[Candidate], tried: Iterable[Caption]) -> None:
        self.tried |= set(map(_mark_of, tried))
        ledger = {"format": 1, "made_by": self._maker, "tried": sorted(self.tried)}
        lines = io.StringIO()
        for row in sorted(rows, key=lambda row: (row.true.picture.name, row.true.id)):
            cells = row.true.id, row.kind, self._cell_for(row.true.picture), row.true.text, row.text
            csv.writer(lines, lineterminator="\n").writerow([*cells, self._maker])
        # In these orders a kill between the two writes leaves a state that the next run mends.
        if self.path.exists():
            write_text(self.path, self._text() + lines.getvalue())
            write_text(self._ledger, json.dumps(ledger, indent=0) + "\n")
        else:
            write_text(self._ledger, json.dumps(ledger, indent=0) + "\n")
            write_text(self.path, f"{_BOM}{_HEADER}\n{lines.getvalue()}")

    def check_extendable(self) -> None:
        if self.path.exists():
            self._text()

    def write_sheet(self) -> int:
        """Shows the table as it now is, and returns how many rows it has."""
        photos = defaultdict(list)
        for example in self._examples():
            photos[example.images[0]].append(example)
        template = Path(__file__).with_name("sheet.html.jinja").read_text(encoding="utf-8")
        page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
            name=self.path.name,
            photos=sorted(photos.items(), key=lambda item: item[0].name),
            thumbnails=dict(
                zip(photos, data_addresses(list(photos), _THUMBNAIL_BYTES), strict=True)
            ),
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
                "here, so it is left alone. Choose another --out."
            ) from error
        if maker != self._maker:
            raise UsageError(
                f"{self.path} was made by `{maker}`. Use those options to add to it, choose "
                "another --out, or delete it to start again."
            )
        return tried | {example.id for example in self._examples()}

    def _examples(self) -> list[Example]:
        benchmark = load_table(TableRef.of(self.path), DataRequest())
        return [example for subset in benchmark.subsets for example in subset.examples]

    def _text(self) -> str:
        text = self.path.read_bytes().decode(errors="replace")
        if text.removeprefix(_BOM).splitlines()[0].replace('"', "") != _HEADER or "\ufffd" in text:
            raise UsageError(
                f"Rows cannot be added to {self.path}: it is no longer UTF-8 with the first line "
                f"{_HEADER}. Save it so, or choose another --out."
            )
        return text if text.endswith("\n") else f"{text}\n"

    def _cell_for(self, picture: Picture) -> str:
        path = Path(picture.location)
        if not path.suffix and path.absolute().is_relative_to(
            cache_home().absolute()
        ):  # It was inside the source.
            copy = self.path.with_suffix(".images").absolute() / path.name
            try:
                copy.parent.mkdir(parents=True, exist_ok=True)
                path = Path(shutil.copyfile(path, copy))
            except OSError as error:
                raise VlmcompError(f"Could not write {copy}: {error.strerror}") from error
        relative = Path(os.path.relpath(path, self.path.parent.resolve())).as_posix()
        # A spreadsheet would run `=1.jpg` as a formula.
        return relative if relative[0].isalnum() or relative[0] == "." else f"./{relative}"


def _mark_of(caption: Caption) -> str:
    """The same under whichever name a source has the photo."""
    try:
        return digest_of([source_digest(caption.picture), caption.text])[:12]
    except PictureError:
        return caption.id
