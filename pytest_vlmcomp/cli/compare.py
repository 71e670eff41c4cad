"""`vlmcomp compare BASE CANDIDATE`."""

import argparse
from pathlib import Path

from pytest_vlmcomp.errors import UsageError

HELP = "judge one saved run by another, row by row"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("base", type=Path, metavar="BASE", help="the run that is the baseline")
    parser.add_argument("candidate", type=Path, metavar="CANDIDATE", help="the run to judge")
    parser.add_argument(
        "--tolerance",
        metavar="POINTS",
        help="a larger drop fails if it is significant (default: 0.5)",
    )
    parser.add_argument("--max-drop", metavar="POINTS", help="a larger drop fails in any case")
    parser.add_argument(
        "--vlm-strict", "--strict", dest="strict", action="store_true", help="fail skipped metrics"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--out", type=Path, metavar="DIR", help="write the candidate with these verdicts to DIR"
    )
    where.add_argument(
        "--save", action="store_true", help="replace the verdicts in the candidate's folder"
    )


def run(args: argparse.Namespace) -> int:
    from pytest_vlmcomp.cli.concluding import conclude, discard_reports
    from pytest_vlmcomp.gate.baseline import Baseline
    from pytest_vlmcomp.gate.comparing import compare_runs
    from pytest_vlmcomp.results.store import read_run, write_run

    given = _margin("tolerance", args.tolerance) | _margin("max_drop", args.max_drop)
    margins = Baseline.model_validate(given)
    if args.out and args.out.resolve() == args.base.resolve():
        raise UsageError(f"--out {args.out} would overwrite the base. Choose another folder.")
    base, candidate = read_run(args.base), read_run(args.candidate)
    judgements = compare_runs(base, candidate, margins, args.strict)
    folder = args.candidate if args.save else args.out
    if folder:
        discard_reports(folder)
    if args.out:
        write_run(candidate, args.out)
    return conclude(candidate, judgements, folder)


def _margin(option: str, text: str | None) -> dict[str, float]:
    from pytest_vlmcomp.gate.baseline import parse_points

    try:
        return {} if text is None else {option: parse_points(text)}
    except ValueError as error:
        raise UsageError(f"--{option.replace('_', '-')}: {error}.") from error
