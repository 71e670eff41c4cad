"""`vlmcomp table RUN...`."""

import argparse
import sys
from pathlib import Path

from pytest_vlmcomp.reports import estimate_tables, formats
from pytest_vlmcomp.reports.estimates import MetricEstimates, choose_metrics, group_draws
from pytest_vlmcomp.reports.plots import write_plot
from pytest_vlmcomp.reports.view import conditions_of, run_names
from pytest_vlmcomp.results.store import read_run

HELP = "compare the models and modes of runs, with error bars; this is not a gate"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", metavar="RUN", type=Path, nargs="+", help="a run's folder")
    parser.add_argument(
        "--metric",
        action="append",
        default=[],
        metavar="NAME",
        help="repeatable, and may hold *; default: the totals, and in a CSV every metric",
    )
    parser.add_argument(
        "--against",
        metavar="CONDITION|best",
        help="a condition's label, or its run, model or mode; best ranks them; default: the first",
    )
    parser.add_argument(
        "--details", action="store_true", help="a table for each metric, with changes and intervals"
    )
    parser.add_argument("--format", choices=("text", "markdown", "csv", "latex"), default="text")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw a .png, .svg or .pdf")
    parser.add_argument(
        "--published", action="store_true", help="show every metric, with published figures"
    )


def run(args: argparse.Namespace) -> int:
    runs = {name: (read_run(folder), ()) for name, folder in run_names(args.folders).items()}
    groups = group_draws(conditions_of(runs))
    by_default = ["*"] if args.format == "csv" or args.published else []
    found = [
        MetricEstimates(groups, metric, args.against, args.published)
        for metric in choose_metrics(groups, args.metric or by_default)
    ]
    if args.published and not any(line.published for each in found for line in each.lines):
        print("Nothing is published for these models, modes and metrics.", file=sys.stderr)
    if args.plot:
        plotted = choose_metrics(groups, args.metric)
        write_plot([each for each in found if each.metric in plotted], args.plot)
    if args.format == "csv":
        print(estimate_tables.to_csv(found, args.published))
        print(formats.wrapped(estimate_tables.notes_of(found)), file=sys.stderr)
        return 0
    if args.details or len(found) == 1:
        tables = [estimate_tables.detailed_table(each) for each in found]
    else:
        tables = [estimate_tables.grid_table(found)]
    if args.format == "latex":
        texts = [formats.to_latex(table) for table in tables]
    elif args.format == "markdown":
        texts = [f"{formats.inline(each.title)}\n\n{formats.to_markdown(each)}" for each in tables]
    else:
        texts = [formats.to_text(table) for table in tables]
    print(*texts, sep="\n\n")
    return 0
