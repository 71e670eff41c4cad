"""The `vlmcomp` command. It exits as pytest does: 0 passed, 1 failed, 4 usage error."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from pytest_vlmcomp.discovery import declared_in
from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.reports.printable import for_log

_NAMES = {"listing": "list"}
_FAILED, _INTERRUPTED, _USAGE_ERROR = 1, 2, 4


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().rstrip()}")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Captions can be in any script.
    parser = _Parser(prog="vlmcomp", description="Set up, compare and report pytest-vlmcomp runs.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, text in declared_in(__package__, "HELP").items():
        module = import_module(f"{__package__}.{name}")
        command = commands.add_parser(_NAMES.get(name, name), help=text, description=text)
        command.set_defaults(run_command=module.run)
        module.add_arguments(command)
    try:
        args = parser.parse_args(argv)
        return int(args.run_command(args))
    except VlmcompError as error:
        print(for_log(f"ERROR: {error}"), file=sys.stderr)
        return _USAGE_ERROR if isinstance(error, UsageError) else _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
