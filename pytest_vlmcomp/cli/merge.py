"""`vlmcomp merge RUN... --out DIR`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pytest_vlmcomp.errors import UsageError

HELP = "join the shards of a run, and gate the whole"

T = TypeVar("T", bound=str | float | None)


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
        help="the baseline to judge by (default: as the shards were told, else the model's name)",
    )
    parser.add_argument(
        "--vlm-baseline-dir",
        "--baseline-dir",
        dest="baseline_dir",
        type=Path,
        metavar="DIR",
        help="where baselines are (default: as the shards were told, else baselines)",
    )
    parser.add_argument(
        "--no-worse-than",
        "--vlm-no-worse-than",
        metavar="POINTS",
        help="the loss that each total must rule out (default: as the shards were told)",
    )
    parser.add_argument(
        "--vlm-strict",
        "--strict",
        dest="strict",
        action="store_true",
        help="a skipped benchmark or gate is a failure (on if any shard had it)",
    )
    parser.add_argument(
        "--vlm-update-baseline",
        "--update-baseline",
        dest="update",
        action="store_true",
        help="record the merged run as the baseline",
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="show every verdict in full")


def run(args: argparse.Namespace) -> int:
    from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN
    from pytest_vlmcomp.cli.concluding import conclude, discard_reports
    from pytest_vlmcomp.gate.baseline import points_of
    from pytest_vlmcomp.gate.judging import GateOptions, check_baseline, gate_run
    from pytest_vlmcomp.results.merge import merge_runs
    from pytest_vlmcomp.results.names import metric_names
    from pytest_vlmcomp.results.store import read_run, write_run

    if args.out.resolve() in {folder.resolve() for folder in args.runs}:
        raise UsageError(f"--out {args.out} would overwrite a shard. Choose another folder.")
    shards = [read_run(folder) for folder in args.runs]
    merged = merge_runs(shards)
    # This command reads no ini file, and must not gate more loosely than pytest would have.
    told = [shard.gating for shard in shards]
    options = GateOptions(
        args.baseline_dir or Path(_agreed("--vlm-baseline-dir", {g.baseline_dir for g in told})),
        _agreed("--vlm-baseline", {g.baseline for g in told})
        if args.baseline is None
        else args.baseline,
        strict=args.strict or any(gating.strict for gating in told),
        update=args.update,
        no_worse_than=_agreed("--vlm-no-worse-than", {g.no_worse_than for g in told})
        if args.no_worse_than is None
        else points_of("--no-worse-than", args.no_worse_than),
    )
    merged = replace(merged, gating=options.as_seen_from(Path.cwd()))
    unloaded = dict.fromkeys([*BUILT_IN, *(name.partition("/")[0] for name in merged.left_out)])
    for part in merged.runs:
        known = {
            benchmark: metric_names(
                benchmark,
                subsets,
                {s.subset: s.measures for s in part.sections if s.benchmark == benchmark},
            )
            for benchmark, subsets in part.subset_names.items()
        }
        check_baseline(part.baseline_name, part.mode, options, unloaded | known)
    discard_reports(args.out)
    write_run(merged, args.out)
    return conclude(merged, gate_run(merged, options), args.out, args.verbose)


def _agreed(option: str, values: set[T]) -> T:
    if len(values) > 1:
        found = " and ".join(sorted("none" if value is None else str(value) for value in values))
        raise UsageError(f"The shards differ in {option}: {found}. Give merge the one to use.")
    return values.pop()
