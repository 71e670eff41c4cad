"""How often the paired test fails a model that is no worse, and which drops it catches.

    python perf/gate_power.py [--sugarcrepe CSV]

A seeded simulation through the gate's own test. Subsets have their real numbers of rows and
images. Which rows share an image is drawn at random, unless a CSV with the columns `subset` and
`filename` gives SugarCrepe's real layout. The sizes of ARO's groups are assumed: a power law over
45 relations and 117 attribute pairs, with every row counted.
"""

import argparse
import csv
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pytest_vlmcomp.gate.baseline import DEFAULT_TOLERANCE
from pytest_vlmcomp.gate.checks import is_significant_drop
from pytest_vlmcomp.gate.significance import drop_p_value, levels
from pytest_vlmcomp.results.measurements import weights_of

CORRELATION = 0.1
SUGARCREPE_IMAGES = 1560
SUGARCREPE = {  # Rows and images.
    "add_att": (692, 497),
    "add_obj": (2062, 908),
    "replace_att": (788, 524),
    "replace_obj": (1652, 823),
    "replace_rel": (1406, 777),
    "swap_att": (666, 593),
    "swap_obj": (245, 224),
}
ARO = {  # Rows, images, the first image's number, groups, and the exponent of their sizes.
    "vg_relation": (23937, 5316, 0, 45, 2.0),
    "vg_attribution": (28748, 4517, 0, 117, 1.0),
    "coco_order": (25010, 5000, 10000, 1, 0.0),
    "flickr_order": (5000, 1000, 20000, 1, 0.0),
}


@dataclass(frozen=True)
class SimulatedMetric:
    name: str
    rows: slice
    weights: np.ndarray
    is_total: bool


@dataclass(frozen=True)
class Layout:
    images: np.ndarray
    """Each row's image."""
    metrics: list[SimulatedMetric]


def lay_out(benchmark, subsets):
    """`subsets` maps a name to its rows' images and groups."""
    metrics, start = [], 0
    for name, (images, groups) in subsets.items():
        rows = slice(start, start + len(images))
        metrics.append(SimulatedMetric(f"{benchmark}/{name}", rows, weights_of(groups), False))
        start = rows.stop
    weights = np.full(start, 1 / start)
    metrics.append(SimulatedMetric(f"{benchmark}/all", slice(0, start), weights, True))
    return Layout(np.concatenate([images for images, _ in subsets.values()]), metrics)


def spread(rng, rows, images):
    return np.concatenate([images, rng.choice(images, rows - len(images))])


def sugarcrepe(rng, path=None):
    if path:
        with path.open(newline="") as file:
            rows = list(csv.DictReader(file))
        numbers = np.unique([row["filename"] for row in rows], return_inverse=True)[1]
        images = {name: numbers[[row["subset"] == name for row in rows]] for name in SUGARCREPE}
    else:
        images = {
            name: spread(rng, rows, rng.choice(SUGARCREPE_IMAGES, count, replace=False))
            for name, (rows, count) in SUGARCREPE.items()
        }
    return lay_out("sugarcrepe", {name: (own, np.zeros_like(own)) for name, own in images.items()})


def aro(rng):
    subsets = {}
    for name, (rows, images, first, groups, exponent) in ARO.items():
        shares = np.arange(1, groups + 1) ** -exponent
        drawn = rng.choice(groups, rows - groups, p=shares / shares.sum())
        labels = np.concatenate([np.arange(groups), drawn])
        subsets[name] = spread(rng, rows, first + np.arange(images)), labels
    return lay_out("aro", subsets)


def winoground():
    """The three scores flip independently, and the total is the group score again."""
    rows = np.arange(400), np.zeros(400, dtype=int)
    layout = lay_out("winoground", dict.fromkeys(("text", "image", "group"), rows))
    layout.metrics[-1] = replace(layout.metrics[-2], name="winoground/all", is_total=True)
    return layout


def flips(rng, images, broken, fixed):
    """Each row takes its image's draw often enough for two rows to correlate as stated."""
    shared = rng.random(images.max() + 1)[images]
    own = rng.random(len(images))
    draws = np.where(rng.random(len(images)) < math.sqrt(CORRELATION), shared, own)
    return draws < 1 - fixed, draws >= broken


def fails(metric, old, new, images, level, tolerance):
    drop = 100 * np.sum(metric.weights * (old.astype(float) - new))
    return drop > tolerance and is_significant_drop(
        drop, drop_p_value(old, new, metric.weights, images), tolerance, level
    )


def shares_of(layouts):
    return levels({m.name: m.is_total for layout in layouts for m in layout.metrics})


def failure_rate(layouts, broken, fixed, runs, tolerance=DEFAULT_TOLERANCE):
    """The share of runs in which any metric fails."""
    rng, shares = np.random.default_rng(1), shares_of(layouts)

    def benchmark_fails(layout):
        old, new = flips(rng, layout.images, broken, fixed)
        return any(
            fails(m, old[m.rows], new[m.rows], layout.images[m.rows], shares[m.name], tolerance)
            for m in layout.metrics
        )

    return sum(any(map(benchmark_fails, layouts)) for _ in range(runs)) / runs


def detectable(layout, metric, runs):
    """The drop, to a tenth of a point, that the metric catches in four runs of five."""
    images, level = layout.images[metric.rows], shares_of([layout])[metric.name]

    def is_caught(tenths):
        rng, caught = np.random.default_rng(2), 0
        for run in range(1, runs + 1):
            old, new = flips(rng, images, 0.01 + tenths / 1000, 0.01)
            caught += fails(metric, old, new, images, level, DEFAULT_TOLERANCE)
            if run - caught > 0.2 * runs:
                return False
        return True

    missed, found = 5, 8
    while not is_caught(found):
        missed, found = found, 2 * found
    while found - missed > 1:
        middle = (missed + found) // 2
        missed, found = (missed, middle) if is_caught(middle) else (middle, found)
    return found / 10


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sugarcrepe", type=Path, metavar="CSV")
    rng = np.random.default_rng(0)
    layouts = [sugarcrepe(rng, parser.parse_args().sugarcrepe), aro(rng), winoground()]
    alone = layouts[:1]

    print("| Gated | Broken | Fixed | Tolerance | Runs | Failed |\n|---|---|---|---|---|---|")
    for label, chosen, broken, fixed, tolerance, runs in (
        ("All three benchmarks", layouts, 0.015, 0.015, DEFAULT_TOLERANCE, 1000),
        ("SugarCrepe", alone, 0.015, 0.015, DEFAULT_TOLERANCE, 2000),
        ("SugarCrepe", alone, 0.015, 0.015, 0.0, 2000),
        ("SugarCrepe", alone, 0.02, 0.01, DEFAULT_TOLERANCE, 2000),
    ):
        rate = failure_rate(chosen, broken, fixed, runs, tolerance)
        print(f"| {label} | {broken:.1%} | {fixed:.1%} | {tolerance:g} | {runs:,} | {rate:.1%} |")

    print("\n| Metric | Rows | Drop caught in 80% of runs (points) |\n|---|---|---|")
    for layout in layouts:
        for metric in layout.metrics:
            drop = detectable(layout, metric, 100 if np.ptp(metric.weights) else 200)
            print(f"| `{metric.name}` | {len(metric.weights):,} | {drop:.1f} |", flush=True)


if __name__ == "__main__":
    main()
