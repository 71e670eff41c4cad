"""A private folder through which the controller and its workers share what they work out."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from pytest_vlmcomp.files.digests import digest_of

Value = TypeVar("Value")


class Exchange:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, name: str, value: object) -> None:
        draft = self._path(name).with_suffix(".draft")
        draft.write_bytes(pickle.dumps(value))
        draft.replace(self._path(name))

    def read(self, name: str) -> Any:
        return pickle.loads(self._path(name).read_bytes())

    def has(self, name: str) -> bool:
        return self._path(name).exists()

    def once(self, name: str, make: Callable[[], Value]) -> Value:
        """The first process to ask makes the value. The others wait, and read it."""
        with FileLock(self._path(name).with_suffix(".lock")):
            if self.has(name):
                value: Value = self.read(name)
            else:
                value = make()
                self.write(name, value)
        return value

    def _path(self, name: str) -> Path:
        return self.folder / digest_of(name)[:16]
