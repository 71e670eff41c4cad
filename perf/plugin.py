"""What the plugin itself costs: per item, on a cached run, in memory, and when it is not used.

    python -m perf.plugin items [--rows N] [--against CHECKOUT]
    python -m perf.plugin cached DATA [--model siglip] [--against CHECKOUT]
    python -m perf.plugin memory DATA
    python -m perf.plugin unused

Every figure is the CPU time or peak memory of a whole pytest process. `items` takes off the time of
a run of 70 rows, which is start-up. DATA holds `sugarcrepe/`. With `--against`, another version's
source takes turns with this one's.
"""

import argparse
import csv
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

ALL_ROWS = 90_606
FEW_ROWS = 70
ROWS_PER_IMAGE = 5
ROOT = Path(__file__).parents[1]

FREE_MODEL = """
class Free:
    def answer_log_probs(self, prompts, answers):
        return [[-1.0, -1.0 - len(prompt.text) % 3] for prompt in prompts]
"""
EVAL_FILE = """
import pytest

@pytest.mark.vlm_benchmark("rows.csv")
def test_rows(vlm, example):
    outcome = vlm.evaluate(example)
    assert outcome.is_scored, outcome.error
"""
EMPTY_TESTS = """
import pytest

@pytest.fixture(scope="session")
def vlm(): pass

@pytest.mark.parametrize("example", range({rows}))
def test_rows(vlm, example): pass
"""


def run_pytest(folder: Path, *args: str, source: Path = ROOT) -> tuple[float, float]:
    """CPU seconds, and peak memory in MB."""
    path = f"{source}{os.pathsep}{folder}"
    environment = os.environ | {"PYTHONPATH": path, "VLMCOMP_HOME": str(folder / "home")}
    process = subprocess.Popen(
        [sys.executable, "-m", "pytest", *args],
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"pytest {' '.join(args)} failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def write_project(folder: Path, rows: int, each: int = ROWS_PER_IMAGE, photos=()) -> None:
    """`each` rows an image. A photo is used again with other bytes after its end."""
    (folder / "images").mkdir(parents=True)
    (folder / "free.py").write_text(FREE_MODEL)
    (folder / "test_rows.py").write_text(EVAL_FILE)
    with (folder / "rows.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "subset", "image", "caption", "negative_caption"])
        for row in range(rows):
            image = f"images/{row // each}.{'jpg' if photos else 'png'}"
            if photos and row % each == 0:
                photo = photos[row // each % len(photos)]
                (folder / image).write_bytes(photo.read_bytes() + str(row).encode())
            elif row % each == 0:
                Image.new("RGB", (2, 2), row).save(folder / image)
            captions = f"a dog on horse number {row}", f"a horse on dog number {row}"
            table.writerow([row, f"part{row % 7}", image, *captions])


def gated(
    folders: dict[Path, Path], args: list[str], repeats: int
) -> Iterator[tuple[float, float]]:
    """For each source in its own folder, the median seconds and megabytes of a gated run."""
    for source, folder in folders.items():
        run_pytest(folder, *args, "--vlm-update-baseline", source=source)
    turns = [
        [run_pytest(folder, *args, "--vlm-strict", source=s) for s, folder in folders.items()]
        for _ in range(repeats)
    ]
    for runs in zip(*turns, strict=True):
        yield statistics.median(s for s, _ in runs), statistics.median(mb for _, mb in runs)


def items(scratch: Path, args: argparse.Namespace) -> None:
    sources = [ROOT, *args.against]
    options = ["test_rows.py", "--model=py:free:Free", "--vlm-no-cache"]

    def measure(rows: int) -> list[tuple[float, float]]:
        """Empty tests first, then each source."""
        folders = {source: scratch / f"{rows}-{n}" for n, source in enumerate(sources)}
        for folder in folders.values():
            write_project(folder, rows)
        (scratch / "test_empty.py").write_text(EMPTY_TESTS.format(rows=rows))
        empty = [
            run_pytest(scratch, "test_empty.py", "-p", "no:vlmcomp") for _ in range(args.repeats)
        ]
        return [statistics.median_low(empty), *gated(folders, options, args.repeats)]

    start_up, whole = measure(FEW_ROWS), measure(args.rows)
    for name, (fixed, _), (seconds, megabytes) in zip(
        ["Empty tests", *sources], start_up, whole, strict=True
    ):
        each = 1000 * (seconds - fixed) / (args.rows - FEW_ROWS)
        print(f"{name}: {each:.2f} ms an item, {fixed:.1f} s to start, {megabytes:.0f} MB")


def cached(scratch: Path, args: argparse.Namespace) -> None:
    folders = {source: scratch / str(n) for n, source in enumerate([ROOT, *args.against])}
    for source, folder in folders.items():
        shutil.copytree(source / "evals", folder / "evals")
    options = ["evals", f"--model={args.model}", "--vlm-benchmark=sugarcrepe"]
    found = gated(folders, [*options, f"--vlm-data={args.data}"], args.repeats)
    for name, (seconds, _) in zip(folders, found, strict=True):
        print(f"{name}: cached and gated in {seconds:.2f} CPU seconds")


def memory(scratch: Path, args: argparse.Namespace) -> None:
    """The same rows on DATA's photos and on ten times as many.

    The models are small and random, with features as large as SigLIP-B's and SmolVLM-256M's.
    """
    from tests.support.tiny_contrastive import tiny_open_clip
    from tests.support.tiny_generative import tiny_llava

    photos = sorted((args.data / "sugarcrepe" / "val2017").iterdir())
    clip = tiny_open_clip(scratch / "clip", embed_dim=768)
    llava = tiny_llava(scratch / "llava", hidden_size=2304, head_dim=8, num_hidden_layers=1)
    for each in (10, 1):
        write_project(folder := scratch / str(each), 10 * len(photos), each, photos)
        for model in (f"open_clip:local-dir:{clip}", f"hf:{llava}"):
            _, peak = run_pytest(folder, "test_rows.py", f"--model={model}", "--vlm-dtype=float32")
            print(
                f"{Path(model).name}, {10 // each * len(photos)} images: {peak:.0f} MB", flush=True
            )


def unused(folder: Path, _: argparse.Namespace) -> None:
    (folder / "test_nothing.py").write_text("def test_nothing(): pass")
    pairs = [(run_pytest(folder)[0], run_pytest(folder, "-p", "no:vlmcomp")[0]) for _ in range(20)]
    extra = statistics.median(with_it - without for with_it, without in pairs)
    base = statistics.median(without for _, without in pairs)
    print(f"Unused: {1000 * extra:+.0f} ms on {1000 * base:.0f} ms (median of {len(pairs)} pairs)")


def main() -> None:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    measures = {measure.__name__: measure for measure in (items, cached, memory, unused)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=measures)
    parser.add_argument("data", type=absolute, nargs="?")
    parser.add_argument("--against", type=absolute, action="append", default=[])
    parser.add_argument("--rows", type=int, default=ALL_ROWS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--model", default="siglip")
    args = parser.parse_args()
    if args.what in ("cached", "memory") and not args.data:
        parser.error(f"{args.what} needs DATA")
    with tempfile.TemporaryDirectory() as scratch:
        measures[args.what](Path(scratch), args)


if __name__ == "__main__":
    main()
