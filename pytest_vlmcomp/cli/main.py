"""The `vlmcomp` command. It exits as pytest does: 0 passed, 1 failed, 4 usage error."""

import argparse
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from pytest_vlmcomp.cli import compare, demos, download, init, listing, merge, report
from pytest_vlmcomp.errors import UsageError, VlmcompError

_COMMANDS = {
    "init": init,
    "list": listing,
    "download": download,
    "compare": compare,
    "merge": merge,
    "report": report,
    "demos": demos,
}
_FAILED, _INTERRUPTED, _USAGE_ERROR = 1, 2, 4


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().rstrip()}")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Captions can be in any script.
    parser = _Parser(prog="vlmcomp", description="Set up, compare and report pytest-vlmcomp runs.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.HELP, description=module.HELP))
    try:
        args = parser.parse_args(argv)
        return int(_COMMANDS[args.command].run(args))
    except VlmcompError as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return _USAGE_ERROR if isinstance(error, UsageError) else _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
