"""Estimates as a figure: accuracy against shots or training step, or else a forest plot."""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pytest_vlmcomp.errors import UsageError, needing
from pytest_vlmcomp.files.storage import write_bytes
from pytest_vlmcomp.reports.estimate_tables import short_labels
from pytest_vlmcomp.reports.estimates import Estimate, MetricEstimates
from pytest_vlmcomp.reports.printable import one_line

_STEP = re.compile(r"(.*(checkpoint|ckpt|step|epoch))[-_=]?(\d+)")
_MARKERS = "osD^vPX"
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "errorbar.capsize": 2,
    "font.size": 9,
    "text.parse_math": False,  # A name with a $ is not a formula.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts, which are the default.
}

Curves = dict[str, dict[int, Estimate]]
"""For each line of a plot, its points by their number of shots or training step."""


def write_plot(found: Sequence[MetricEstimates], path: Path) -> None:
    form = path.suffix.lower().removeprefix(".")
    if form not in ("png", "svg", "pdf"):
        raise UsageError(f"--plot takes a file whose name ends in .png, .svg or .pdf, not {path}.")
    with needing("plot", "--plot"):
        from matplotlib import rc_context
        from matplotlib.figure import Figure

    across = math.ceil(math.sqrt(len(found) / 2))
    down = math.ceil(len(found) / across)
    height = max(3.6, 1.2 + 0.25 * max(len(estimates.lines) for estimates in found))
    with rc_context(_STYLE):
        figure = Figure((7.5 * across, height * down), layout="constrained")
        for place, estimates in enumerate(found, 1):
            _draw(figure.add_subplot(down, across, place), estimates)
        figure.savefig(content := io.BytesIO(), format=form, dpi=150)
    write_bytes(path, content.getvalue())


def _draw(axes: Any, estimates: MetricEstimates) -> None:
    common, labels = short_labels(estimates.lines)
    lines = {labels[line.label]: line for line in estimates.lines}
    size = f"{estimates.n:,} rows (a sample)" if estimates.marks else f"{estimates.n:,} rows"
    title = filter(None, [estimates.metric, common, size])
    axes.set_title(one_line(", ".join(title)), loc="left")
    for along, curves in (_by_step(lines), _by_shots(lines)):
        if any(len(points) > 1 for points in curves.values()):
            return _draw_curves(axes, curves, along)
    return _draw_forest(axes, lines, labels[estimates.reference.label])


def _by_step(lines: dict[str, Estimate]) -> tuple[str, Curves]:
    """A model with no step in its name, such as the base model, is at -1 and drawn as a level."""
    curves: Curves = {}
    along = "training step"
    for label, line in lines.items():
        if step := _STEP.fullmatch(line.run.model):
            curves.setdefault(label.replace(step[0], step[1]), {})[int(step[3])] = line
            along = "epoch" if step[2] == "epoch" else along
        else:
            curves[label] = {-1: line}
    return along, curves


def _by_shots(lines: dict[str, Estimate]) -> tuple[str, Curves]:
    """Each curve starts from the 0-shot mode that has the same model, prompt and scorer."""
    curves: Curves = {}
    unused = {label: line for label, line in lines.items() if not line.run.mode.shots}
    for label, line in lines.items():
        mode = line.run.mode
        if mode.shots:
            points = curves.setdefault(label.replace(f"{mode.shots}-shot-", "", 1), {})
            points[mode.shots] = line
            bare = replace(mode, shots=0, demos=None, nearest=None, ablation=None)
            if (start := label.removesuffix(mode.name) + bare.name) in lines:
                points[0] = lines[start]
                unused.pop(start, None)
    return "shots", curves | {label: {0: line} for label, line in unused.items()}


def _draw_curves(axes: Any, curves: Curves, along: str) -> None:
    places = sorted({place for points in curves.values() for place in points} - {-1})
    # Different points of one place stand side by side, so that no interval hides another.
    gap = (places[-1] - places[0]) * min(0.02, 0.1 / len(curves))
    positions: dict[str, float] = {}
    for place in places:
        here = dict.fromkeys(points[place].label for points in curves.values() if place in points)
        positions |= {each: place + gap * (n - (len(here) - 1) / 2) for n, each in enumerate(here)}
    handles = []
    for number, points in enumerate(curves.values()):
        color, marker = f"C{number}", _MARKERS[number % len(_MARKERS)]
        if -1 in points:
            handles.append(axes.axhline(points[-1].accuracy, color=color, ls="--", linewidth=1))
            axes.axhspan(*points[-1].interval, color=color, alpha=0.1, linewidth=0)
            continue
        lines = [points[place] for place in sorted(points)]
        x, y = [positions[line.label] for line in lines], [line.accuracy for line in lines]
        errors = np.abs(np.transpose([line.interval for line in lines]) - y)
        handles.append(axes.errorbar(x, y, errors, marker=marker, ms=4, lw=1.2, color=color))
    if len(places) <= 12:
        axes.set_xticks(places)
    axes.set(xlabel=along, ylabel="accuracy in %, with 95% interval")
    axes.grid(axis="y", alpha=0.3)
    if len(curves) > 1:
        # Left to find the labels itself, matplotlib skips those that start with an underscore.
        labels = list(map(one_line, curves))
        axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _draw_forest(axes: Any, lines: dict[str, Estimate], reference: str) -> None:
    for place, line in enumerate(lines.values()):
        errors = [[abs(line.change - end)] for end in line.change_interval]
        color = {"worse": "C3", "better": "C0"}.get(line.finding, "dimgray")
        axes.errorbar([line.change], [place], xerr=errors, marker="o", color=color)
    axes.axvline(0, color="dimgray", linewidth=0.8)
    labels = [f"{one_line(label)}  {line.accuracy:.1f}%" for label, line in lines.items()]
    axes.set_yticks(range(len(lines)), labels)
    axes.set(xlabel=f"points from {one_line(reference)}, with bounds at worst and at best")
    axes.set_ylim(len(lines) - 0.5, -0.5)
