"""The tables and notes that the terminal, the Markdown summary and the page show of a run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pytest_vlmcomp.examples.example import BLIND_RIGHT, BLIND_WRONG
from pytest_vlmcomp.gate.verdict import UNSCORED, Verdict
from pytest_vlmcomp.reports.table import Table, explain_marks, marks, percent, tabulated
from pytest_vlmcomp.reports.view import SEVERITY, Condition
from pytest_vlmcomp.results.metrics import Metric, breakdown, depends_on_order, symptoms_of
from pytest_vlmcomp.results.run import ModeRun
from pytest_vlmcomp.wording import counted, some

_CHECKS = ("true first", "true second", "unreadable", "blind", "gain (95% interval)")
_MEANINGS = {
    "at worst": "at worst: a one-sided 95% bound on the change.",
    "shorter": "shorter: the score of choosing the shortest caption, with no image.",
    "text only": "text only: the score of a language model that saw no image.",
    "true first": "true first, true second: accuracy with the true caption as A, and as B.",
    "unreadable": "unreadable: rows with a reply that held no answer. They count as wrong.",
    "blind": "blind: accuracy with a blank image. gain: accuracy minus blind, on the same rows.",
}
_PASSED_WITH_A_DROP = (
    "passed: this metric needs no proof, so a drop can pass if it is small or not significant."
)
_TAGS_SHOWN = 8


def title(conditions: Sequence[Condition]) -> str:
    """What all rows of the score table share."""
    facts = (
        {each.run.model for each in conditions},
        {each.run.mode.name for each in conditions},
        {f"against baseline {each.judgement.baseline}" for each in conditions if each.is_gated},
    )
    return ", ".join(values.pop() for values in facts if len(values) == 1) or "all models and modes"


def score_table(
    conditions: Sequence[Condition], is_brief: bool, failures_first: bool = False
) -> Table:
    """A row for each metric, and for each verdict that has none, such as a missing metric's."""
    by_metric, hidden = defaultdict(list), 0
    for each in conditions:
        for name in each.metrics | each.verdicts:
            row = {"metric": name, "model": each.run.model, "mode": each.run.mode.name}
            metric = each.metrics.get(name)
            row |= _metric_cells(metric) | _verdict_cells(each.verdicts.get(name), metric)
            if is_brief and _is_covered_by_total(each, name):
                hidden += 1
            elif name != "baseline":
                by_metric[name].append(row | {"after": row.get("accuracy", "")})
    rows = [row for own in by_metric.values() for row in own]
    if failures_first:
        rows.sort(key=lambda row: SEVERITY.get(row.get("status", ""), len(SEVERITY)))
    columns = ["metric"]
    for column in ("model", "mode"):
        if len({getattr(each.run, column) for each in conditions}) > 1:
            columns.append(column)
    if any(each.has_record for each in conditions):
        columns += ["before", "after", "change", "at worst", "rows"]
    else:
        columns += ["accuracy", "95% interval", "rows", "chance", "shorter", "text only"]
    if any(depends_on_order(metric) for each in conditions for metric in each.metrics.values()):
        columns += ["true first", "true second"]
    notes = explain_marks("".join(row["after"] for row in rows))
    if any(row.get("verdict") == "passed" and row.get("change", "")[:1] == "-" for row in rows):
        notes.append(_PASSED_WITH_A_DROP)
    if hidden:
        notes.insert(0, f"-v shows {counted(hidden, 'more row')}, for the subsets.")
    return _explained([*columns, "threshold", "verdict"], rows, notes)


def check_table(condition: Condition, with_context: bool) -> Table:
    """Checks for bias. `with_context` adds the columns that a table of changes has no room for."""
    context = ["95% interval", "chance", "shorter", "text only"] if with_context else []
    rows = [_metric_cells(metric) | {"metric": name} for name, metric in condition.metrics.items()]
    rows = [row for row in rows if any(map(row.get, [*context, *_CHECKS]))]
    return _explained(["metric", *context, *_CHECKS], rows, [])


