"""One self-contained page that leads from a failure to the examples behind it."""

import base64
import gzip
import hashlib
import json
import math
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from importlib.resources import files

import jinja2
from markupsafe import Markup

from pytest_vlmcomp.gate.pairing import changes_between
from pytest_vlmcomp.gate.verdict import Change
from pytest_vlmcomp.reports import summary, view
from pytest_vlmcomp.reports.gallery import Gallery
from pytest_vlmcomp.reports.printable import shortened
from pytest_vlmcomp.reports.side_by_side import side_by_side
from pytest_vlmcomp.reports.table import Best, explain_marks, marks
from pytest_vlmcomp.reports.thumbnails import thumbnails
from pytest_vlmcomp.results.significance import FALSE_ALARM_RATE

FORMAT = 2
_FRAME_BYTES = 20_000
"""Room for the page's header, controls and notes."""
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


def render_page(runs: view.Runs, size: int = 10_000_000, restricted: bool = False) -> str:
    """Every example is on the page. Pictures fill it to `size`, and get at least a quarter of that.

    `restricted` includes pictures that may not be republished.
    """
    conditions = view.conditions_of(runs)
    gallery, templates = Gallery(conditions), _templates()
    failed = [number for number, each in enumerate(conditions) if each.judgement.failed]
    examples = gallery.data() | {"first": failed[0] if failed else len(conditions) - 1}
    with ThreadPoolExecutor() as pool:  # gzip releases the GIL.
        packing = pool.submit(_packed, examples)
        body, data = _figures(templates, conditions), packing.result()
    style, script = _asset("report.css"), _asset("words.js", "search.js", "cards.js", "examples.js")
    room = size - _FRAME_BYTES - sum(len(part.encode()) for part in (body, data, style, script))
    addresses, left_out = thumbnails(gallery, max(room, size // 4), restricted)
    headlines = [(name, run, *view.headline(run, judged)) for name, (run, judged) in runs.items()]
    return templates.get_template("report.html.jinja").render(
        format=FORMAT,
        status=_overall({status for _, _, status, _ in headlines}),
        runs=headlines,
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


def _figures(templates: jinja2.Environment, conditions: Sequence[view.Condition]) -> str:
    """Everything above the examples, which can be read without JavaScript."""
    rows = max(1, sum(len(each.outcomes) for each in conditions))
    most = min(MOST_REFERENCES, max(1, MOST_PAIRED_ROWS // rows))
    references = conditions[:most] if len(conditions) > 1 else []
    metrics = [metric for each in conditions for metric in each.metrics.values() if metric.n]
    return templates.get_template("figures.html.jinja").render(
        conditions=conditions,
        compared=[[_changes(old, new) for new in conditions] for old in references],
        commands=view.explain_commands(conditions),
        footnotes=explain_marks(marks(*metrics)),
        tables=[*side_by_side(conditions), *summary.breakdown_tables(conditions)],
    )


def _changes(old: view.Condition, new: view.Condition) -> list[tuple[str, Change | None]]:
    """Each metric that both have, with its change if the two can be compared."""
    if old is new:
        return []
    changes = changes_between(old.run, new.run)
    return [(name, changes.get(name)) for name in new.metrics if old.has(name) and new.has(name)]


def _evidence(change: Change, conditions: int) -> str:
    """A change is `borderline` if only the gate's one-sided, uncorrected test is significant."""
    if not change.broken and not change.fixed:
        return "same"
    is_borderline = min(change.p_value, change.p_gain) <= FALSE_ALARM_RATE
    return view.finding_of(change, conditions - 1) or ("borderline" if is_borderline else "chance")


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pytest_vlmcomp.reports", "page"),
        autoescape=True,
        finalize=lambda value: shortened(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "text": shortened,
        "evidence": _evidence,
        "commas": "{:,}".format,
        "signed": lambda n: f"{n:+.1f}".replace("-", "\N{MINUS SIGN}") if n else "0.0",
        "time": lambda text: f"{datetime.fromisoformat(text):%Y-%m-%d %H:%M %Z}",
    }
    templates.tests["best"] = lambda cell: isinstance(cell, Best)
    templates.globals |= {"summary": summary, "marks": marks, "Axis": Axis}
    return templates


def _overall(statuses: set[str]) -> str:
    """The result of several runs together."""
    if "failed" in statuses:
        return "failed"
    if len(statuses) == 1:
        return statuses.pop()
    return "partly gated" if statuses & {"passed", "partly gated"} else "not gated"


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
