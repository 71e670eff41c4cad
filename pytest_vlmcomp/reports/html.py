"""One self-contained page that shows what broke."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.files.storage import write_text
from pytest_vlmcomp.gate.store import read_judgements
from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.reports import mode_summary
from pytest_vlmcomp.reports.breakdown_tables import breakdown_tables
from pytest_vlmcomp.reports.gallery import KINDS, Entry, Gallery, choose_gallery, embedded_json
from pytest_vlmcomp.reports.printable import printable, shortened
from pytest_vlmcomp.reports.side_by_side import side_by_side
from pytest_vlmcomp.reports.thumbnails import Thumbnails, make_thumbnails
from pytest_vlmcomp.reports.view import ModeView, findings, headline, view_modes
from pytest_vlmcomp.results.run import Run
from pytest_vlmcomp.results.store import read_run

FORMAT = 1
PAGE_BYTES = 24_000_000

# Shares of the page. Pictures get whatever is left.
_SHARE_OF_EACH_PART = 0.06
_SHARE_OF_CARDS = 0.3
_LONGEST_TEXT = 4000
_PICTURED_IN_EACH_SELECTION = 9


def write_report(folder: Path, *, pictures: bool = True, winoground_pictures: bool = False) -> Path:
    """Winoground's pictures need asking for, because its licence forbids republishing them."""
    page = render_page(
        read_run(folder),
        read_judgements(folder),
        pictures=pictures,
        winoground_pictures=winoground_pictures,
    )
    path = folder / "report.html"
    write_text(path, page)
    return path


def render_page(
    run: Run,
    judgements: Sequence[Judgement],
    *,
    pictures: bool = True,
    winoground_pictures: bool = False,
    limit: int = PAGE_BYTES,
) -> str:
    """At most `limit` bytes."""
    views = view_modes(run, judgements)
    templates = _templates()
    parts, left_out = _parts(templates, views, judgements, int(limit * _SHARE_OF_EACH_PART))
    gallery = choose_gallery(views, int(limit * _SHARE_OF_CARDS))
    left_out += _examples_left_out(gallery)

    wanted = [e for e in gallery.entries if pictures and (winoground_pictures or _is_free(e))]
    if not pictures:
        left_out.append("All pictures, as asked.")
    elif len(wanted) < len(gallery.entries):
        left_out.append(
            "Winoground's pictures, which may not be republished. "
            "--winoground-pictures puts them in, for your own use."
        )
    sources = _pictures_by_need(wanted)

    def render(thumbnails: Thumbnails) -> str:
        style, script = _asset("report.css"), _asset("gallery.js")
        return templates.get_template("report.html.jinja").render(
            format=FORMAT,
            headline=headline(run, judgements),
            parts=parts,
            left_out=[*left_out, *_pictures_left_out(thumbnails)],
            data=Markup(embedded_json(_gallery_data(views, gallery, thumbnails))),
            style=style,
            script=script,
            policy=Markup(
                "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; "
                f"style-src {_hash_source(style)}; script-src {_hash_source(script)}"
            ),
        )

    # With every picture's number already in place, only the addresses remain to be added.
    empty = Thumbnails(dict.fromkeys(sources, ""), len(sources), len(sources))
    return render(make_thumbnails(sources, limit - len(render(empty).encode())))


def _templates() -> jinja2.Environment:
    def as_text(value: object) -> object:
        is_text = isinstance(value, str) and not isinstance(value, Markup)
        return printable(shortened(str(value), _LONGEST_TEXT)) if is_text else value

    return jinja2.Environment(
        loader=jinja2.PackageLoader("pytest_vlmcomp.reports", "page"),
        autoescape=True,
        finalize=as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _parts(
    templates: jinja2.Environment,
    views: Sequence[ModeView],
    judgements: Sequence[Judgement],
    room: int,
) -> tuple[dict[str, list[Markup]], list[str]]:
    """The pieces of each part of the page that fit in `room` bytes, and what did not fit."""
    macros: Any = templates.get_template(
        "parts.html.jinja", globals={"summary": mode_summary}
    ).module
    verdicts = findings(views, judgements)
    pieces: dict[str, Iterable[Markup]] = {
        "verdicts": map(macros.finding, verdicts),
        "score tables": map(macros.mode, views),
        "side-by-side tables": map(macros.titled_table, side_by_side(views)),
        "breakdowns": map(macros.folded_table, breakdown_tables(views)),
    }
    parts: dict[str, list[Markup]] = {name: [] for name in pieces}
    dropped: Counter[str] = Counter()
    for name, part in pieces.items():
        remaining = room
        for piece in part:
            if (size := len(piece.encode())) <= remaining:
                parts[name].append(piece)
                remaining -= size
            else:
                dropped[name] += 1
    return parts, [
        f"{count:,} of {count + len(parts[name]):,} {name}, for lack of room. "
        "The run's folder has the figures."
        for name, count in dropped.items()
    ]


def _is_free(entry: Entry) -> bool:
    return "winoground" not in entry.outcome.example.benchmark.lower()


def _pictures_by_need(entries: Sequence[Entry]) -> list[Picture]:
    """A few for whatever the filters select, then the rest in the gallery's order."""
    seen: Counter[tuple[str, str]] = Counter()
    leading = []
    for entry in entries:
        seen[entry.subset, entry.kind] += 1
        if seen[entry.subset, entry.kind] <= _PICTURED_IN_EACH_SELECTION:
            leading.append(entry)
    return list(dict.fromkeys(p for e in (*leading, *entries) for p in e.outcome.example.images))


def _examples_left_out(gallery: Gallery) -> Iterator[str]:
    shown = Counter(entry.kind for entry in gallery.entries)
    for kind in KINDS:
        total = sum(count for key, count in gallery.totals.items() if key[2] == kind)
        if shown[kind] < total:
            yield (
                f"{total - shown[kind]:,} of {total:,} {kind} examples, for lack of room. "
                "results.csv has every example."
            )


def _pictures_left_out(thumbnails: Thumbnails) -> Iterator[str]:
    if thumbnails.without_room:
        yield f"Pictures for which there was no room: {thumbnails.without_room:,}."
    if thumbnails.unreadable:
        yield f"Pictures that are missing or broken on this machine: {thumbnails.unreadable:,}."


def _gallery_data(
    views: Sequence[ModeView], gallery: Gallery, thumbnails: Thumbnails
) -> dict[str, object]:
    numbers: dict[Picture, int] = {p: number for number, p in enumerate(thumbnails.addresses)}
    return {
        "modes": [printable(view.label) for view in views],
        "kinds": KINDS,
        "totals": [[*key, count] for key, count in gallery.totals.items()],
        "cards": gallery.cards,
        "pictureNumbers": [
            [numbers.get(picture, -1) for picture in entry.outcome.example.images]
            for entry in gallery.entries
        ],
        "pictures": list(thumbnails.addresses.values()),
    }


def _asset(name: str) -> Markup:
    return Markup((files("pytest_vlmcomp.reports") / "page" / name).read_text(encoding="utf-8"))


def _hash_source(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
