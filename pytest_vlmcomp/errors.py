"""Faults that the user can act on. Their messages are shown without a traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class VlmcompError(Exception):
    """Stops the run with one message."""


class UsageError(VlmcompError):
    """An option, a model or a file that cannot be used as given."""


class DataUnavailable(VlmcompError):
    """Data that is neither on disk nor downloadable. The message says how to get it."""


class ExampleError(Exception):
    """Fails the examples that caused it. The rest are still scored."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    choices = sorted(set(known))
    nearest = difflib.get_close_matches(name, choices, n=1)
    if nearest:
        return UsageError(f"Unknown {kind} {name!r}. Did you mean {nearest[0]!r}?")
    more = ", ..." if len(choices) > 20 else ""
    return UsageError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices[:20])}{more}.")


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the import of an optional library, so that its absence gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{purpose} needs {error.name}: pip install 'pytest-vlmcomp[{extra}]'"
        ) from error