def breakdown_tables(conditions: Sequence[Condition]) -> Iterator[Table]:
    """For each subset, accuracy by group or tag, with the conditions side by side."""
    subsets = defaultdict(list)
    for each in conditions:
        for section in each.run.sections:
            by = "group" if any(row.example.group for row in section.outcomes) else "tag"
            if parts := breakdown(section):
                subsets[f"{section.benchmark}/{section.main.name}", by].append((each, parts))
    for (name, by), columns in subsets.items():
        sizes = sorted((-n, part) for _, parts in columns for part, (_, n) in parts.items())
        rows = {part: {by: part or "(none)"} for _, part in sizes}
        for each, parts in columns:
            for part, (accuracy, n) in parts.items():
                rows[part][each.label] = f"{percent(accuracy, marks(each.metrics[name]))} (n={n:,})"
        header = [by, *(each.label for each, _ in columns)]
        notes = explain_marks(marks(*(each.metrics[name] for each, _ in columns)))
        yield Table(*tabulated(header, list(rows.values())), notes, f"{name} by {by}")


def cost_line(conditions: Sequence[Condition]) -> str:
    outcomes = [row for each in conditions for row in each.outcomes]
    scored, cached = sum(row.is_scored for row in outcomes), sum(row.cached for row in outcomes)
    seconds = sum(each.run.scoring_seconds for each in conditions)
    usage = sum((Counter(each.run.usage) for each in conditions), Counter[str]())
    used = "".join(f", {n:,} {name.replace('_', ' ')}" for name, n in usage.items())
    return f"{cached:,} of {scored:,} scores came from the cache. Scoring: {seconds:,.1f} s{used}."


def findings(
    conditions: Sequence[Condition], verbose: bool = False
) -> Iterator[tuple[str, str, Condition, Verdict]]:
    """Each verdict's name and message, worst first. Passes that needed no proof need `verbose`."""
    pairs = [(each, verdict) for each in conditions for verdict in each.judgement.verdicts]
    for condition, verdict in sorted(pairs, key=lambda pair: Condition.rank(*pair)):
        if verbose or verdict.status != "passed" or verdict.no_worse_than is not None:
            name = f"{condition.label}, {verdict.name}" if len(conditions) > 1 else verdict.name
            yield name, verdict.message.removeprefix(f"{verdict.name}: "), condition, verdict


def details(run: ModeRun) -> Iterator[str]:
    """How the scores were made, and how they split by tag."""
    if methods := [section.method for section in run.sections]:
        scorers = " and ".join(dict.fromkeys(method.scorer for method in methods))
        protocols = " and ".join(dict.fromkeys(method.protocol for method in methods))
        yield f"Scorer {scorers}, protocol {protocols}."
    for section in run.sections:
        tags = {tag for row in section.outcomes for tag in row.example.tags}
        tags -= {BLIND_RIGHT, BLIND_WRONG}
        parts = breakdown(section).items() if tags else ()
        if shown := [f"{tag} {score:.1f} (n={n:,})" for tag, (score, n) in parts if tag in tags]:
            name = f"{section.benchmark}/{section.main.name} by tag"
            name += " (sample)" if section.is_sample else ""
            name += " (partial)" if section.pending else ""
            yield f"{name}: {some(shown, _TAGS_SHOWN)}."


def remarks(conditions: Sequence[Condition], with_gate: bool = True) -> list[str]:
    """Notes and warnings, each given once. One that only some conditions have names them."""
    labels = defaultdict(list)
    for each in conditions:
        for remark in dict.fromkeys(_remarks(each, with_gate)):
            labels[remark].append(each.label)
    return [
        f"{kind} ({some(own, 2)}): {text}" if len(own) < len(conditions) else f"{kind}: {text}"
        for (kind, text), own in labels.items()
    ]


