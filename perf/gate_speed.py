"""Time and file sizes for a run of the three benchmarks' 90,606 examples.

    python -m perf.gate_speed

Outcomes are simulated: 70% right, with noise that flips 3% of rows between the record and the run.
"""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from perf.gate_power import aro, sugarcrepe
from pytest_vlmcomp.examples.example import Example, Rules
from pytest_vlmcomp.examples.measure import usual_measures
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.gate.gating import gate_run
from pytest_vlmcomp.results.metrics import metrics_of
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Gating, Method, Mode, ModeRun, Run, Section
from pytest_vlmcomp.results.store import read_run, write_run

METHOD = Method("cosine", "standard", digest_of("prompts"), None, "ranking")


def section(name, images, groups, margins, images_per_row=1):
    benchmark, subset = name.split("/")
    is_macro = len(set(groups)) > 1
    outcomes = []
    for row, (image, group, margin) in enumerate(zip(images, groups, margins, strict=True)):
        files = [f"{image}-{k}.jpg" for k in range(images_per_row)]
        example = Example(
            benchmark,
            subset,
            str(row),
            tuple(Picture(file, f"/data/{benchmark}/images/{file}") for file in files),
            (f"the horse is eating the grass {row}", f"the grass is eating the horse {row}"),
            group=f"group {group}" if is_macro else None,
        )
        own, other = 0.125 + float(margin), 0.125
        scores = ((own, other), (other, own))[:images_per_row]
        outcomes.append(Outcome(example, scores, content=digest_of([name, row])))
    measures = usual_measures(subset, example.shape)
    return Section(benchmark, subset, Rules(macro=is_macro), measures, METHOD, tuple(outcomes))


def simulated_run(noise):
    rng = np.random.default_rng(0)

    def margins(rows):
        return 0.01 * (rng.normal(0.524, 1, rows) + noise * rng.standard_normal(rows))

    sections = [
        section(m.name, layout.images[m.rows], m.weights, margins(len(m.weights)))
        for layout in (sugarcrepe(rng), aro(rng))
        for m in layout.metrics
        if not m.is_total
    ]
    sections.append(
        section("winoground/pairs", range(400), [0] * 400, margins(400), images_per_row=2)
    )
    names = {s.benchmark: () for s in sections}
    for part in sections:
        names[part.benchmark] += (part.subset,)
    return Run((ModeRun("model", Mode(), tuple(sections), names, "model"),))


@contextmanager
def timed(label):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print(f"{label:<18}{time.perf_counter() - wall:6.2f} s ({time.process_time() - cpu:.2f} s CPU)")


def main():
    base, candidate = simulated_run(0.0), simulated_run(0.11)
    print(f"{sum(len(part.outcomes) for part in base.runs[0].sections):,} examples")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with timed("record"):
            gate_run(base, Gating(name, update=True))
        with timed("gate"):
            (judgement,) = gate_run(candidate, Gating(name))
        with timed("metrics"):
            metrics_of(candidate.runs[0])
        with timed("write the run"):
            write_run(candidate, folder / "run")
        with timed("read the run"):
            read_run(folder / "run")
        print(f"{sum(bool(verdict.change) for verdict in judgement.verdicts)} metrics compared")
        for path in (folder / "model/0-shot.record.json", folder / "run/results.jsonl"):
            print(f"{path.name:<20}{path.stat().st_size / 1e6:6.2f} MB")


if __name__ == "__main__":
    main()
