"""`vlmcomp report RUN...`."""

import argparse
import gc
from pathlib import Path

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.storage import write_text
from pytest_vlmcomp.gate.verdict import read_judgements
from pytest_vlmcomp.reports.html import render_page
from pytest_vlmcomp.reports.view import run_names
from pytest_vlmcomp.results.store import read_run

HELP = "write one self-contained page that shows what broke, and how runs differ"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", metavar="RUN", type=Path, nargs="+", help="a run's folder")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="default: RUN/report.html for one run, and vlmcomp-report.html for several",
    )
    parser.add_argument(
        "--size", type=int, default=10, metavar="MB", help="add pictures up to this (default: 10)"
    )
    pictures = parser.add_mutually_exclusive_group()
    pictures.add_argument("--no-pictures", action="store_true", help="leave out every picture")
    pictures.add_argument(
        "--restricted-pictures", action="store_true", help="include non-redistributable pictures"
    )


def run(args: argparse.Namespace) -> int:
    folders = run_names(args.folders)
    # A report.html in the working folder is likely to be another plugin's.
    usual = args.folders[0] / "report.html" if len(folders) == 1 else Path("vlmcomp-report.html")
    path = args.out or usual
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--out takes a file whose name ends in .html, not {path}.")
    if args.size < 1:
        raise UsageError(f"--size takes a number of megabytes from 1 up, not {args.size}.")
    gc.disable()  # A large run has millions of objects, and no cycles for it to find.
    try:
        runs = {name: (read_run(each), read_judgements(each)) for name, each in folders.items()}
        size = 0 if args.no_pictures else args.size * 1_000_000
        page = render_page(runs, size, args.restricted_pictures)
    finally:
        gc.freeze()
        gc.enable()
    write_text(path, page)
    print(f"Wrote {path} ({path.stat().st_size / 1e6:.2f} MB)")
    return 0
