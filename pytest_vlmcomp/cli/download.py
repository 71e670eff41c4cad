"""`vlmcomp download`: fetch benchmarks and demonstration sets ahead of a run."""

import argparse
import os
import sys
from pathlib import Path

from pytest_vlmcomp.errors import DataUnavailable, unknown_name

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
        "--data",
        dest="data",
        type=lambda text: Path(text).expanduser(),
        default=os.environ.get("VLMCOMP_DATA") or None,
        metavar="DIR",
        help="Official files that are already on disk. Default: VLMCOMP_DATA.",
    )


def run(args: argparse.Namespace) -> int:
    from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN, runs_by_default
    from pytest_vlmcomp.prompting.demonstration_sets import BUILT_IN_SETS

    subsets = [f"{name}/{subset}" for name in BUILT_IN for subset in BUILT_IN[name]]
    known = [*BUILT_IN, *subsets, *BUILT_IN_SETS]
    for name in args.names:
        if name not in (*known, "all"):
            raise unknown_name("benchmark or demonstration set", name, known)
    everything = [*BUILT_IN, *BUILT_IN_SETS]
    names = everything if "all" in args.names else args.names or filter(runs_by_default, everything)

    missing: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        fetch = _fetch_demonstrations if name in BUILT_IN_SETS else _fetch_benchmark
        for part, message in fetch(name, args.data):
            missing.setdefault(message, []).append(part)
    for message, parts in missing.items():
        print(f"Could not get {', '.join(parts)}. {message}", file=sys.stderr)
    return 1 if missing else 0


def _fetch_benchmark(selection: str, data_dir: Path | None) -> list[tuple[str, str]]:
    from pytest_vlmcomp.benchmarks.catalogue import load_benchmark
    from pytest_vlmcomp.examples.example import DataRequest
    from pytest_vlmcomp.wording import counted

    name, *subsets = selection.split("/")
    benchmark = load_benchmark(name, DataRequest(data_dir, tuple(subsets)))
    for subset in benchmark.subsets:
        sample = " (sample)" if subset.is_sample else ""
        rows = counted(len(subset.examples), "row")
        print(f"{name}/{subset.name}: {rows}{sample}, {subset.source}")
    for note in benchmark.notes:
        print(note)
    return [(f"{name}/{subset}", message) for subset, message in benchmark.unavailable]


def _fetch_demonstrations(name: str, data_dir: Path | None) -> list[tuple[str, str]]:
    from pytest_vlmcomp.prompting.demonstration_sets import load_demonstrations

    try:
        found = load_demonstrations(name, data_dir)
    except DataUnavailable as error:
        return [(name, str(error))]
    print(f"{name}: {len(found.demonstrations)} demonstrations")
    return []
