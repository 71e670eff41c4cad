"""The package's JSON files: dataclasses to JSON and back, format versions, and damage."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from pytest_vlmcomp.errors import UsageError

Fields = dict[str, Any]
T = TypeVar("T")

_adapter: Any = cache(TypeAdapter)


def fields_of(item: object, *without: str, with_defaults: bool = True) -> Fields:
    """A dataclass as plain data, without the fields that are named."""
    fields: Fields = _adapter(type(item)).serializer.to_python(
        item, exclude=set(without) or None, exclude_defaults=not with_defaults, warnings=False
    )
    return fields


def parse(kind: type[T], data: object) -> T:
    """Unknown keys are ignored."""
    item: T = _adapter(kind).validator.validate_python(data)
    return item


@contextmanager
def reading(path: Path, remedy: str) -> Iterator[None]:
    """Turn whatever a damaged file makes its parser raise into one message."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {cause_of(error)}. {remedy}") from error


def read_versioned(path: Path, newest: int) -> Fields:
    """Call this inside `reading`."""
    document: Fields = json.loads(path.read_bytes())
    version = document.get("format") if isinstance(document, dict) else None
    if not isinstance(version, int) or version < 1:
        raise ValueError("it has no format version")
    if version > newest:
        raise UsageError(
            f"{path} has format {version}, and this pytest-vlmcomp reads up to format {newest}. "
            "Upgrade pytest-vlmcomp."
        )
    return document


def misreads_prose(entry: Fields) -> bool:
    """True if a stored run or recorded subset is from release 0.1, which counted most replies in
    prose as wrong."""
    return bool(entry.get("model_facts", {}).get("pytest-vlmcomp") == "0.1.0")


def cause_of(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    if isinstance(error, KeyError):
        return f"the key {error} is missing"
    return str(error)
