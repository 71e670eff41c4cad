"""`vlmcomp merge RUN... --out DIR`."""

import argparse
from pathlib import Path

from pytest_vlmcomp.errors import UsageError

HELP = "join the shards of a run, and gate the whole"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="each shard's folder")
    parser.add_argument(
        "--out", "--vlm-out", type=Path, required=True, metavar="DIR", help="where the run goes"
    )
    parser.add_argument(
        "--vlm-baseline",
        "--baseline",
        dest="baseline",
        metavar="NAME",
        help="the baseline to judge by (default: the model's name)",
    )
    parser.add_argument(
        "--vlm-baseline-dir",
        "--baseline-dir",
        dest="baseline_dir",
        type=Path,
        default=Path("baselines"),
        metavar="DIR",
        help="where baselines are (default: baselines)",
    )
    parser.add_argument(
        "--vlm-strict",
        "--strict",
        dest="strict",
        action="store_true",
        help="a skipped benchmark or gate is a failure",
    )
    parser.add_argument(
        "--vlm-update-baseline",
        "--update-baseline",
        dest="update",
        action="store_true",
        help="record the merged run as the baseline",
    )


def run(args: argparse.Namespace) -> int:
    from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN
    from pytest_vlmcomp.cli.concluding import conclude
    from pytest_vlmcomp.gate.judging import GateOptions, check_baseline, gate_run
    from pytest_vlmcomp.results.merge import merge_runs
    from pytest_vlmcomp.results.metrics import metric_names_in
    from pytest_vlmcomp.results.store import read_run, write_run

    if args.out.resolve() in {folder.resolve() for folder in args.runs}:
        raise UsageError(f"--out {args.out} would overwrite a shard. Choose another folder.")
    merged = merge_runs([read_run(folder) for folder in args.runs])
    options = GateOptions(args.baseline_dir, args.baseline, args.strict, args.update)
    unloaded = dict.fromkeys([*BUILT_IN, *(name.partition("/")[0] for name in merged.left_out)])
    for part in merged.runs:
        check_baseline(part.baseline_name, part.mode, options, unloaded | metric_names_in(part))
    write_run(merged, args.out)
    return conclude(merged, gate_run(merged, options), args.out)
