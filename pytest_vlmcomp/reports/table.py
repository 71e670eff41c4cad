"""A table of figures, before it is laid out as text, Markdown, LaTeX or HTML."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pytest_vlmcomp.results.metrics import Metric

SAMPLE_MARK = "*"
PARTIAL_MARK = "!"
_MEANINGS = {
    SAMPLE_MARK: "sample: not the whole official set, so not comparable with published figures",
    PARTIAL_MARK: "partial: some rows were not tried, or could not be scored and count as wrong",
}


class Best(str):
    """A cell that holds the best figure of its column."""


@dataclass(frozen=True, slots=True)
class Table:
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    footnotes: tuple[str, ...] = ()
    title: str = ""
    word_columns: tuple[str, ...] = ()
    """Headers of the columns, besides the first, that hold words and align left."""
    is_grid: bool = False
    """True if the columns are independent, so that a wide table can continue underneath."""

    def aligns_left(self, column: int) -> bool:
        return column == 0 or self.header[column] in self.word_columns


def without_empty_columns(
    header: Sequence[str], rows: Sequence[Sequence[str]]
) -> tuple[tuple[str, ...], tuple[tuple[str, ...], ...]]:
    kept = [column for column in range(len(header)) if any(row[column] for row in rows)]
    return (
        tuple(header[column] for column in kept),
        tuple(tuple(row[column] for column in kept) for row in rows),
    )


def percent(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"


def marks(metrics: Iterable[Metric]) -> str:
    """The marks that follow a figure made from these metrics."""
    metrics = list(metrics)
    is_sample = any(metric.is_sample for metric in metrics)
    is_partial = any(not (metric.is_whole or metric.decided_early) for metric in metrics)
    return (SAMPLE_MARK if is_sample else "") + (PARTIAL_MARK if is_partial else "")


def score_cell(metric: Metric | None) -> str:
    """Empty for a metric without rows, since its accuracy of 0 is not a measurement."""
    return percent(metric.accuracy) + marks([metric]) if metric and metric.n else ""


def early_stop_notes(label: str, metrics: Iterable[Metric]) -> list[str]:
    return [
        f"{label}: {metric.name} was decided on {metric.n:,} of {metric.expected:,} rows."
        for metric in metrics
        if metric.decided_early
    ]


def explain_marks(used: str) -> tuple[str, ...]:
    return tuple(f"{mark} {meaning}." for mark, meaning in _MEANINGS.items() if mark in used)
