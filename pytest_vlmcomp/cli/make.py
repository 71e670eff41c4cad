"""`vlmcomp make SOURCE --out TABLE.csv`."""

import argparse
import shlex
from pathlib import Path

from pytest_vlmcomp.authoring.negatives.photos import read_photos, sample, split
from pytest_vlmcomp.authoring.negatives.pipeline import add_rows
from pytest_vlmcomp.authoring.negatives.proposing import local_proposer
from pytest_vlmcomp.authoring.negatives.served import served_proposer
from pytest_vlmcomp.authoring.negatives.table import MadeTable
from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.runs.request import ModelLookup
from pytest_vlmcomp.wording import counted

HELP = "make a benchmark from photos and their true captions, by writing false ones"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        metavar="SOURCE",
        help="A COCO captions file, an image folder, WebDataset shards or a table. "
        "Name other columns as in 'photos.csv#image=path,caption=en'.",
    )
    add("--out", required=True, type=Path, metavar="TABLE.csv", help="Run again to resume or add.")
    add("--train", type=Path, metavar="TABLE.csv", help="Write training rows of other photos.")
    add("--train-share", type=float, metavar="SHARE", help="Of the photos. Default: 0.5.")
    add("--images", type=Path, metavar="DIR", help="The photos, if they are not beside SOURCE.")
    add("--limit", type=int, metavar="N", help="Use a seeded sample of N captions.")
    add("--seed", type=int, default=0, metavar="N", help="Default: 0.")
    add("--writer", metavar="SPEC", help="A served model to write the candidates: openai:NAME.")
    add("--base-url", metavar="URL", help="The writer's server. Default: OPENAI_BASE_URL.")


def run(args: argparse.Namespace) -> int:
    if args.limit is not None and args.limit < 1:
        raise UsageError(f"--limit must be at least 1, not {args.limit}.")
    share, out = _train_share(args), args.out.expanduser()
    # A table is added to only with the options that made it, so no training photo gets into it.
    maker = f"vlmcomp make --seed {args.seed}"
    maker += f" --writer {args.writer}" if args.writer else ""
    maker += f" --train-share {share}" if share else ""
    tables = [MadeTable(out, maker)]
    if share:
        tables.append(MadeTable(args.train.expanduser(), f"{maker} (for training)"))
    photos = read_photos(args.source, args.images)
    if args.writer:
        propose = served_proposer(ModelLookup(base_url=args.base_url).spec(args.writer), args.seed)
    else:
        propose = local_proposer(photos.values(), args.seed)
    sides = split(sample(photos, args.limit, args.seed), share, args.seed)
    for table, captions in zip(tables, sides, strict=True):
        if new := [caption for caption in captions if not table.has_tried(caption)]:
            add_rows(table, new, propose)
        else:
            print("No new captions.")
        if not table.path.exists():
            raise VlmcompError(f"No caption gave a row, so {table.path} was not written.")
        rows = counted(table.write_sheet(), "row")
        print(f"{table.path} has {rows}. Review them in {table.sheet}.\n")
    print(f"Then run: pytest --vlm-benchmark {shlex.quote(str(out))} --model MODEL")
    print(f"To catch forgetting, add: --vlm-benchmark {shlex.quote(f'retrieval:{out}')}")
    return 0


def _train_share(args: argparse.Namespace) -> float:
    """0 without a training table."""
    if args.train is None:
        if args.train_share is not None:
            raise UsageError("--train-share needs --train TABLE.csv.")
        return 0
    if args.train.expanduser().resolve() == args.out.expanduser().resolve():
        raise UsageError("--train and --out must be different files.")
    share: float = 0.5 if args.train_share is None else args.train_share
    if not 0 < share < 1:
        raise UsageError(f"--train-share must be above 0 and below 1, not {share:g}.")
    return share
