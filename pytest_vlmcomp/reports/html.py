"""One self-contained page that leads from a failure to the examples behind it."""

import base64
import gzip
import hashlib
import json
import math
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime
from importlib.resources import files

import jinja2
from markupsafe import Markup

from pytest_vlmcomp.gate.pairing import changes_between
from pytest_vlmcomp.gate.verdict import Change
from pytest_vlmcomp.reports.breakdown_tables import breakdown_tables
from pytest_vlmcomp.reports.conditions import Condition, Runs, conditions_of, finding_of
from pytest_vlmcomp.reports.gallery import Gallery, page_text
from pytest_vlmcomp.reports.mode_summary import check_table, mode_notes
from pytest_vlmcomp.reports.side_by_side import side_by_side
from pytest_vlmcomp.reports.table import Best, early_stop_notes, explain_marks, marks
from pytest_vlmcomp.reports.thumbnails import Pictures, make_thumbnails
from pytest_vlmcomp.reports.view import ModeView, explain_commands, findings, headline
from pytest_vlmcomp.results.significance import FALSE_ALARM_RATE

FORMAT = 2
_FRAME_BYTES = 20_000
MOST_REFERENCES = 8
"""Each reference adds a row for every metric of every other condition."""
MOST_PAIRED_ROWS = 500_000
"""Pairing this many takes about 15 seconds, so a large page has fewer references."""
LARGEST_PLAIN_DATA = 1_000_000
"""Smaller data is not compressed, so that `grep` finds a caption."""


@dataclass(frozen=True, slots=True)
class Axis:
    """A plot's scale."""

    low: float
    high: float

    @classmethod
    def spanning(cls, values: Iterable[float]) -> "Axis":
        low, *_, high = sorted([-0.5, 0.5, *values])
        return cls(low, high)

    @property
    def ticks(self) -> list[float]:
        step = next(s for s in (0.5, 1, 2, 5, 10, 25, 50) if self.high - self.low <= 6 * s)
        return [step * n for n in range(math.ceil(self.low / step), int(self.high / step) + 1)]

    def place(self, value: float) -> str:
        return f"{(value - self.low) / (self.high - self.low):.2%}"


def render_page(runs: Runs, pictures: Pictures = "free", size: int = 10_000_000) -> str:
    """Every example is on the page. Pictures fill it to `size`, with at least a quarter of it."""
    conditions = conditions_of(runs)
    gallery = Gallery()
    for condition in conditions:
        gallery.add(condition)
    headlines = {name: headline(*judged) for name, judged in runs.items()}
    templates = _templates()
    with ThreadPoolExecutor() as pool:  # gzip releases the GIL.
        packing = pool.submit(_packed, gallery.data() | {"first": _first_shown(conditions)})
        body, data = _figures(templates, runs, conditions), packing.result()
    style, script = _asset("report.css"), _asset("words.js", "search.js", "cards.js", "examples.js")
    room = size - _FRAME_BYTES - sum(len(part.encode()) for part in (body, data, style, script))
    addresses, left_out = make_thumbnails(gallery, pictures, max(room, size // 4))
    return templates.get_template("report.html.jinja").render(
        format=FORMAT,
        status=_status({each.status for each in headlines.values()}),
        runs=[(name, run, headlines[name]) for name, (run, _) in runs.items()],
        sections=[*re.findall(r'<section id="(\w+)"', body), "examples"],
        body=Markup(body),
        left_out=left_out,
        data=Markup(data),
        addresses=Markup(json.dumps(addresses)),
        style=style,
        script=script,
        policy=Markup(
            "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; "
            f"style-src {_hash_source(style)}; script-src {_hash_source(script)}"
        ),
    )


def _figures(templates: jinja2.Environment, runs: Runs, conditions: list[Condition]) -> str:
    """Everything above the examples, which can be read without JavaScript."""
    metrics = [metric for each in conditions for metric in each.view.metrics.values() if metric.n]
    return templates.get_template("figures.html.jinja").render(
        conditions=conditions,
        judged=[
            (number, each, tuple(finding.verdict for finding in findings([each.view])))
            for number, each in enumerate(conditions)
            if each.view.judgement
        ],
        compared=[
            [[] if new is old else _changes(old, new) for new in conditions]
            for old in _references(conditions)
        ],
        commands=[
            command
            for name, (run, _) in runs.items()
            for command in explain_commands(run, [c.view for c in conditions if c.run_name == name])
        ],
        early_stops=[
            note
            for each in conditions
            for note in early_stop_notes(each.label, each.view.metrics.values())
        ],
        footnotes=explain_marks(marks(metrics)),
        tables=[*side_by_side(list(map(_relabelled, conditions))), *breakdown_tables(conditions)],
    )


def _references(conditions: list[Condition]) -> list[Condition]:
    if len(conditions) < 2:
        return []
    rows = sum(len(section.outcomes) for c in conditions for section in c.view.run.sections)
    return conditions[: min(MOST_REFERENCES, max(1, MOST_PAIRED_ROWS // max(1, rows)))]


def _changes(old: Condition, new: Condition) -> list[tuple[str, Change | None]]:
    """Each metric that both have, with its change if the two can be compared."""
    changes = changes_between(old.view.run, new.view.run)
    shared = [name for name in new.measurements if old.has(name) and new.has(name)]
    return [(name, changes.get(name)) for name in shared]


def _evidence(change: Change, conditions: int) -> str:
    """The gate's test is one-sided and uncorrected. What only that one shows is `borderline`."""
    if not change.broken and not change.fixed:
        return "same"
    is_borderline = min(change.p_value, change.p_gain) <= FALSE_ALARM_RATE
    return finding_of(change, conditions - 1) or ("borderline" if is_borderline else "chance")


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pytest_vlmcomp.reports", "page"),
        autoescape=True,
        finalize=lambda value: page_text(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "text": page_text,
        "evidence": _evidence,
        "commas": "{:,}".format,
        "signed": _signed,
        "time": lambda text: f"{datetime.fromisoformat(text):%Y-%m-%d %H:%M %Z}",
    }
    templates.tests["best"] = lambda cell: isinstance(cell, Best)
    helpers = check_table, mode_notes, marks, replace, Axis
    templates.globals |= {helper.__name__: helper for helper in helpers}
    return templates


def _signed(points: float, digits: int = 1) -> str:
    return f"{points or 0:{'+' if points else ''}.{digits}f}".replace("-", "\N{MINUS SIGN}")


def _status(statuses: set[str]) -> str:
    if "failed" in statuses:
        return "failed"
    if len(statuses) == 1:
        return statuses.pop()
    return "partly gated" if statuses & {"passed", "partly gated"} else "not gated"


def _first_shown(conditions: list[Condition]) -> int:
    failed = (n for n, c in enumerate(conditions) if c.view.judgement and c.view.judgement.failed)
    return next(failed, len(conditions) - 1)


def _relabelled(condition: Condition) -> ModeView:
    run = condition.view.run
    model = condition.label.removesuffix(f" {run.mode.name}")
    return replace(condition.view, run=replace(run, model=model))


def _packed(data: object) -> str:
    """JSON that cannot close the script element that holds it."""
    text = json.dumps(data, separators=(",", ":"), check_circular=False)
    if len(text) <= LARGEST_PLAIN_DATA:
        return text.replace("<", "\\u003c")
    return f'"{base64.b64encode(gzip.compress(text.encode(), 4, mtime=0)).decode()}"'


def _asset(*names: str) -> Markup:
    folder = files("pytest_vlmcomp.reports") / "page"
    return Markup("".join((folder / name).read_text(encoding="utf-8") for name in names))


def _hash_source(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
