"""`vlmcomp make SOURCE --out TABLE.csv`."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.wording import counted

if TYPE_CHECKING:
    from pytest_vlmcomp.authoring.negatives.candidates import Caption, Propose
    from pytest_vlmcomp.authoring.negatives.photos import Photos
    from pytest_vlmcomp.authoring.negatives.table import MadeTable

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
    from pytest_vlmcomp.authoring.negatives import pipeline
    from pytest_vlmcomp.authoring.negatives.photos import read_photos
    from pytest_vlmcomp.authoring.negatives.table import MadeTable

    if args.limit is not None and args.limit < 1:
        raise UsageError(f"--limit must be at least 1, not {args.limit}.")
    share = _train_share(args)
    # A table refuses other options than its own, which keeps training photos out of a benchmark.
    maker = f"vlmcomp make --seed {args.seed}"
    maker += f" --writer {args.writer}" if args.writer else ""
    maker += f" --train-share {share}" if share else ""
    benchmark = MadeTable(args.out.expanduser(), maker)
    training = MadeTable(args.train.expanduser(), f"{maker} (for training)") if share else None
    photos = read_photos(args.source, args.images)
    propose = _proposer(args, photos)

    captions, faults = pipeline.readable(pipeline.sample(photos, args.limit, args.seed))
    if faults and not captions:
        raise UsageError(f"{faults[0]}\nNo photo can be read. Name their folder with --images DIR.")
    if faults:
        print(f"Left out {counted(len(faults), 'unreadable photo')}. {faults[0]}")
    held_out, for_training = pipeline.split(captions, share, args.seed)
    if not held_out or (training and not for_training):
        raise UsageError("There are too few photos for both tables. Add some, or drop --train.")
    _extend(benchmark, held_out, propose, _retrieval_command(args))
    if training:
        print()
        _extend(training, for_training, propose, _retrieval_command(args))
    print(f"\nThen run: pytest --vlm-benchmark {shlex.quote(str(benchmark.path))} --model MODEL")
    print(f"To catch forgetting, add: --vlm-benchmark {shlex.quote(f'retrieval:{benchmark.path}')}")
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


def _proposer(args: argparse.Namespace, photos: "Photos") -> "Propose":
    from pytest_vlmcomp.authoring.negatives.proposing import LocalProposer
    from pytest_vlmcomp.authoring.negatives.served import ServedProposer
    from pytest_vlmcomp.runs.request import ModelLookup

    if not args.writer:
        return LocalProposer(photos.values(), args.seed).candidates
    spec = ModelLookup(base_url=args.base_url).spec(args.writer)
    return ServedProposer(spec, args.seed).candidates


def _retrieval_command(args: argparse.Namespace) -> str:
    from pytest_vlmcomp.tables.reference import TableRef

    source = TableRef.of(args.source, images=args.images).text(Path.cwd())
    if args.train:  # The source holds the training photos too.
        source = "PHOTOS_THAT_YOU_DO_NOT_TRAIN_ON"
    return f"pytest --vlm-benchmark {shlex.quote(f'retrieval:{source}')} --model MODEL"


def _extend(
    table: "MadeTable", captions: Sequence["Caption"], propose: "Propose", retrieval: str
) -> None:
    from pytest_vlmcomp.authoring.negatives import pipeline
    from pytest_vlmcomp.authoring.negatives.parsing import load_parser

    if new := [caption for caption in captions if not table.has_tried(caption)]:
        # Either may raise, and should before a writer is paid.
        table.read()
        load_parser()
        made = pipeline.make_rows(new, propose, table.rows())
        print(*pipeline.summary(made), sep="\n")
        used, rows = len(new) - made.without_row.total(), counted(len(made.rows), "row")
        print(f"Made {rows} from {used:,} of {counted(len(new), 'caption')}.")
        if used < len(new) / 2:
            print("Few captions gave a row: they must be English sentences about a scene.")
            print(f"Retrieval needs no false captions, and takes any language:\n  {retrieval}")
        if not (made.rows or table.tried):
            raise VlmcompError(f"No caption gave a row, so {table.path} was not written.")
        table.add(made, new)
    else:
        print("No new captions.")
    print(f"{table.path} has {counted(table.write_sheet(), 'row')}. Review them in {table.sheet}.")