def _remarks(condition: Condition, with_gate: bool) -> Iterator[tuple[str, str]]:
    run, judgement, outcomes = condition.run, condition.judgement, condition.outcomes
    for message in run.unavailable.values():
        names = [name for name, own in run.unavailable.items() if own == message]
        yield "Not run", f"{some(names, 4)}. {message}"
    yield from (("Note", note) for note in (*run.notes, *(judgement.notes if with_gate else ())))
    if truncated := sum(row.details.get("truncated", 0) for row in outcomes):
        yield "Note", f"Captions truncated at the context length: {truncated:,}."
    if unread := sum(bool(row.details.get("unreadable")) for row in outcomes):
        yield "Warning", f"Rows that count as wrong because a reply held no answer: {unread:,}."
    errors = Counter(row.error for row in outcomes if not row.is_scored)
    is_in_verdict = with_gate and any(each.cause == UNSCORED for each in judgement.verdicts)
    if errors and not is_in_verdict:
        [(commonest, _)] = errors.most_common(1)
        yield "Warning", f"{counted(errors.total(), 'example')} could not be scored: {commonest}"
    for warning in (*symptoms_of(run), *(judgement.warnings if with_gate else ())):
        yield "Warning", warning


def _is_covered_by_total(condition: Condition, name: str) -> bool:
    """True if this is a subset whose row would add nothing to that of its benchmark's total."""
    metric, verdict = condition.metrics.get(name), condition.verdicts.get(name)
    totals = [each.name for each in condition.metrics.values() if each.is_total]
    totals += [each for each in condition.verdicts if each.endswith("/(pooled)")]
    total = next((each for each in totals if each.split("/")[0] == name.split("/")[0]), name)
    if total == name:
        return False
    if verdict is None:
        return metric is not None and (metric.is_whole or metric.decided_early)
    if verdict.status == "passed":
        return verdict.no_worse_than is None
    # A failure without figures has the same cause as its total's.
    is_alike = total in condition.verdicts and condition.verdicts[total].reason == verdict.reason
    return is_alike and verdict.reason in ("incomplete", "not comparable")


def _explained(columns: Sequence[str], rows: Sequence[dict[str, str]], notes: list[str]) -> Table:
    header, cells = tabulated(columns, rows)
    return Table(header, cells, notes + [_MEANINGS[name] for name in _MEANINGS if name in header])


def _metric_cells(metric: Metric | None) -> dict[str, str]:
    if metric is None:
        return {}
    rows = f"{metric.n:,}" if metric.n == metric.expected else f"{metric.n:,}/{metric.expected:,}"
    if not metric.n:
        return {"rows": rows}
    gain = "" if metric.blind is None else f"{metric.accuracy - metric.blind:+.1f}"
    if gain and metric.blind_gap:
        gain += f" ({metric.blind_gap[0]:+.1f} to {metric.blind_gap[1]:+.1f})"
    return {
        "accuracy": percent(metric.accuracy, marks(metric)),
        "95% interval": f"{metric.interval[0]:.1f}-{metric.interval[1]:.1f}",
        "rows": rows,
        "chance": percent(metric.chance),
        "shorter": percent(metric.shorter_caption, marks(metric)),
        "text only": percent(metric.text_only, marks(metric)),
        "true first": percent(metric.true_first, marks(metric)),
        "true second": percent(metric.true_second, marks(metric)),
        "unreadable": f"{metric.unreadable:,}" if metric.unreadable else "",
        "blind": percent(metric.blind, marks(metric)),
        "gain (95% interval)": gain,
    }


def _verdict_cells(verdict: Verdict | None, metric: Metric | None) -> dict[str, str]:
    if verdict is None:
        return {}
    status = "FAILED" if verdict.status == "failed" else verdict.status
    has_reason = verdict.reason not in ("", verdict.status)
    cells = {
        "before": percent(verdict.recorded),
        "threshold": percent(verdict.threshold),
        "status": verdict.status,
        "verdict": f"{status}: {verdict.reason}" if has_reason else status,
    }
    if change := verdict.change:
        # In a run that stopped early, the change is on the rows that were scored.
        cells["before"] = percent(change.old)
        cells["change"] = f"{change.new - change.old:+.1f}"
        cells["at worst"] = f"{change.worst:+.1f}"
        # A pooled verdict has no metric, and an update is judged only on the rows in common.
        if metric is None or 0 < change.cases < metric.n:
            cells["accuracy"] = percent(change.new, marks(metric) if metric else "")
            cells["rows"] = f"{change.cases:,}" + (f" of {metric.n:,}" if metric else "")
    return cells
