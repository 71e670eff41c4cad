"""Making users' text safe to print."""

import re

# Control characters, line separators, direction overrides and lone surrogates. Not the newline.
_UNPRINTABLE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_LOG_COMMAND = re.compile(r"(?m)^[^\S\n]*:(?=:)|#(?=#(?:vso)?\[)")


def printable(text: str) -> str:
    """Spell out each character that could drive a terminal, as Python would: `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def for_log(text: str) -> str:
    """Printable, and no command to a CI runner, which skips indentation to look for one."""
    return _LOG_COMMAND.sub(
        lambda match: f"{match[0][:-1]}\\x{ord(match[0][-1]):x}", printable(text)
    )


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def shortened(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    return f"{text[:length]}... ({len(text) - length:,} more characters)"
