"""`vlmcomp report RUN`."""

import argparse
from pathlib import Path

HELP = "write RUN/report.html, one self-contained page that shows what broke"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", type=Path, help="a run's output folder")
    pictures = parser.add_mutually_exclusive_group()
    pictures.add_argument("--no-pictures", action="store_true", help="leave out every picture")
    pictures.add_argument(
        "--winoground-pictures",
        action="store_true",
        help="include Winoground's pictures, which may not be republished",
    )


def run(args: argparse.Namespace) -> int:
    from pytest_vlmcomp.reports.html import write_report

    path = write_report(
        args.folder, pictures=not args.no_pictures, winoground_pictures=args.winoground_pictures
    )
    print(f"Wrote {path} ({path.stat().st_size / 1e6:.2f} MB)")
    return 0
