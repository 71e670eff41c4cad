"""The output folder. It keeps every paid reply from the moment it arrives."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.storage import digest_of, write_text
from pytest_vlmcomp.prompting.demonstration_sets import FILE_NAME


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.listing = path / FILE_NAME
        self._replies = path / ".replies"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Find out whether the set can be written, before anything is paid for."""
        with ExitStack() as stack:
            try:
                self._replies.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self._replies / "lock", timeout=0))
                text = self.listing.read_text("utf-8", "replace") if self.listing.exists() else None
            except Timeout:
                raise UsageError(f"Another command is writing to {self.path}.") from None
            except OSError as error:
                raise UsageError(f"Cannot write to {self.path}: {error.strerror}.") from error
            if text is not None and not self._marker(text).exists():
                raise UsageError(
                    f"{self.listing} was edited or was not generated here, and would be lost. "
                    "Rename it, or choose another folder."
                )
            yield

    def saved_reply(self, request: object) -> dict[str, str]:
        """Empty if there is none."""
        path = self._reply_file(request)
        try:
            return dict(json.loads(path.read_bytes())["reply"])
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise UsageError(f"{path} is damaged. Delete it to ask for it again.") from error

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
