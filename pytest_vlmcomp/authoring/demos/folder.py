"""The output folder. It keeps every paid reply from the moment it arrives."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import yaml

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.storage import digest_of, write_text
from pytest_vlmcomp.prompting.demonstration_sets import FILE_NAME


class Folder:
    def __init__(self, path: Path) -> None:
        """Raises if the set could not be written, so that nothing is paid for in vain."""
        self.path = path
        self.listing = path / FILE_NAME
        self._replies = path / ".replies"
        try:
            self._replies.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=self._replies).close()
            text = self.listing.read_text("utf-8", "replace") if self.listing.exists() else None
        except OSError as error:
            raise UsageError(f"Cannot write to {path}: {error.strerror}.") from error
        if text is not None and not self._marker(text).exists():
            raise UsageError(
                f"{self.listing} was edited or was not generated here, and would be lost. "
                "Rename it, or choose another folder."
            )

    def saved_reply(self, request: object) -> dict[str, str]:
        """Empty if it is missing or damaged."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            return dict(json.loads(self._reply_file(request).read_bytes())["reply"])
        return {}

    def save_reply(self, request: object, reply: Mapping[str, str]) -> None:
        record = {"format": 1, "request": request, "reply": reply}
        write_text(self._reply_file(request), json.dumps(record, indent=1) + "\n")

    def write_set(self, listing: Mapping[str, object]) -> None:
        text = yaml.safe_dump(listing, sort_keys=False, allow_unicode=True, width=100)
        write_text(self._marker(text), "")
        write_text(self.listing, text)

    def _marker(self, text: str) -> Path:
        """An empty file that marks this listing as generated, and so as safe to overwrite."""
        return self._replies / f"{digest_of(text)[:16]}.written"

    def _reply_file(self, request: object) -> Path:
        return self._replies / f"{digest_of(request)[:16]}.json"
