"""`vlmcomp download`: fetch benchmarks and demonstration sets ahead of a run."""

import argparse
import os
import sys
from collections import defaultdict
from pathlib import Path

from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN, load_benchmark, runs_by_default
from pytest_vlmcomp.errors import DataUnavailable, unknown_name
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.prompting.demonstration_sets import BUILT_IN_SETS, load_demonstrations
from pytest_vlmcomp.wording import counted

HELP = "download benchmarks and demonstration sets ahead of a run"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="BENCHMARK, BENCHMARK/SUBSET, a demonstration set (real, synthetic) or `all`. "
        "Default: the demonstration sets, and the benchmarks that run without being named.",
    )
    add_data_option(parser)


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vlm-data",
        dest="data",
        type=lambda text: Path(text).expanduser(),
        default=os.environ.get("VLMCOMP_DATA") or None,
        metavar="DIR",
        help="Official files that are already on disk. Default: VLMCOMP_DATA.",
    )


def run(args: argparse.Namespace) -> int:
    subsets = [f"{name}/{subset}" for name in BUILT_IN for subset in BUILT_IN[name]]
    known = [*BUILT_IN, *subsets, *BUILT_IN_SETS]
    for name in args.names:
        if name not in (*known, "all"):
            raise unknown_name("benchmark or demonstration set", name, known)
    everything = [*BUILT_IN, *BUILT_IN_SETS]
    names = everything if "all" in args.names else args.names or filter(runs_by_default, everything)

    missing: defaultdict[str, list[str]] = defaultdict(list)
    for name, *chosen in (selection.split("/") for selection in dict.fromkeys(names)):
        if name in BUILT_IN_SETS:
            try:
                found = load_demonstrations(name, args.data)
                print(f"{name}: {len(found.demonstrations)} demonstrations")
            except DataUnavailable as error:
                missing[str(error)].append(name)
            continue
        benchmark = load_benchmark(name, DataRequest(args.data, tuple(chosen)))
        for subset in benchmark.subsets:
            rows = counted(len(subset.examples), "row") + (" (sample)" if subset.is_sample else "")
            print(f"{name}/{subset.name}: {rows}, {subset.source}")
        for note in benchmark.notes:
            print(note)
        for part, message in benchmark.unavailable:
            missing[message].append(f"{name}/{part}")
    for message, parts in missing.items():
        print(f"Could not get {', '.join(parts)}. {message}", file=sys.stderr)
    return 1 if missing else 0
