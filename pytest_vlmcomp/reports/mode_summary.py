"""The tables and notes of a run's models and modes, for any layout."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pytest_vlmcomp.examples.example import BLIND_RIGHT, BLIND_WRONG
from pytest_vlmcomp.gate.verdict import Verdict
from pytest_vlmcomp.reports.table import (
    Table,
    explain_marks,
    marks,
    percent,
    score_cell,
    without_empty_columns,
)
from pytest_vlmcomp.reports.view import WORST_FIRST, ModeView, severity
from pytest_vlmcomp.results.metrics import Metric, breakdown, depends_on_order, symptoms_of
from pytest_vlmcomp.results.run import ModeRun, Section
from pytest_vlmcomp.wording import counted, some

_CONTEXT = ("95% interval", "chance", "shorter", "text only")
_CHECKS = ("true first", "true second", "unreadable", "blind", "gain (95% interval)")
_MEANINGS = {
    "at worst": "at worst: a one-sided 95% bound on the change.",
    "shorter": "shorter: the score of choosing the shortest caption, with no image.",
    "text only": "text only: the score of a language model that saw no image.",
    "true first": "true first, true second: accuracy with the true caption as A, and as B.",
    "unreadable": "unreadable: rows with a reply that held no answer. They count as wrong.",
    "blind": "blind: accuracy with a blank image. gain: accuracy minus blind, on the same rows.",
}
_TAGS_SHOWN = 8


def run_title(views: Sequence[ModeView]) -> str:
    """What all rows of the table share."""
    baselines = [
        f"against baseline {view.judgement.baseline}"
        for view in views
        if view.judgement
        and any(v.threshold is not None or v.recorded is not None for v in view.verdicts.values())
    ]
    facts = [view.run.model for view in views], [view.run.mode.name for view in views], baselines
    return ", ".join(each[0] for each in facts if len(set(each)) == 1) or "all models and modes"


def score_table(
    views: Sequence[ModeView], is_brief: bool = False, failures_first: bool = False
) -> Table:
    """A row for each metric, and for each verdict that has none, such as a missing metric's."""
    entries = [
        (view, name, verdicts.get(name))
        for view in views
        for verdicts in [view.verdicts]
        for name in dict.fromkeys([*view.metrics, *verdicts])
        if name != "baseline"
    ]
    folded = [entry for entry in entries if is_brief and _is_folded(*entry)]
    entries = [entry for entry in entries if not (is_brief and _is_folded(*entry))]
    places = {name: None for _, name, _ in entries}
    order = {name: place for place, name in enumerate(places)}
    entries.sort(key=lambda entry: order[entry[1]])
    if failures_first:
        entries.sort(key=lambda entry: severity(entry[2]) if entry[2] else len(WORST_FIRST))
    varies = [len({getattr(view.run, part) for view in views}) > 1 for part in ("model", "mode")]
    rows = [
        {
            "model": view.run.model if varies[0] else "",
            "mode": view.run.mode.name if varies[1] else "",
            "metric": name,
            **_gate_cells(verdict),
            **_measured_cells(view.metrics.get(name)),
        }
        for view, name, verdict in entries
    ]
    columns: tuple[str, ...] = (
        "accuracy",
        "95% interval",
        "rows",
        "chance",
        "shorter",
        "text only",
    )
    if any(map(_has_record, views)):
        rows = [row | {"after": row.get("accuracy", "")} for row in rows]
        columns = ("before", "after", "change", "at worst", "rows")
    if any(depends_on_order(metric) for view in views for metric in view.metrics.values()):
        columns += ("true first", "true second")
    table = _table(("metric", "model", "mode", *columns, "threshold", "verdict"), rows)
    return Table(
        table.header,
        table.rows,
        (*_folded_note(folded, len(views)), *table.footnotes),
        word_columns=("model", "mode", "verdict"),
    )


def check_table(view: ModeView) -> Table:
    """What else could explain a score: chance, the captions' length or order, or no image."""
    columns = _CONTEXT + _CHECKS if _has_record(view) else _CHECKS
    cells = {name: _measured_cells(metric) for name, metric in view.metrics.items() if metric.n}
    rows = [row | {"metric": name} for name, row in cells.items() if any(map(row.get, columns))]
    return _table(("metric", *columns), rows, explains_marks=False)


