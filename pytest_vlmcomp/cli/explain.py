"""`vlmcomp explain BASE CANDIDATE`."""

import argparse
import json
import os
import sys
from contextlib import redirect_stdout
from dataclasses import asdict

from pytest_vlmcomp.reports.printable import for_log

HELP = "find out why a candidate model's scores differ from its base's"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Each `dest` is a keyword of `explain`, which has the defaults."""
    add = parser.add_argument
    add("base", metavar="BASE", help="the good model, as --model takes it")
    add("candidate", metavar="CANDIDATE", help="the model that got worse")
    add("--vlm-benchmark", dest="benchmark", help="a name, a table or retrieval:SOURCE")
    add("--vlm-data", dest="data_dir", help="official files already on disk")
    add("--vlm-scorer", dest="scorer", help="for generative models")
    add("--vlm-device", dest="device", help="cpu, mps, cuda or cuda:N")
    add("--vlm-dtype", dest="dtype", help="float32, bfloat16 or float16, for both models")
    add("--vlm-presets", dest="presets", help="default: evals/models.yaml")
    add("--vlm-base-url", dest="base_url", help="for served models")
    add("--shots", "--vlm-shots", type=int, metavar="N", help="demonstrations")
    add("--photos", type=int, metavar="N", help="default: 8")
    add("--vlm-seed", dest="seed", type=int, metavar="N", help="draws the photos")
    add("--vlm-trust-remote-code", dest="trust_remote_code", action="store_true")
    add("--vlm-no-cache", dest="cache", action="store_false")
    add("--format", choices=("text", "json"), default="text")


def run(args: argparse.Namespace) -> int:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # Its warnings would bury the answer.
    from pytest_vlmcomp.explaining.api import explain  # It imports torch.

    given = {name: value for name, value in vars(args).items() if value is not None}
    is_json = given.pop("format") == "json"
    with redirect_stdout(sys.stderr):  # What a model prints must not get into the JSON.
        found = explain(**given)
    print(json.dumps(asdict(found), indent=2) if is_json else for_log(str(found)))
    return 0
