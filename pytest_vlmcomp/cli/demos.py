"""`vlmcomp demos generate FOLDER`."""

import argparse
import os
import shlex
import sys
from pathlib import Path

from pytest_vlmcomp.authoring.demos.folder import Folder
from pytest_vlmcomp.authoring.demos.painter import Painter
from pytest_vlmcomp.authoring.demos.pipeline import generate
from pytest_vlmcomp.authoring.demos.prompts import CHANGES, Objects, seeded_objects, split_objects
from pytest_vlmcomp.authoring.demos.writer import Writer
from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.models.served.address import Address
from pytest_vlmcomp.models.served.endpoint import Endpoint
from pytest_vlmcomp.models.served.faults import Unanswered

HELP = "make a demonstration set with a chat model and an image model"

_IMAGE_KEY_VARIABLE = "VLMCOMP_IMAGE_API_KEY"
_PAPER_COUNT, _MAX_COUNT = 5, 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    add = actions.add_parser("generate", help=HELP, description=HELP).add_argument
    add("folder", metavar="FOLDER", type=Path, help="Where the set goes. Run again to resume.")
    add("--chat-model", required=True, metavar="NAME", help="Writes the captions.")
    add("--image-model", required=True, metavar="NAME", help="Makes the pictures.")
    add("--base-url", metavar="URL", help="Default: OPENAI_BASE_URL. Its key is OPENAI_API_KEY.")
    add("--image-base-url", metavar="URL", help=f"Default: --base-url. Key: {_IMAGE_KEY_VARIABLE}.")
    add("--image-size", metavar="WxH", help="Such as 1024x1024. Default: the server's.")
    add("--objects", action="append", metavar="A,B,C,D", help="A list of objects. Repeatable.")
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
    lists = _object_lists(args)
    chat = images = Address(args.base_url, "--base-url")
    if args.image_base_url:
        # One server's key is not sent to another.
        other = Address(args.image_base_url, "--image-base-url", _IMAGE_KEY_VARIABLE)
        if other.url != chat.url or os.environ.get(_IMAGE_KEY_VARIABLE):
            images = other
    folder = Folder(args.folder.expanduser())
    writer = Writer(Endpoint(chat), args.chat_model, folder)
    painter = Painter(Endpoint(images), args.image_model, args.image_size, folder)
    try:
        made = generate(lists, args.change or (), writer, painter)
    except UsageError:
        raise
    except (VlmcompError, Unanswered) as error:
        raise VlmcompError(f"{error} Run the same command again to resume.") from None

    chats, pictures = (each.endpoint.take_usage().get("requests", 0) for each in (writer, painter))
    print(f"Requests: {chats} to the chat model, {pictures} to the image model.")
    if made:
        print(f"Wrote {made} of {len(lists)} demonstrations to {folder.listing}.")
        # A bare `synthetic` would name the built-in set.
        path = f"./{folder.path}" if len(folder.path.parts) == 1 else str(folder.path)
        print(f"Check them against their pictures, then use --vlm-demos {shlex.quote(path)}")
    if made < len(lists):
        print("Run the same command again to retry only the rejected ones.", file=sys.stderr)
    return 0 if made == len(lists) else 1


def _object_lists(args: argparse.Namespace) -> list[Objects]:
    given = [split_objects(text) for text in args.objects or ()]
    if given and (args.count, args.seed) != (None, None):
        raise UsageError("--count and --seed are for seeded lists, so not for use with --objects.")
    if repeated := [objects for objects in given if given.count(objects) > 1]:
        raise UsageError(f"--objects {', '.join(repeated[0])!r} is given twice.")
    count = args.count if args.count is not None else len(given) or _PAPER_COUNT
    if not 1 <= count <= _MAX_COUNT:
        raise UsageError(f"A generated set has 1 to {_MAX_COUNT} demonstrations, not {count}.")
    return given or [seeded_objects(args.seed or 0, number) for number in range(count)]
