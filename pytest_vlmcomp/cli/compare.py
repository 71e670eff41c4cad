"""`vlmcomp compare BASE CANDIDATE`."""

import argparse
from pathlib import Path

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.gate.baseline import points_of
from pytest_vlmcomp.gate.comparing import Comparison, compare
from pytest_vlmcomp.gate.verdict import write_judgements
from pytest_vlmcomp.reports.publish import publish
from pytest_vlmcomp.reports.terminal import render_run
from pytest_vlmcomp.results.store import REPORTS, remove_files, write_run

HELP = "judge one saved run by another, row by row"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("base", type=Path, metavar="BASE", help="the run that is the baseline")
    parser.add_argument("candidate", type=Path, metavar="CANDIDATE", help="the run to judge")
    for role in ("base", "candidate"):
        parser.add_argument(
            f"--{role}-model", metavar="NAME", help=f"use only this one of the {role}'s models"
        )
    parser.add_argument(
        "--no-worse-than",
        "--vlm-no-worse-than",
        metavar="POINTS",
        help="each benchmark's total passes only if a larger loss is ruled out (default: 1 or 2)",
    )
    parser.add_argument(
        "--max-drop", metavar="POINTS", help="ask for no proof, and fail a total that drops by more"
    )
    parser.add_argument("--vlm-strict", action="store_true", help="fail what the base lacks")
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--out", type=Path, metavar="DIR", help="write the candidate with these verdicts to DIR"
    )
    where.add_argument(
        "--save", action="store_true", help="replace the verdicts in the candidate's folder"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="show every verdict in full")


def run(args: argparse.Namespace) -> int:
    if args.out and args.out.resolve() == args.base.resolve():
        raise UsageError(f"--out {args.out} would overwrite the base. Choose another folder.")
    folder = args.candidate if args.save else args.out
    if args.candidate_model and folder and folder.resolve() == args.candidate.resolve():
        raise UsageError(f"{folder} would lose its other models. Write to another one with --out.")
    comparison = compare(
        args.base,
        args.candidate,
        no_worse_than=points_of("--no-worse-than", args.no_worse_than),
        max_drop=points_of("--max-drop", args.max_drop),
        strict=args.vlm_strict,
        base_model=args.base_model,
        candidate_model=args.candidate_model,
    )
    if folder:
        remove_files(folder, *REPORTS)
    if args.out:
        write_run(comparison.candidate, args.out)
    return conclude(comparison, folder, args.verbose)


def conclude(judged: Comparison, folder: Path | None, verbose: bool) -> int:
    """Exit as pytest would have: 1 if a gate or an item failed, or the run did not finish."""
    if folder:
        write_judgements(judged.judgements, folder)
        publish(judged.candidate, judged.judgements, folder)
    print(render_run(judged.candidate, judged.judgements, folder, verbose))
    return 0 if judged.passed else 1
