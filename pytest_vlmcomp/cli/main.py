"""The `vlmcomp` command. It exits as pytest does: 0 passed, 1 failed, 4 usage error."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from pytest_vlmcomp.discovery import declared_in
from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.reports.printable import for_log
from pytest_vlmcomp.runs.signals import sigterm_as_interrupt

_NAMES = {"listing": "list"}
_FAILED, _INTERRUPTED, _USAGE_ERROR = 1, 2, 4


class _Once(argparse.Action):
    """argparse would keep the last of an option's values without a word."""

    given: object = None

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        if self.given not in (None, values):
            parser.error(f"{flag} is given twice, and takes one value.")
        self.given = values
        setattr(namespace, self.dest, values)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Once)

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
        with sigterm_as_interrupt():
            return int(args.run_command(args))
    except VlmcompError as error:
        print(for_log(f"ERROR: {error}"), file=sys.stderr)
        return _USAGE_ERROR if isinstance(error, UsageError) else _FAILED
    except (KeyboardInterrupt, BrokenPipeError):
        return _INTERRUPTED
