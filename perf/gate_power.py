"""How often the default gate passes on a set of SugarCrepe's size, and which drops a subset shows.

    python perf/gate_power.py

A seeded simulation through the gate's own statistics. Subsets have their real numbers of rows and
images, and which rows share an image is drawn at random. The sizes of ARO's groups are assumed: a
power law over 45 relations and 117 attribute pairs, with every row counted.
"""

import math
from dataclasses import dataclass

import numpy as np

from pytest_vlmcomp.results.bounds import Pairs, bound_of
from pytest_vlmcomp.results.measurements import weights_of
from pytest_vlmcomp.results.significance import holm, p_values

CORRELATION = 0.02
"""Of two flips on one image. It is 0.009 between GPT-4V's two runs on all of SugarCrepe, and from
-0.03 to 0.03 for damaged copies of SigLIP."""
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


def sugarcrepe(rng):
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


def flips(rng, images, broken, fixed):
    """Each row takes its image's draw often enough for two rows to correlate as stated."""
    shared = rng.random(images.max() + 1)[images]
    own = rng.random(len(images))
    draws = np.where(rng.random(len(images)) < math.sqrt(CORRELATION), shared, own)
    return draws < 1 - fixed, draws >= broken


def failures(layout, old, new, limit):
    """The metrics that fail: the total without a proof, and a subset that is shown to have lost."""
    *subsets, total = (
        (m.name, Pairs(old[m.rows], new[m.rows], m.weights, labels(layout.images[m.rows])))
        for m in layout.metrics
    )
    significant = holm({name: p_values(pairs)[0] for name, pairs in subsets})
    failed = {name for name, pairs in subsets if name in significant and pairs.drop > limit}
    return failed | ({total[0]} if bound_of(total[1]).loss > limit else set())


def labels(images):
    return np.unique(images, return_inverse=True)[1]


def pass_rate(layout, broken, fixed, limit, runs):
    rng = np.random.default_rng(1)
    draws = (flips(rng, layout.images, broken, fixed) for _ in range(runs))
    return np.mean([not failures(layout, old, new, limit) for old, new in draws])


def detectable(layout, metric, runs):
    """The drop in one subset, in whole points, that fails it in four runs of five."""
    rng = np.random.default_rng(2)
    for drop in range(2, 50):
        caught = 0
        for _ in range(runs):
            old, new = flips(rng, layout.images, 0.01, 0.01)
            own = flips(rng, layout.images[metric.rows], 0.01 + drop / 100, 0.01)
            old[metric.rows], new[metric.rows] = own
            caught += metric.name in failures(layout, old, new, 1)
        if caught >= 0.8 * runs:
            return drop
    return None


def main():
    layout = sugarcrepe(np.random.default_rng(0))
    print("| Broken | Fixed | Limit | Passed, of 1,000 runs |")
    for broken, fixed, limit in (0.04, 0.04, 1), (0.04, 0.04, 2), (0.045, 0.035, 1), (0.01, 0, 1):
        rate = pass_rate(layout, broken, fixed, limit, 1000)
        print(f"| {broken:.1%} | {fixed:.1%} | {limit} | {rate:.1%} |", flush=True)
    print("\n| Subset | Rows | Drop caught in 80% of runs |")
    for metric in layout.metrics[:-1]:
        print(f"| `{metric.name}` | {len(metric.weights):,} | {detectable(layout, metric, 50)} |")


if __name__ == "__main__":
    main()
