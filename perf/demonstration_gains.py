"""Print the table of docs/results.md: each mode's accuracy, and its paired change from 0 shots.

python perf/demonstration_gains.py RUN...
"""

import argparse
from pathlib import Path

from pytest_vlmcomp.results.intervals import accuracy_interval, change_interval
from pytest_vlmcomp.results.measurements import Measurement, measurements_of
from pytest_vlmcomp.results.store import read_run

METRIC = "sugarcrepe/all"


def accuracy(each: Measurement) -> str:
    low, high = accuracy_interval(each.right, each.weights, each.clusters)
    return f"{each.accuracy:.1f} ({low:.1f} to {high:.1f})"


def change(old: Measurement, new: Measurement) -> str:
    if [row.content for row in old.outcomes] != [row.content for row in new.outcomes]:
        raise SystemExit("The modes were not scored on the same rows.")
    low, high = change_interval(old.right, new.right, new.weights, new.clusters)
    return f"{new.percent(new.right) - old.percent(old.right):+.1f} ({low:+.1f} to {high:+.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    print("| Model | Scorer | Mode | Accuracy | Change from 0 shots |\n|---|---|---|---|---|")
    for folder in parser.parse_args().runs:
        zero_shot: dict[str, Measurement] = {}
        for run in read_run(folder).runs:
            (each,) = (each for each in measurements_of(run) if each.name == METRIC)
            if each.pending or not all(row.is_scored for row in each.outcomes):
                raise SystemExit(f"{folder} is not whole.")
            if not run.mode.shots:
                zero_shot[run.model] = each
            gain = change(zero_shot[run.model], each) if run.mode.shots else ""
            scorer = run.sections[0].method.scorer
            print(f"| `{run.model}` | `{scorer}` | {run.mode.name} | {accuracy(each)} | {gain} |")


if __name__ == "__main__":
    main()
