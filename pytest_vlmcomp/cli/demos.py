"""`vlmcomp demos generate FOLDER`."""

import argparse
import os
import shlex
import sys
from functools import partial
from pathlib import Path

from pytest_vlmcomp.authoring.demos.prompts import CHANGES, given_lists, seeded_lists
from pytest_vlmcomp.errors import UsageError, VlmcompError

HELP = "make a demonstration set with a chat model and an image model"

_IMAGE_KEY_VARIABLE = "VLMCOMP_IMAGE_API_KEY"
_PAPER_COUNT = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    generate = actions.add_parser("generate", help=HELP, description=HELP)
    add = generate.add_argument
    add("folder", metavar="FOLDER", type=Path, help="Where the set goes. Run again to resume.")
    add("--chat-model", required=True, metavar="NAME", help="Writes the captions.")
    add("--image-model", required=True, metavar="NAME", help="Makes the pictures.")
    add("--base-url", metavar="URL", help="Default: OPENAI_BASE_URL. Its key is OPENAI_API_KEY.")
    add(
        "--image-base-url",
        metavar="URL",
        help=f"The image model's server, if it is another. Its key is {_IMAGE_KEY_VARIABLE}.",
    )
    add("--image-size", metavar="WxH", help="Such as 1024x1024. Default: the server's.")
    add(
        "--objects",
        action="append",
        metavar="A,B,C,D",
        help="Repeatable. The four objects of one demonstration. Default: seeded lists.",
    )
    add("--count", type=int, metavar="N", help=f"How many seeded lists. Default: {_PAPER_COUNT}.")
    add("--seed", type=int, metavar="N", help="Seeds the lists. Default: 0.")
    add(
        "--change",
        action="append",
        choices=CHANGES,
        help="Ask for counter-captions that change one thing. Several kinds take turns. "
        "Default: the paper's prompt.",
    )


def run(args: argparse.Namespace) -> int:
    from pytest_vlmcomp.authoring.demos.folder import Folder
    from pytest_vlmcomp.authoring.demos.painter import Painter
    from pytest_vlmcomp.authoring.demos.pipeline import generate
    from pytest_vlmcomp.authoring.demos.writer import Writer
    from pytest_vlmcomp.models.served.address import read_address
    from pytest_vlmcomp.models.served.endpoint import Endpoint

    if not args.objects:
        lists = seeded_lists(_PAPER_COUNT if args.count is None else args.count, args.seed or 0)
    elif args.count is None and args.seed is None:
        lists = given_lists(args.objects)
    else:
        raise UsageError("--count and --seed are for seeded lists, so not for use with --objects.")

    chat = images = read_address(args.base_url, "--base-url")
    if args.image_base_url:
        # One server's key is not sent to another.
        other = read_address(args.image_base_url, "--image-base-url", _IMAGE_KEY_VARIABLE)
        if other.url != chat.url or os.environ.get(_IMAGE_KEY_VARIABLE):
            images = other
    folder = Folder(args.folder.expanduser())
    writer = Writer(Endpoint(chat), args.chat_model, folder)
    painter = Painter(Endpoint(images), args.image_model, args.image_size, folder)
    try:
        made = generate(lists, args.change or (), writer, painter, partial(print, flush=True))
    except UsageError:
        raise
    except VlmcompError as error:
        raise VlmcompError(f"{error} Run the same command again to resume.") from None

    chats, pictures = (each.endpoint.take_usage().get("requests", 0) for each in (writer, painter))
    print(f"Requests: {chats} to the chat model, {pictures} to the image model.")
    if made:
        print(f"Wrote {made} of {len(lists)} demonstrations to {folder.listing}.")
        print(f"Check them against their pictures, then use --vlm-demos {_as_option(folder.path)}")
    if made < len(lists):
        print("Run the same command again to ask for the rejected ones alone.", file=sys.stderr)
    return 0 if made == len(lists) else 1


def _as_option(folder: Path) -> str:
    # A bare `synthetic` would name the built-in set.
    return shlex.quote(f"./{folder}" if len(folder.parts) == 1 else str(folder))
