"""Removing secrets from anything that is printed or saved."""

import logging
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

HIDDEN = "[hidden]"

# Up to the last `@`, because a password that was not percent-encoded can hold `/` or `@`.
_URL_CREDENTIALS = re.compile(r"(?<=://)\S*@")
_URL_QUERY = re.compile(r"(://[^\s?]*\?)([^\s'\"]+)")
# Services name their keys `key`, `sig`, `code` and more, so only a known value is shown.
_QUERY_VALUE = re.compile(r"(?<!api-version)=[^&]+")
# As in xdist's `--tx ssh=HOST//env:NAME=VALUE`, which is how a key reaches a remote worker.
_WORKER_SECRET = re.compile(r"(?i)(//env:\w*(?:key|token|secret|password)\w*=)(?:(?!//).)+")
# Not every name that ends in `token`: `pad_token` and `image_token` change scores.
_SECRET_OPTION = re.compile(
    r"(.*(auth|access|api|hf|hub|bearer)_?)?token|.*(api|access|secret)_?key(_id)?|auth"
    r"|.*(secret|password|credentials?|authorization|headers|cookies|proxy|proxies)"
)


def redact(text: str) -> str:
    """Hide the user name, password and query values of each URL in a text."""
    text = _URL_CREDENTIALS.sub(f"{HIDDEN}@", text)
    return _URL_QUERY.sub(lambda url: url[1] + _QUERY_VALUE.sub(f"={HIDDEN}", url[2]), text)


def redact_command(arguments: Iterable[object]) -> str:
    """Join a command's arguments for a shell, with the secrets of its URLs and workers hidden."""
    return shlex.join(_WORKER_SECRET.sub(rf"\1{HIDDEN}", redact(str(word))) for word in arguments)


def redact_log_record(record: logging.LogRecord) -> bool:
    """A logging filter that lets every record through, with the secrets of its URLs hidden."""
    record.msg, record.args = redact(record.getMessage()), ()
    record.exc_info = None  # Its traceback would repeat the URL.
    return True


def redact_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Copy options without their tokens, keys, headers and proxies, at any depth.

    These are dropped rather than masked: they change no score, so a model's identity should be
    the same with and without them.
    """
    return {
        name: _redact_value(value)
        for name, value in options.items()
        if not _SECRET_OPTION.fullmatch(str(name).lower().replace("-", "_"))
    }


def _redact_value(value: object) -> object:
    if isinstance(value, Mapping):
        return redact_options(value)
    if isinstance(value, list | tuple):
        return [_redact_value(item) for item in value]
    return redact(value) if isinstance(value, str) else value
