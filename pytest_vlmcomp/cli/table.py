"""`vlmcomp table RUN...`."""

import argparse
import sys
from pathlib import Path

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
    parser.add_argument("--format", choices=("text", "markdown", "csv", "latex"), default="text")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw a .png, .svg or .pdf")
    parser.add_argument(
        "--published", action="store_true", help="show every metric, with published figures"
    )


def run(args: argparse.Namespace) -> int:
    from pytest_vlmcomp.reports.conditions import conditions_of, run_names
    from pytest_vlmcomp.reports.standings import choose_metrics, entrants_of, standings_of
    from pytest_vlmcomp.reports.standings_plot import write_plot
    from pytest_vlmcomp.reports.standings_tables import notes_of, render_standings
    from pytest_vlmcomp.results.store import read_run

    runs = {name: (read_run(folder), ()) for name, folder in run_names(args.folders).items()}
    entrants = entrants_of(conditions_of(runs))
    is_csv = args.format == "csv"
    metrics = choose_metrics(entrants, args.metric or ["*"] * (is_csv or args.published))
    found = [standings_of(entrants, metric, args.against) for metric in metrics]
    if args.plot:
        plotted = choose_metrics(entrants, args.metric)
        write_plot([each for each in found if each.metric in plotted], args.plot)
    print(render_standings(found, args.format, args.published))
    if is_csv:
        print(*notes_of(found, args.published), sep="\n", file=sys.stderr)
    return 0
