"""What --vlm-stop-early saves, and how often it errs.

    python -m perf.stop_early rows VARIANTS_CSV   # rows needed on the paper's 90,606
    python -m perf.stop_early errors              # false passes, and collapsed subsets
    python -m perf.stop_early time                # whole pytest runs, with a model that is free

All are seeded. VARIANTS_CSV is as for perf/gate_proof.py. `rows` resamples its rows into the
benchmarks' shapes and runs the product's own stopping rule and gate.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from perf import gate_power, gate_proof
from perf.gate_speed import section
from pytest_vlmcomp.examples.example import Subset
from pytest_vlmcomp.examples.sampling import drawn_as
from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.judging import judge
from pytest_vlmcomp.gate.record import record_of
from pytest_vlmcomp.results.bounds import bound_of
from pytest_vlmcomp.results.run import Mode, ModeRun
from pytest_vlmcomp.results.sequential import is_ruled_out
from pytest_vlmcomp.stopping.order import draw_order
from pytest_vlmcomp.stopping.watching import EarlyStop

FREE_MODEL = """
import os, zlib
class Model:
    def encode_images(self, images): return [[1.0, 0.0]] * len(images)
    def encode_texts(self, texts):
        noise = float(os.environ.get("NOISE", 0))
        return [[("true" in t) / 2 + number(t) + noise * number(t[::-1]), 1.0] for t in texts]
def number(text): return zlib.crc32(text.encode()) / 2**32
"""


def layouts():
    rng = np.random.default_rng(0)
    pairs = gate_power.lay_out("winoground", {"pairs": (np.arange(400), np.zeros(400, dtype=int))})
    return gate_power.sugarcrepe(rng), gate_power.aro(rng), pairs


def run_of(layout, margins):
    sections = [
        section(m.name, layout.images[m.rows], m.weights, margins[m.rows])
        for m in layout.metrics
        if not m.is_total
    ]
    names = {sections[0].benchmark: tuple(part.subset for part in sections)}
    return ModeRun("model", Mode(), tuple(sections), names, "model")


def order_of(run, seed):
    subsets = [
        Subset(s.subset, tuple(s.examples), s.rules, measures=s.measures) for s in run.sections
    ]
    return draw_order(subsets, seed)


def stopped_early(record, candidate, baseline, seed=0):
    """The candidate's run as the plugin would leave it."""
    order = order_of(candidate, seed)
    pending = [replace(s, outcomes=(), pending=tuple(s.examples)) for s in candidate.sections]
    stop = EarlyStop(replace(candidate, sections=tuple(pending)), order, baseline, lambda: record)
    outcomes = [row for part in candidate.sections for row in part.outcomes]
    for row in sorted(outcomes, key=lambda row: order.places[drawn_as(row.example)]):
        if stop.stopped_at is None:
            stop.add(row)
    return replace(candidate, sections=tuple(stop.decided_sections() or candidate.sections))


def rows_needed(path, runs):
    margins, _ = gate_proof.read_variants(path)
    old, rng = margins.pop("float32"), np.random.default_rng(0)
    picks = [(layout, rng.integers(len(old), size=len(layout.images))) for layout in layouts()]
    records = [record_of(run_of(layout, old[rows])) for layout, rows in picks]
    print("| Form | Limit | Median rows of 90,606 | Runs that pass |")
    for form in ("int8", "bgr", "int3"):
        candidates = [run_of(layout, margins[form][rows]) for layout, rows in picks]
        for limit in (2, 1):
            baseline, counts, passes = Baseline(no_worse_than=limit), [], 0
            for seed in range(runs):
                both = zip(records, candidates, strict=True)
                done = [(r, stopped_early(r, candidate, baseline, seed)) for r, candidate in both]
                counts.append(sum(len(s.outcomes) for _, run in done for s in run.sections))
                verdicts = (v for record, run in done for v in judge(run, baseline, record))
                passes += all(verdict.status == "passed" for verdict in verdicts)
            median = statistics.median(counts)
            gate_proof.print_row(form, limit, f"{median:,.0f}", f"{passes} of {runs}")


