"""Reading the JSON files that this package wrote."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pytest_vlmcomp.errors import UsageError


@contextmanager
def reading(path: Path, remedy: str) -> Iterator[None]:
    """Turn whatever a damaged file makes its parser raise into one message."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {_cause(error)}. {remedy}") from error


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Call this inside `reading`."""
    document: dict[str, Any] = json.loads(path.read_bytes())
    version = document.get("format") if isinstance(document, dict) else None
    if not isinstance(version, int) or version < 1:
        raise ValueError("it has no format version")
    if version > newest:
        raise UsageError(
            f"{path} has format {version}, and this pytest-vlmcomp reads up to format {newest}. "
            "Upgrade pytest-vlmcomp."
        )
    return document


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    if isinstance(error, KeyError):
        return f"the key {error} is missing"
    return str(error)
