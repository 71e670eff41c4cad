"""A server's address, and hiding the secrets that are sent to it."""

import base64
import json
import os
import re
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.redaction import HIDDEN

# A shorter secret, such as the key `A`, also occurs in ordinary replies.
_DISTINCTIVE_LENGTH = 8
_LONGEST_EXCERPT = 300


class Address:
    """Read from `base_url` or the environment. Messages name `option` as the way to give it."""

    def __init__(self, base_url: str | None, option: str, key_variable: str = "OPENAI_API_KEY"):
        text = (base_url or os.environ.get("OPENAI_BASE_URL", "")).strip()
        if not text:
            raise UsageError(
                f"No server is named. Give its address with {option} or OPENAI_BASE_URL, "
                "such as http://127.0.0.1:8000/v1 or https://api.openai.com/v1."
            )
        if not _is_web_address(text):
            # Not quoted: there is no telling which part of a malformed address is a password.
            raise UsageError(
                f"The server's address ({option} or OPENAI_BASE_URL) must look like "
                "http://127.0.0.1:8000/v1, with any password in it percent-encoded."
            )
        self.key_variable, self.key = key_variable, os.environ.get(key_variable, "").strip()
        if not (self.key.isascii() and self.key.isprintable()):
            raise UsageError(f"{key_variable} holds a character that cannot be sent in a header.")

        parts = urlsplit(text)
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
        """Without credentials or query, so it can be shown."""
        self.query = dict(parse_qsl(parts.query))
        self.headers: dict[str, str] = {}
        secrets = {self.key, *self.query.values()}
        if parts.username or parts.password:
            written = (parts.username or "", parts.password or "")
            token = base64.b64encode(":".join(map(unquote, written)).encode()).decode()
            self.headers["Authorization"] = f"Basic {token}"
            secrets |= {token, *written, *map(unquote, written)}
        secrets |= {form for s in secrets for form in (quote(s, safe=""), json.dumps(s)[1:-1])}
        # Longest first, so that hiding one inside another leaves no remainder.
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def hide_in_reply(self, text: str) -> str:
        for secret in self._secrets:
            if len(secret) >= _DISTINCTIVE_LENGTH:
                text = text.replace(secret, HIDDEN)
        return text

    def excerpt(self, text: str) -> str:
        """A server's words as one short line, without secrets or terminal control codes."""
        text = self.hide_in_reply(text)
        for secret in self._secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, text)
        line = " ".join(text.split())
        shown = "".join(char if char.isprintable() else "?" for char in line[:_LONGEST_EXCERPT])
        return shown + ("..." if len(line) > _LONGEST_EXCERPT else "")


def _is_web_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return (
            parts.scheme in ("http", "https")
            and bool(parts.hostname)
            and parts.port != 0
            and text.isprintable()
            and " " not in text
            # An unescaped `/`, `?` or `#` in a password pushes the rest of it out of the host.
            and text.count("@") == parts.netloc.count("@")
        )
    except ValueError:
        return False
