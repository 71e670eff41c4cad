"""How often a proof passes: on damaged copies of SigLIP, and at a true loss of exactly its limit.

    python perf/gate_proof.py [--variants CSV] [--runs N] [--wide]

Seeded, through the gate's own bound. The CSV has the columns `filename`, `FORM_true` and
`FORM_false`, one form being `float32`. `--wide` adds other models, scorers and layouts.
"""

import argparse
import csv
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

from pytest_vlmcomp.results.bounds import Pairs, bound_of, images_to_decide
from pytest_vlmcomp.results.significance import p_values

LIMIT = 1.0
IMAGES = (25, 50, 100, 250, 500, 1000, 5000)
DAMAGES = ("shift", "noise", "outright", "rounding")
# From a standard normal to a margin.
MODELS = {
    "85% right": lambda z: z + 1.036,
    "98% right": lambda z: z + 2.054,
    "55% right": lambda z: z + 0.126,
}
# From a margin to what a scorer reports of it.
SCORERS = {
    "plain": lambda margins: margins,
    "piled at 0": lambda margins: margins**3,
    "saturated": lambda margins: np.tanh(4 * margins),
    "coarse": lambda margins: np.rint(16 * margins),
    "votes": np.sign,
}
# Rows of each image.
LAYOUTS = {
    "1 to 14 rows": lambda rng, images: np.minimum(14, 1 + rng.negative_binomial(2, 0.35, images)),
    "1 row": lambda rng, images: np.ones(images, dtype=int),
}
USUAL = ("85% right", "plain", "1 to 14 rows")


def pairs_of(old, new, clusters):
    weights = np.full(len(old), 1 / len(old))
    unit = np.abs(old).mean()
    return Pairs(old > 0, new > 0, weights, clusters, (old / unit, new / unit))


def outcome(pairs, limit=LIMIT):
    """`passed`, `assumed` for a pass that names its assumption, or `failed`."""
    bound = bound_of(pairs)
    if bound.loss > limit:
        return "failed"
    return "assumed" if bound.with_outright_failures > limit else "passed"


def correlated(rng, clusters):
    """Standard normal, with a correlation of 0.3 within an image."""
    shared = rng.standard_normal(clusters[-1] + 1)[clusters]
    return 0.3**0.5 * shared + 0.7**0.5 * rng.standard_normal(len(clusters))


def damaged(rng, old, clusters, damage, size):
    if damage == "shift":
        return old - size
    if damage == "noise":
        return old + size * correlated(rng, clusters)
    if damage == "rounding":
        return size * np.rint(old / size)
    fails = rng.random(clusters[-1] + 1)[clusters] < size
    # The other images move as little as under 8-bit weights.
    return np.where(fails, -np.abs(old), old + 0.012 * correlated(rng, clusters))


@cache
def size_for(model, scorer, damage):
    """The damage that loses exactly the limit, in closed form: margins are normal."""
    from scipy.optimize import brentq
    from scipy.special import ndtr

    edge = 1 / 32 if scorer == "coarse" else 0
    lead = MODELS[model](0.0) - edge
    accuracy = {
        "shift": lambda size: ndtr(lead - size),
        "noise": lambda size: ndtr(lead / np.hypot(1, size)),
        "outright": lambda size: (1 - size) * ndtr(lead / np.hypot(1, 0.012)),
        "rounding": lambda size: ndtr(lead + edge - size / 2),
    }[damage]
    return brentq(lambda size: ndtr(lead) - accuracy(size) - LIMIT / 100, 0, 10)


def simulate(damage, images, runs, setting=USUAL, strength=1.0):
    """Each outcome's share of the runs."""
    model, scorer, layout = setting
    rng = np.random.default_rng([images, DAMAGES.index(damage)])
    size, report, counts = strength * size_for(model, scorer, damage), SCORERS[scorer], Counter()
    for _ in range(runs):
        clusters = np.repeat(np.arange(images), LAYOUTS[layout](rng, images))
        old = MODELS[model](correlated(rng, clusters))
        new = damaged(rng, old, clusters, damage, size)
        counts[outcome(pairs_of(report(old), report(new), clusters))] += 1
    return {name: counts[name] / runs for name in ("passed", "assumed", "failed")}


