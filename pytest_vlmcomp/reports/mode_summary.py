"""The tables and notes of one model in one mode."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from pytest_vlmcomp.gate.verdict import Verdict
from pytest_vlmcomp.reports.table import (
    Table,
    explain_marks,
    marks,
    percent,
    score_cell,
    without_empty_columns,
)
from pytest_vlmcomp.reports.view import ModeView
from pytest_vlmcomp.results.metrics import Metric, breakdown
from pytest_vlmcomp.results.run import ModeRun, Section
from pytest_vlmcomp.results.symptoms import symptoms_of

_SCORE_HEADER = (
    "metric",
    "accuracy",
    "95% interval",
    "rows",
    "chance",
    "shorter",
    "record",
    "threshold",
    "verdict",
)
_SHORTER_MEANING = "shorter: the score of choosing the shortest caption, with no image."
_CHECK_MEANINGS = {
    "true first": "true first, true second: accuracy with the true caption as A, and as B.",
    "unreadable": "unreadable: rows with a reply that held no answer. They count as wrong.",
    "blind": "blind: accuracy with a blank image. gain: accuracy minus blind, on the same rows.",
}
_CHECK_HEADER = (
    "metric",
    "true first",
    "true second",
    "unreadable",
    "blind",
    "gain (95% interval)",
)
_TAGS_SHOWN = 8


def mode_title(view: ModeView) -> str:
    is_judged = view.judgement and any(
        verdict.threshold is not None or verdict.recorded is not None
        for verdict in view.judgement.verdicts
    )
    baseline = f", against baseline {view.judgement.baseline}" if view.judgement else ""
    return f"{view.run.model}, {view.run.mode.name}{baseline if is_judged else ''}"


def score_table(view: ModeView) -> Table:
    """A row for each metric, then for each verdict that has none, such as a missing metric's."""
    verdicts = view.verdicts
    header, rows = without_empty_columns(
        _SCORE_HEADER,
        [
            (name, *_measured_cells(view.metrics.get(name)), *_gate_cells(verdicts.get(name)))
            for name in dict.fromkeys([*view.metrics, *verdicts])
        ],
    )
    used = marks(metric for metric in view.metrics.values() if metric.n)
    footnotes = explain_marks(used) + (_SHORTER_MEANING,) * ("shorter" in header)
    return Table(header, rows, footnotes, word_columns=("verdict",))


def _measured_cells(metric: Metric | None) -> tuple[str, ...]:
    if metric is None:
        return "", "", "", "", ""
    rows = f"{metric.n:,}" if metric.n == metric.expected else f"{metric.n:,}/{metric.expected:,}"
    if not metric.n:
        return "", "", rows, "", ""
    low, high = metric.interval
    without_image = percent(metric.chance), _marked(metric.shorter_caption, metric)
    return score_cell(metric), f"{low:.1f}-{high:.1f}", rows, *without_image


def _gate_cells(verdict: Verdict | None) -> tuple[str, ...]:
    if verdict is None:
        return "", "", ""
    status = "FAILED" if verdict.status == "failed" else verdict.status
    has_reason = verdict.reason not in ("", verdict.status)
    return (
        percent(verdict.recorded),
        percent(verdict.threshold),
        f"{status}: {verdict.reason}" if has_reason else status,
    )


def check_table(view: ModeView) -> Table:
    """Whether the score comes from the image, or from the captions' order."""
    rows = [_check_row(metric) for metric in view.metrics.values() if metric.n]
    header, kept = without_empty_columns(_CHECK_HEADER, [row for row in rows if any(row[1:])])
    meanings = tuple(meaning for name, meaning in _CHECK_MEANINGS.items() if name in header)
    return Table(header, kept, meanings)


def _marked(value: float | None, metric: Metric) -> str:
    return "" if value is None else percent(value) + marks([metric])


def _check_row(metric: Metric) -> tuple[str, ...]:
    gain = "" if metric.blind is None else f"{metric.accuracy - metric.blind:+.1f}"
    if gain and metric.blind_gap:
        gain += f" ({metric.blind_gap[0]:+.1f} to {metric.blind_gap[1]:+.1f})"
    return (
        metric.name,
        _marked(metric.true_first, metric),
        _marked(metric.true_second, metric),
        f"{metric.unreadable:,}" if metric.unreadable else "",
        _marked(metric.blind, metric),
        gain,
    )


def mode_notes(view: ModeView) -> list[str]:
    """How the scores were made, then all that the run and the gate have to say."""
    run, judgement = view.run, view.judgement
    missing = defaultdict(list)
    for name, message in run.unavailable.items():
        missing[message].append(name)
    return [
        *_facts(run),
        *filter(None, map(_tag_line, run.sections)),
        *(f"Not run: {', '.join(names)}. {message}" for message, names in missing.items()),
        *(f"Note: {note}" for note in (*run.notes, *(judgement.notes if judgement else ()))),
        *(f"Warning: {symptom}" for symptom in symptoms_of(run)),
        *(f"Warning: {warning}" for warning in (judgement.warnings if judgement else ())),
    ]


def _facts(run: ModeRun) -> Iterator[str]:
    outcomes = [outcome for section in run.sections for outcome in section.outcomes]
    if outcomes:
        scored = sum(outcome.is_scored for outcome in outcomes)
        cached = sum(outcome.cached for outcome in outcomes)
        yield f"{_methods(run)} Scoring took {run.scoring_seconds:,.1f} s of worker time."
        yield f"{cached:,} of {scored:,} scores came from the cache."
    if usage := [f"{n:,} {name.replace('_', ' ')}" for name, n in run.usage.items() if n]:
        yield f"Usage: {', '.join(usage)}."
    if truncated := sum(outcome.details.get("truncated", 0) for outcome in outcomes):
        yield f"Captions truncated at the context length: {truncated:,}."
    if errors := Counter(outcome.error for outcome in outcomes if not outcome.is_scored):
        [(commonest, _)] = errors.most_common(1)
        yield f"Examples that could not be scored: {errors.total():,}. For example: {commonest}"


def _methods(run: ModeRun) -> str:
    subsets = defaultdict(list)
    for section in run.sections:
        subsets[section.method.scorer].append(f"{section.benchmark}/{section.subset}")
    usual, *others = sorted(subsets, key=lambda scorer: -len(subsets[scorer]))
    exceptions = "; ".join(f"{scorer} for {', '.join(subsets[scorer])}" for scorer in others)
    protocols = ", ".join(dict.fromkeys(section.method.protocol for section in run.sections))
    return f"Scorer {usual}{f' ({exceptions})' if others else ''}, protocol {protocols}."


def _tag_line(section: Section) -> str:
    """Only for rows with several images, such as Winoground's. The HTML page has the rest."""
    paired = (o.example for o in section.outcomes if len(o.example.images) > 1)
    if not (tags := {tag for example in paired for tag in example.tags}):
        return ""
    parts = [(tag, *figures) for tag, figures in breakdown(section).items() if tag in tags]
    parts.sort(key=lambda part: -part[2])
    shown = [f"{tag} {accuracy:.1f} (n={n:,})" for tag, accuracy, n in parts[:_TAGS_SHOWN]]
    if len(parts) > _TAGS_SHOWN:
        shown.append(f"and {len(parts) - _TAGS_SHOWN:,} more in `vlmcomp report`")
    caveats = " (sample)" * section.is_sample + " (partial)" * bool(section.pending)
    return f"{section.benchmark}/{section.subset}, group score by tag{caveats}: {', '.join(shown)}."