def false_passes(damage, images, runs, limit=gate_proof.LIMIT):
    """The shares of runs that pass early, and either early or at the end, at a loss of the limit.

    It leaves out the early rule's other conditions, so the product passes no more often.
    """
    rng = np.random.default_rng([images, gate_proof.DAMAGES.index(damage)])
    model, scorer, layout = gate_proof.USUAL
    clusters = np.repeat(np.arange(images), gate_proof.LAYOUTS[layout](rng, images))
    part = section("b/all", clusters, [0] * len(clusters), np.ones(len(clusters)))
    run = ModeRun("model", Mode(), (part,), {}, "model")
    orders = [order_of(run, seed) for seed in range(10)]
    size, early, either = gate_proof.size_for(model, scorer, damage), 0, 0
    for number in range(runs):
        old = gate_proof.MODELS[model](gate_proof.correlated(rng, clusters))
        pairs = gate_proof.pairs_of(
            old, gate_proof.damaged(rng, old, clusters, damage, size), clusters
        )
        order = orders[number % len(orders)]
        losses = np.bincount(clusters, pairs.flips) / np.bincount(clusters)
        losses = losses[[int(name.partition("-")[0]) for name in order.places]]
        times = (
            np.bincount(order.draws[: k.draws], minlength=images) for k in order.looks if k.may_pass
        )
        is_early = any(is_ruled_out(limit / 100, losses, np.ones(images), t) for t in times)
        early += is_early
        either += is_early or bound_of(pairs).loss <= limit
    return early / runs, either / runs


def collapses_caught(runs):
    """swap_obj's 245 rows lose 30 points, and gains elsewhere keep the total steady."""
    layout, rng, caught = layouts()[0], np.random.default_rng(0), 0
    small = layout.metrics[-2].rows
    for seed in range(runs):
        old = rng.random(len(layout.images)) < 0.8
        new = old | (rng.random(len(old)) < 0.05)
        new[small] = old[small] & (rng.random(245) > 0.3 / 0.8)
        record, baseline = record_of(run_of(layout, old - 0.5)), Baseline(no_worse_than=2)
        run = stopped_early(record, run_of(layout, new - 0.5), baseline, seed)
        reasons = {verdict.name: verdict.reason for verdict in judge(run, baseline, record)}
        caught += reasons.get("sugarcrepe/swap_obj") == "regressed"
    return caught


def time_whole_runs(folder):
    (folder / "free.py").write_text(FREE_MODEL)
    tables = []
    for layout in layouts():
        name = "like-" + layout.metrics[0].name.partition("/")[0]
        lines = ["subset,image,caption,negative_caption"]
        for metric in layout.metrics[:-1]:
            subset = metric.name.partition("/")[2]
            for row, image in enumerate(layout.images[metric.rows]):
                lines.append(f"{subset},{image}.ppm,true {subset} {row},false {subset} {row}")
        for image in set(layout.images.tolist()):
            (folder / f"{image}.ppm").write_bytes(b"P6 1 1 255\n" + image.to_bytes(3))
        (folder / f"{name}.csv").write_text("\n".join(lines))
        tables.append(f"--vlm-benchmark={name}.csv")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--model=py:free:Model",
        "--vlm-no-worse-than=2",
    ]
    for label, noise, options in (
        ("record", 0, [*tables, "--vlm-update-baseline"]),
        ("whole", 0.01, []),
        ("early", 0.01, ["--vlm-stop-early"]),
    ):
        start, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = subprocess.run(
            ["env", f"NOISE={noise}", *command, *options],
            cwd=folder,
            capture_output=True,
            text=True,
        )
        cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        last = done.stdout.strip().splitlines()[-1]
        print(
            f"{label}: {time.perf_counter() - start:.1f} s, {cpu:.1f} s of CPU; {last}", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["rows", "errors", "time"])
    parser.add_argument("variants", type=Path, nargs="?")
    args = parser.parse_args()
    if args.what == "rows":
        rows_needed(args.variants, runs=5)
    elif args.what == "errors":
        sizes = 700, 1560, 5000
        gate_proof.print_row("Percent that pass (early)", *sizes)
        for damage in ("shift", "noise", "outright"):
            rates = [false_passes(damage, images, 1000) for images in sizes]
            gate_proof.print_row(damage, *(f"{100 * b:.1f} ({100 * a:.1f})" for a, b in rates))
        print(f"The collapsed subset failed in {collapses_caught(100)} of 100 runs.")
    else:
        with tempfile.TemporaryDirectory() as folder:
            time_whole_runs(Path(folder))


if __name__ == "__main__":
    main()
