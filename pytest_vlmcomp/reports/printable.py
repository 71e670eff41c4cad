"""Making users' text safe in a terminal, a CI log or a spreadsheet."""

import re

# Control characters, line separators, direction overrides and lone surrogates. Not the newline.
_UNPRINTABLE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_LOG_COMMAND = re.compile(r"(?m)^[^\S\n]*:(?=:)|#(?=#(?:vso)?\[)")
# Where a formula could start: at the front, or after a semicolon, which some locales split on.
# The last four are the full-width forms of the first four.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")
_LONGEST_TEXT = 2000


def printable(text: str) -> str:
    """Spell out each character that could drive a terminal, as Python would: `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def for_log(text: str) -> str:
    """Also spell out what a CI runner would take for a command, even on an indented line."""
    return _LOG_COMMAND.sub(
        lambda match: f"{match[0][:-1]}\\x{ord(match[0][-1]):x}", printable(text)
    )


def for_spreadsheet(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    # Nearly every cell is ordinary, and this test is several times faster than the patterns.
    if not text or (text[0].isalnum() and ";" not in text and text.isprintable()):
        return text
    return _FORMULA.sub(r"\1'", one_line(text))


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def shortened(text: str) -> str:
    """Printable, and cut to a length that a report can show."""
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT]}... ({len(text) - _LONGEST_TEXT:,} more characters)"
    # A large page has a million texts, and this test is faster than the pattern.
    return text if text.isprintable() else printable(text)
