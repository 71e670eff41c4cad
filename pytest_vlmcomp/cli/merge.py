"""`vlmcomp merge RUN... --out DIR`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_vlmcomp.cli.compare import conclude
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.gate.baseline import check_names, points_of
from pytest_vlmcomp.gate.comparing import Comparison
from pytest_vlmcomp.gate.folder import load_files
from pytest_vlmcomp.gate.gating import gate_run
from pytest_vlmcomp.results.merge import merge_runs
from pytest_vlmcomp.results.names import metric_names
from pytest_vlmcomp.results.run import Gating
from pytest_vlmcomp.results.store import REPORTS, read_run, remove_files, write_run

HELP = "join the shards of a run, and gate the whole"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="each shard's folder")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where the run goes")
    gate = parser.add_argument_group("options that default to what the shards were given")
    gate.add_argument("--vlm-baseline", metavar="NAME", help="the baseline to judge by")
    gate.add_argument("--vlm-baseline-dir", metavar="DIR", help="where baselines are")
    gate.add_argument(
        "--no-worse-than", "--vlm-no-worse-than", metavar="POINTS", help="the limit for each total"
    )
    gate.add_argument("--vlm-strict", action="store_true", help="fail a skipped benchmark or gate")
    parser.add_argument(
        "--vlm-update-baseline", action="store_true", help="record the merged run as the baseline"
    )
    parser.add_argument(
        "--vlm-accept", action="store_true", help="record it even if it fails against the record"
    )
    parser.add_argument("--vlm-no-gate", action="store_true", help="merge without judging")
    parser.add_argument("-v", "--verbose", action="store_true", help="show every verdict in full")


def run(args: argparse.Namespace) -> int:
    if args.out.resolve() in {folder.resolve() for folder in args.runs}:
        raise UsageError(f"--out {args.out} would overwrite a shard. Choose another folder.")
    shards = [read_run(folder) for folder in args.runs]
    merged = merge_runs(shards)
    # This command reads no ini file, and must not gate more loosely than pytest would have.
    told = [shard.gating for shard in shards]

    def setting(name: str, given: object = None) -> Any:
        values = {getattr(gating, name) for gating in told}
        if given is None and len(values) > 1:
            found = " and ".join(sorted("none" if v is None else str(v) for v in values))
            option = f"--vlm-{name.replace('_', '-')}"
            raise UsageError(f"The shards differ in {option}: {found}. Give merge the one to use.")
        return values.pop() if given is None else given

    gating = Gating(
        setting("baseline_dir", args.vlm_baseline_dir),
        setting("baseline", args.vlm_baseline),
        strict=args.vlm_strict or any(gating.strict for gating in told),
        no_worse_than=setting("no_worse_than", points_of("--no-worse-than", args.no_worse_than)),
        against=setting("against"),
        # Shards are never judged, so only merge's own option turns the gate off.
        is_off=args.vlm_no_gate,
        update=args.vlm_update_baseline,
        accept=args.vlm_accept,
        defaulted=told[0].defaulted,
    )
    merged = replace(merged, gating=gating)
    loaded = [load_files(part.baseline_name, part.mode.name, gating) for part in merged.runs]
    is_lost = told[0].found_baseline and not any(files.exists for files in loaded)
    if is_lost and not (gating.update or gating.is_off):
        raise UsageError(
            f"The shards ran with a baseline, and {gating.baseline_dir} here has none for them. "
            "Run merge in the project's folder, or give --vlm-baseline-dir."
        )
    for part, files in zip(merged.runs, loaded, strict=True):
        known = {
            benchmark: metric_names(
                benchmark,
                subsets,
                {s.subset: s.measures for s in part.sections if s.benchmark == benchmark},
            )
            for benchmark, subsets in part.subset_names.items()
        }
        others = [*files.record, *(name.partition("/")[0] for name in merged.left_out)]
        check_names(files.baseline, files.yaml_path, dict.fromkeys(others) | known)
    remove_files(args.out, *REPORTS)
    write_run(merged, args.out)
    return conclude(Comparison(merged, gate_run(merged, gating)), args.out, args.verbose)