def cost_line(views: Sequence[ModeView]) -> str:
    outcomes = [row for view in views for part in view.run.sections for row in part.outcomes]
    scored, cached = sum(row.is_scored for row in outcomes), sum(row.cached for row in outcomes)
    seconds = sum(view.run.scoring_seconds for view in views)
    usage = sum((Counter(view.run.usage) for view in views), Counter[str]())
    used = "".join(f", {n:,} {name.replace('_', ' ')}" for name, n in usage.items())
    return f"{cached:,} of {scored:,} scores came from the cache. Scoring: {seconds:,.1f} s{used}."


def remarks(views: Sequence[ModeView]) -> list[str]:
    """What the run and the gate have to say beside the verdicts, each thing once."""
    conditions = defaultdict(list)
    for view in views:
        for kind, text in dict.fromkeys(_remarks(view)):
            conditions[kind, text].append(view.label)
    return [
        f"{kind} ({some(labels, 2)}): {text}" if len(labels) < len(views) else f"{kind}: {text}"
        for (kind, text), labels in conditions.items()
    ]


def details(run: ModeRun) -> list[str]:
    """How the scores were made, and how they split by tag."""
    subsets = defaultdict(list)
    for section in run.sections:
        subsets[section.method.scorer].append(f"{section.benchmark}/{section.subset}")
    if not subsets:
        return []
    usual, *others = sorted(subsets, key=lambda scorer: -len(subsets[scorer]))
    exceptions = "; ".join(f"{scorer} for {', '.join(subsets[scorer])}" for scorer in others)
    protocols = ", ".join(dict.fromkeys(section.method.protocol for section in run.sections))
    method = f"Scorer {usual}{f' ({exceptions})' if others else ''}, protocol {protocols}."
    return [method, *filter(None, map(_tag_line, run.sections))]


def mode_notes(view: ModeView) -> list[str]:
    return [*details(view.run), cost_line([view]), *remarks([view])]


def _has_record(view: ModeView) -> bool:
    return any(verdict.recorded is not None or verdict.change for verdict in view.verdicts.values())


def _is_folded(view: ModeView, name: str, verdict: Verdict | None) -> bool:
    """True for a subset with nothing of its own to report, where a total stands for it."""
    start, metric = name.partition("/")[0] + "/", view.metrics.get(name)
    totals = [each.name for each in view.metrics.values() if each.is_total]
    totals += [other for other in view.verdicts if other.endswith("/(pooled)")]
    total = next((each for each in totals if each.startswith(start)), None)
    if total in (None, name):
        return False
    if verdict is None:
        return metric is not None and (metric.is_whole or metric.decided_early)
    if verdict.status == "passed":
        return verdict.no_worse_than is None
    # A failure without figures has the same cause as its total's.
    of_total = view.verdicts.get(str(total))
    is_plain = verdict.reason in ("incomplete", "not comparable")
    return is_plain and of_total is not None and of_total.reason == verdict.reason


def _folded_note(
    folded: Sequence[tuple[ModeView, str, Verdict | None]], conditions: int
) -> Iterator[str]:
    changes = [
        f"{name.partition('/')[2]} {verdict.change.new - verdict.change.old:+.1f}"
        for _, name, verdict in folded
        if verdict and verdict.change
    ]
    if conditions == 1 and 0 < len(changes) == len(folded) <= _TAGS_SHOWN:
        yield f"Also passed: {', '.join(changes)}."
    elif folded:
        yield f"-v shows {counted(len(folded), 'more row')}, for the subsets."


def _table(
    columns: Sequence[str], rows: Sequence[dict[str, str]], explains_marks: bool = True
) -> Table:
    header, kept = without_empty_columns(columns, [[r.get(c, "") for c in columns] for r in rows])
    used = "".join(row.get("accuracy", "") for row in rows) if explains_marks else ""
    meanings = [meaning for name, meaning in _MEANINGS.items() if name in header]
    return Table(header, kept, (*explain_marks(used), *meanings))


