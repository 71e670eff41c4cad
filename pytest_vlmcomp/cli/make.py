"""`vlmcomp make SOURCE --out TABLE.csv`."""

import argparse
import shlex
from dataclasses import replace
from pathlib import Path

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.wording import counted

HELP = "make a benchmark from photos and their true captions, by writing false ones"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="A COCO captions file, an image folder or a table.")
    add("--out", required=True, type=Path, metavar="TABLE.csv", help="Run again to resume or add.")
    add("--images", type=Path, metavar="DIR", help="The photos, if they are not beside SOURCE.")
    add("--limit", type=int, metavar="N", help="Use a seeded sample of N captions.")
    add("--seed", type=int, default=0, metavar="N", help="Default: 0.")
    add("--writer", metavar="SPEC", help="A served model to write the candidates: openai:NAME.")
    add("--base-url", metavar="URL", help="The writer's server. Default: OPENAI_BASE_URL.")


def run(args: argparse.Namespace) -> int:
    from pytest_vlmcomp.authoring.negatives import pipeline
    from pytest_vlmcomp.authoring.negatives.language_models import LanguageModels, Memo
    from pytest_vlmcomp.authoring.negatives.photos import read_photos
    from pytest_vlmcomp.authoring.negatives.proposing import LocalProposer, load_parser
    from pytest_vlmcomp.authoring.negatives.served import ServedProposer
    from pytest_vlmcomp.authoring.negatives.table import MadeTable
    from pytest_vlmcomp.files.storage import cache_home
    from pytest_vlmcomp.models.presets import parse_spec, read_presets

    if args.limit is not None and args.limit < 1:
        raise UsageError(f"--limit must be at least 1, not {args.limit}.")
    writer = f" --writer {args.writer}" if args.writer else ""
    table = MadeTable(args.out.expanduser(), f"vlmcomp make --seed {args.seed}{writer}")
    photos = read_photos(args.source, args.images)
    memo = Memo(cache_home() / "make-1.sqlite")
    models = LanguageModels(memo)
    propose = LocalProposer(models, photos.values(), args.seed).candidates
    if args.writer:
        spec = parse_spec(
            args.writer, read_presets([*Path().glob("evals/models.yaml")]), Path.cwd()
        )
        spec = replace(spec, base_url=args.base_url or spec.base_url)
        propose = ServedProposer(spec, memo, args.seed).candidates

    sampled = pipeline.sample(photos, args.limit, args.seed)
    captions, faults = pipeline.readable([c for c in sampled if not table.has_tried(c)])
    if faults and not (captions or table.tried):
        raise UsageError(f"{faults[0]}\nNo photo can be read. Name their folder with --images DIR.")
    if faults:
        print(f"Left out {counted(len(faults), 'unreadable photo')}. {faults[0]}")
    if captions:
        table.check_extendable()
        load_parser()  # Before a writer is paid.
        made = pipeline.make_rows(captions, propose, models, table.rows())
        print(*pipeline.summary(made), sep="\n")
        if not (made.rows or table.tried):
            raise VlmcompError("No caption gave a row. Captions must be English sentences.")
        table.add(made.rows, captions)
        print(f"Made {counted(len(made.rows), 'row')} from {counted(len(captions), 'caption')}.")
    else:
        print("No new captions.")
    print(f"{table.path} has {counted(table.write_sheet(), 'row')}. Review them in {table.sheet},")
    print(f"then run: pytest --vlm-benchmark {shlex.quote(str(table.path))} --model MODEL")
    return 0
