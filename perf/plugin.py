"""What the plugin itself costs: per item, on a cached run, and when it is not used.

    python perf/plugin.py items
    python perf/plugin.py cached DATA
    python perf/plugin.py unused

Every figure is for a whole pytest process. DATA holds `sugarcrepe/`.
"""

import argparse
import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

ALL_ROWS = 90_606
ROWS_PER_IMAGE = 5
EVALS = Path(__file__).parents[1] / "evals"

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


def run_pytest(folder: Path, *args: str) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    environment = os.environ | {"PYTHONPATH": str(folder), "VLMCOMP_HOME": str(folder / "home")}
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "pytest", *args],
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"pytest {' '.join(args)} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def write_project(folder: Path, rows: int) -> None:
    (folder / "images").mkdir(parents=True)
    (folder / "free.py").write_text(FREE_MODEL)
    (folder / "test_rows.py").write_text(EVAL_FILE)
    with (folder / "rows.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "subset", "image", "caption", "negative_caption"])
        for row in range(rows):
            image = f"images/{row // ROWS_PER_IMAGE}.png"
            if row % ROWS_PER_IMAGE == 0:
                Image.new("RGB", (2, 2), row).save(folder / image)
            captions = f"a dog on horse number {row}", f"a horse on dog number {row}"
            table.writerow([row, f"part{row % 7}", image, *captions])


def items(folder: Path) -> None:
    args = ("test_rows.py", "--model=py:free:Free", "--vlm-no-cache")
    for rows in (ALL_ROWS // 10, ALL_ROWS):
        write_project(folder / str(rows), rows)
        run_pytest(folder / str(rows), *args, "--vlm-update-baseline")
        seconds, megabytes = run_pytest(folder / str(rows), *args, "--vlm-strict")
        each = 1000 * seconds / rows
        print(f"{rows:,} items, gated: {seconds:.1f} s, {each:.2f} ms each, {megabytes:.0f} MB")
        (folder / "test_empty.py").write_text(EMPTY_TESTS.format(rows=rows))
        floor, megabytes = run_pytest(folder, "test_empty.py", "-p", "no:vlmcomp")
        print(f"  as many empty tests: {1000 * floor / rows:.2f} ms each, {megabytes:.0f} MB")


def cached(folder: Path, data: Path) -> None:
    args = [str(EVALS), "--model=siglip", "--vlm-benchmark=sugarcrepe", f"--vlm-data={data}"]
    args += ["--vlm-baseline-dir=baselines", "--vlm-out=out", "-p", "no:cacheprovider"]
    run_pytest(folder, *args, "--vlm-update-baseline")
    times = [run_pytest(folder, *args, "--vlm-strict")[0] for _ in range(5)]
    print(f"Cached and gated: {statistics.median(times):.1f} s (median of {len(times)})")


def unused(folder: Path) -> None:
    (folder / "test_nothing.py").write_text("def test_nothing(): pass")
    pairs = [(run_pytest(folder)[0], run_pytest(folder, "-p", "no:vlmcomp")[0]) for _ in range(20)]
    extra = statistics.median(with_it - without for with_it, without in pairs)
    base = statistics.median(without for _, without in pairs)
    print(f"Unused: {1000 * extra:+.0f} ms on {1000 * base:.0f} ms (median of {len(pairs)} pairs)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="what", required=True)
    commands.add_parser("items")
    commands.add_parser("cached").add_argument("data", type=Path)
    commands.add_parser("unused")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if args.what == "cached":
            cached(Path(name), args.data.resolve())
        else:
            {"items": items, "unused": unused}[args.what](Path(name))


if __name__ == "__main__":
    main()