def _measured_cells(metric: Metric | None) -> dict[str, str]:
    if metric is None:
        return {}
    rows = f"{metric.n:,}" if metric.n == metric.expected else f"{metric.n:,}/{metric.expected:,}"
    if not metric.n:
        return {"rows": rows}
    gain = "" if metric.blind is None else f"{metric.accuracy - metric.blind:+.1f}"
    if gain and metric.blind_gap:
        gain += f" ({metric.blind_gap[0]:+.1f} to {metric.blind_gap[1]:+.1f})"
    marked = {
        "shorter": metric.shorter_caption,
        "text only": metric.text_only,
        "true first": metric.true_first,
        "true second": metric.true_second,
        "blind": metric.blind,
    }
    return {
        "accuracy": score_cell(metric),
        "95% interval": f"{metric.interval[0]:.1f}-{metric.interval[1]:.1f}",
        "rows": rows,
        "chance": percent(metric.chance),
        "unreadable": f"{metric.unreadable:,}" if metric.unreadable else "",
        "gain (95% interval)": gain,
    } | {name: percent(v) + marks([metric]) for name, v in marked.items() if v is not None}


def _gate_cells(verdict: Verdict | None) -> dict[str, str]:
    if verdict is None:
        return {}
    status = "FAILED" if verdict.status == "failed" else verdict.status
    has_reason = verdict.reason not in ("", verdict.status)
    change = verdict.change
    return {
        # In a run that stopped early, the change is on the rows that were scored.
        "before": percent(change.old if change else verdict.recorded),
        # Subsets that stand in for their total have no metric to take these two from.
        "accuracy": percent(change.new) if change else "",
        "rows": f"{change.cases:,}" if change else "",
        "change": f"{change.new - change.old:+.1f}" if change else "",
        "at worst": f"{change.worst:+.1f}" if change else "",
        "threshold": percent(verdict.threshold),
        "verdict": f"{status}: {verdict.reason}" if has_reason else status,
    }


def _remarks(view: ModeView) -> Iterator[tuple[str, str]]:
    run, judgement = view.run, view.judgement
    missing = defaultdict(list)
    for name, message in run.unavailable.items():
        missing[message].append(name)
    yield from (("Not run", f"{some(names, 4)}. {text}") for text, names in missing.items())
    yield from (("Note", note) for note in (*run.notes, *(judgement.notes if judgement else ())))
    outcomes = [outcome for section in run.sections for outcome in section.outcomes]
    if truncated := sum(outcome.details.get("truncated", 0) for outcome in outcomes):
        yield "Note", f"Captions truncated at the context length: {truncated:,}."
    if unread := sum(bool(outcome.details.get("unreadable")) for outcome in outcomes):
        yield "Warning", f"Rows that count as wrong because a reply held no answer: {unread:,}."
    errors = Counter(outcome.error for outcome in outcomes if not outcome.is_scored)
    if errors and not any("could not be scored" in v.message for v in view.verdicts.values()):
        [(commonest, _)] = errors.most_common(1)
        yield "Warning", f"{counted(errors.total(), 'example')} could not be scored: {commonest}"
    yield from (("Warning", text) for text in symptoms_of(run))
    yield from (("Warning", text) for text in (judgement.warnings if judgement else ()))


def _tag_line(section: Section) -> str:
    """The page has all tags, and groups too."""
    tags = {tag for outcome in section.outcomes for tag in outcome.example.tags}
    tags -= {BLIND_RIGHT, BLIND_WRONG}
    parts = (
        [(tag, *part) for tag, part in breakdown(section).items() if tag in tags] if tags else []
    )
    if not parts:
        return ""
    shown = some([f"{tag} {accuracy:.1f} (n={n:,})" for tag, accuracy, n in parts], _TAGS_SHOWN)
    caveats = (" (sample)" if section.is_sample else "") + (" (partial)" if section.pending else "")
    return f"{section.benchmark}/{section.main.name} by tag{caveats}: {shown}."
