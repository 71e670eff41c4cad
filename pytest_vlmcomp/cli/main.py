"""The `vlmcomp` command. It exits as pytest does: 0 passed, 1 failed, 4 usage error."""

import argparse
import io
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.reports.printable import for_log
from pytest_vlmcomp.runs.signals import handling_sigterm

_FAILED, _INTERRUPTED, _USAGE_ERROR = 1, 2, 4


class _Once(argparse.Action):
    """Refuses a second value, where argparse would silently keep the last."""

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
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        args = _parser_for(words).parse_args(words)
        command = import_module(f"{__package__}.{vars(args).pop('command')}")
        with handling_sigterm():
            return int(command.run(args))
    except VlmcompError as error:
        print(for_log(f"ERROR: {error}"), file=sys.stderr)
        return _USAGE_ERROR if isinstance(error, UsageError) else _FAILED
    except (KeyboardInterrupt, BrokenPipeError):
        return _INTERRUPTED


def _parser_for(words: list[str]) -> _Parser:
    """If the first word is a subcommand, the others are not imported."""
    parser = _Parser(prog="vlmcomp", description="Set up, compare and report pytest-vlmcomp runs.")
    parser.add_argument("--version", action="version", version=version("pytest-vlmcomp"))
    commands = parser.add_subparsers(dest="command", required=True)
    names = [found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)])]
    for name in [name for name in names if [name] == words[:1]] or names:
        module = import_module(f"{__package__}.{name}")
        if hasattr(module, "HELP"):
            command = commands.add_parser(name, help=module.HELP, description=module.HELP)
            module.add_arguments(command)
    return parser
