"""`vlmcomp explain BASE CANDIDATE`."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict

HELP = "find out why a candidate model's scores differ from its base's"

_OPTIONS = (
    ("--vlm-benchmark", "benchmark", "NAME", "a benchmark, a table or retrieval:SOURCE"),
    ("--vlm-data", "data_dir", "DIR", "official files already on disk"),
    ("--vlm-scorer", "scorer", "NAME", "for generative models"),
    ("--vlm-device", "device", "DEVICE", "cpu, mps, cuda or cuda:N"),
    ("--vlm-dtype", "dtype", "DTYPE", "float32, bfloat16 or float16, for both models"),
    ("--vlm-presets", "presets", "FILE", "default: evals/models.yaml"),
    ("--vlm-base-url", "base_url", "URL", "for served models"),
)
_KEYWORDS = (*(o[1] for o in _OPTIONS), "shots", "seed", "photos", "trust_remote_code", "cache")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("base", metavar="BASE", help="the good model, as --model takes it")
    parser.add_argument("candidate", metavar="CANDIDATE", help="the model that got worse")
    for flag, keyword, metavar, text in _OPTIONS:
        parser.add_argument(flag, dest=keyword, metavar=metavar, help=text)
    parser.add_argument("--shots", "--vlm-shots", type=int, metavar="N", help="demonstrations")
    parser.add_argument("--photos", type=int, metavar="N", help="default: 8")
    parser.add_argument("--vlm-seed", dest="seed", type=int, metavar="N", help="draws the photos")
    parser.add_argument("--vlm-trust-remote-code", dest="trust_remote_code", action="store_true")
    parser.add_argument("--vlm-no-cache", dest="cache", action="store_false")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def run(args: argparse.Namespace) -> int:
    from pytest_vlmcomp.explaining.api import explain
    from pytest_vlmcomp.reports.printable import for_log

    given = {name: value for name in _KEYWORDS if (value := getattr(args, name)) is not None}
    with redirect_stdout(sys.stderr):  # What a model prints must not get into the JSON.
        found = explain(args.base, args.candidate, **given)
    print(json.dumps(asdict(found), indent=2) if args.format == "json" else for_log(str(found)))
    return 0
