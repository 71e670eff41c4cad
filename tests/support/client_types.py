"""Checking a request's JSON against the official client's own parameter types."""

from collections.abc import Iterator
from functools import cache

from pydantic import TypeAdapter

_adapter = cache(TypeAdapter)


def as_typed(body, params_type):
    """Raises on a wrong value and drops an unknown key, so a valid body comes back equal."""
    return _unrolled(_adapter(params_type).validate_python(body))


def _unrolled(value):
    """Fields declared as Iterable are validated only as they are read."""
    if isinstance(value, dict):
        return {key: _unrolled(item) for key, item in value.items()}
    if isinstance(value, list | Iterator):
        return [_unrolled(item) for item in value]
    return value
