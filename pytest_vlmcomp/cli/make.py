"""`vlmcomp make SOURCE --out TABLE.csv`."""

import argparse
import shlex
from functools import partial
from pathlib import Path

from pytest_vlmcomp.authoring.negatives.candidates import Propose
from pytest_vlmcomp.authoring.negatives.photos import Photos, read_photos, sample, split
from pytest_vlmcomp.authoring.negatives.pipeline import add_rows
from pytest_vlmcomp.authoring.negatives.proposing import propose_locally
from pytest_vlmcomp.authoring.negatives.served import served_proposer
from pytest_vlmcomp.authoring.negatives.table import MadeTable
from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.examples.example import words_of
from pytest_vlmcomp.runs.request import ModelLookup
from pytest_vlmcomp.tables.reference import TableRef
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
    propose = _proposer(args, photos)
    sides = split(sample(photos, args.limit, args.seed), share, args.seed)
    for table, captions in zip(tables, sides, strict=True):
        new = [caption for caption in captions if not table.has_tried(caption)]
        if not new:
            print("No new captions.")
        elif add_rows(table, new, propose) < len(new) / 2:
            _suggest_retrieval(args)
        if not table.path.exists():
            raise VlmcompError(f"No caption gave a row, so {table.path} was not written.")
        rows = counted(table.write_sheet(), "row")
        print(f"{table.path} has {rows}. Review them in {table.sheet}.\n")
    # Retrieval also uses the photos that gave no row, unless the source holds training photos.
    retrieval = f"retrieval:{out if share else _source_text(args)}"
    benchmarks = shlex.join(["--vlm-benchmark", str(out), "--vlm-benchmark", retrieval])
    print("Then record the model that you trust. Retrieval catches forgetting:")
    print(f"  pytest evals/ --model MODEL {benchmarks} --vlm-dtype float32 --vlm-update-baseline")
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


def _proposer(args: argparse.Namespace, photos: Photos) -> Propose:
    if args.writer:
        return served_proposer(ModelLookup(base_url=args.base_url).spec(args.writer), args.seed)
    words = {word for captions in photos.values() for word in words_of(" ".join(captions))}
    return partial(propose_locally, words, args.seed)


def _source_text(args: argparse.Namespace) -> str:
    return TableRef.of(args.source, images=args.images).text(Path.cwd())


def _suggest_retrieval(args: argparse.Namespace) -> None:
    source = "PHOTOS_THAT_YOU_DO_NOT_TRAIN_ON" if args.train else _source_text(args)
    print("Few captions gave a row: they must be English sentences about a scene.")
    print("Retrieval needs no false captions, and takes any language:")
    print(f"  pytest --vlm-benchmark {shlex.quote(f'retrieval:{source}')} --model MODEL")