def read_variants(path):
    """Each form's margins, and each row's photo."""
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    forms = [key.removesuffix("_true") for key in rows[0] if key.endswith("_true")]
    margins = {
        form: np.array([float(row[f"{form}_true"]) - float(row[f"{form}_false"]) for row in rows])
        for form in forms
    }
    return margins, np.unique([row["filename"] for row in rows], return_inverse=True)[1]


def draws(old, new, photos, drawn, runs, seed=None):
    """Pairs on photos drawn with replacement."""
    rng = np.random.default_rng(drawn if seed is None else seed)
    rows_of = [np.flatnonzero(photos == photo) for photo in range(photos.max() + 1)]
    for _ in range(runs):
        chosen = [rows_of[photo] for photo in rng.integers(len(rows_of), size=drawn)]
        rows, clusters = np.concatenate(chosen), np.repeat(np.arange(drawn), list(map(len, chosen)))
        yield pairs_of(old[rows], new[rows], clusters)


def pass_rate(old, new, photos, drawn, runs, limit=LIMIT):
    return np.mean([outcome(p, limit) != "failed" for p in draws(old, new, photos, drawn, runs)])


def is_undecided(pairs, limit):
    is_regressed = pairs.drop > limit and p_values(pairs)[0] <= 0.05
    return outcome(pairs, limit) == "failed" and not is_regressed


def forecasts_met(old, new, photos, drawn, runs, limit=2.0):
    """For each undecided draw with a forecast: whether a fresh draw of that size is decided."""
    met = []
    for seed, pairs in enumerate(draws(old, new, photos, drawn, runs)):
        if is_undecided(pairs, limit) and (needed := images_to_decide(pairs, limit)):
            (larger,) = draws(old, new, photos, needed, 1, seed)
            met.append(not is_undecided(larger, limit))
    return met


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def cell(shares):
    return f"{100 * (shares['passed'] + shares['assumed']):.1f} ({100 * shares['passed']:.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", type=Path, metavar="CSV")
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--wide", action="store_true")
    args = parser.parse_args()
    if args.variants:
        margins, photos = read_variants(args.variants)
        old = margins.pop("float32")
        sizes = 25, 50, 100, 178, 1000
        print("Passes at the default limit: 2 points, and 1 from 1,000 photos")
        print_row("Form", "Change", "At worst", *sizes, "Forecast met")
        for form, new in margins.items():
            pairs = pairs_of(old, new, photos)
            rates = [pass_rate(old, new, photos, n, args.runs, 1 + (n < 1000)) for n in sizes]
            met = forecasts_met(old, new, photos, 50, args.runs // 5)
            figures = f"{-pairs.drop:+.2f}", f"{-bound_of(pairs).loss:+.2f}"
            print_row(form, *figures, *(f"{r:.1%}" for r in rates), f"{sum(met)} of {len(met)}")
    settings = [USUAL]
    if args.wide:
        for place, choices in enumerate((MODELS, SCORERS, LAYOUTS)):
            settings += [
                (*USUAL[:place], other, *USUAL[place + 1 :]) for other in list(choices)[1:]
            ]
    print("\nPercent of runs that pass (that pass with no assumption named)")
    for setting in settings:
        print_row(", ".join(setting), *IMAGES)
        for damage in DAMAGES:
            print_row(damage, *(cell(simulate(damage, n, args.runs, setting)) for n in IMAGES))
        print_row(
            "harmless", *(cell(simulate("outright", n, args.runs, setting, 0)) for n in IMAGES)
        )


if __name__ == "__main__":
    main()
