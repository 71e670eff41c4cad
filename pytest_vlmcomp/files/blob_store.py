"""Bytes by key, in one SQLite file of bounded size that threads and processes can share."""

import sqlite3
import threading
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_LOCK_SECONDS = 60
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS entries
    (key TEXT PRIMARY KEY, used INTEGER, writer INTEGER, checksum INTEGER, value BLOB);
CREATE INDEX IF NOT EXISTS by_use ON entries (used);
"""
_BYTES_IN_USE = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_DROP_OLDEST = """
DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries WHERE used < ? ORDER BY used LIMIT 4)
"""


@dataclass(frozen=True, slots=True)
class Entry:
    value: bytes
    writer: int
    """When the store that wrote it was opened, which tells one run's entries from another's."""


class BlobStore:
    """A cache, so no fault is fatal: it turns the store off, and leaves a line in `notes`."""

    def __init__(self, path: Path, megabytes: float, *, durable: bool = False) -> None:
        """A `durable` store waits for the disk. Others survive a kill, but not a power cut."""
        self.path = path
        self.opened = time.time_ns()
        self.notes: list[str] = []
        self.is_on = self.has_room = True
        self._max_bytes = megabytes * 2**20
        self._durable = durable
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()

    def holds(self, key: str) -> bool:
        if self.is_on:
            with self._surviving_faults(), self._connect() as connection:
                query = "SELECT 1 FROM entries WHERE key = ?"
                return bool(connection.execute(query, (key,)).fetchall())
        return False

    def get(self, keys: Iterable[str]) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        if self.is_on:
            with self._surviving_faults(), self._connect() as connection:
                query = "SELECT writer, checksum, value FROM entries WHERE key = ?"
                for key in keys:
                    for writer, checksum, value in connection.execute(query, (key,)).fetchall():
                        # SQLite notices a damaged page, but not a damaged number within one.
                        if isinstance(value, bytes) and checksum == _checksum(key, value):
                            found[key] = Entry(value, writer)
                        else:
                            self.notes.append(f"Damaged entries of {self.path} were not used.")
                used = [(time.time_ns(), key) for key in found]
                connection.executemany("UPDATE entries SET used = ? WHERE key = ?", used)
        return found

    def put(self, values: Mapping[str, bytes]) -> None:
        """Room is made by dropping the oldest entries that this run has not used.

        If there are none, nothing more is written. A benchmark that is larger than the store
        would otherwise push out each entry just before the next run asks for it.
        """
        if not (values and self.is_on and self.has_room):
            return
        rows = [(k, time.time_ns(), self.opened, _checksum(k, v), v) for k, v in values.items()]
        with self._surviving_faults(), self._connect() as connection:
            connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", rows)
            while connection.execute(_BYTES_IN_USE).fetchall()[0][0] > self._max_bytes:
                if not connection.execute(_DROP_OLDEST, (self.opened,)).rowcount:
                    self.has_room = False
                    connection.rollback()
                    break

    def sample(self, found: Mapping[str, Entry], checked: Counter[int], count: int) -> list[str]:
        """The keys to compute again, so that `count` entries of each earlier run get checked."""
        sample, counts = [], checked.copy()
        for key, entry in found.items():
            if entry.writer != self.opened and counts[entry.writer] < count:
                sample.append(key)
                counts[entry.writer] += 1
        return sample

    def delete(self, prefix: str) -> None:
        """Delete the entries whose keys start with `prefix`, which holds no wildcard."""
        with self._surviving_faults(), self._connect() as connection:
            connection.execute("DELETE FROM entries WHERE key GLOB ?", (f"{prefix}*",))

    def turn_off(self, note: str) -> None:
        self.is_on = False
        self.notes.append(note)
        self.close()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self.path, _LOCK_SECONDS, check_same_thread=False)
            self._connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'OFF'}")
            self._connection.executescript(_SCHEMA)
        return self._connection

    @contextmanager
    def _surviving_faults(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
                self.turn_off(f"{self.path} cannot be used ({error}). This run went on without it.")
                # A damaged file raises exactly this class. A full disk or a lock raises a subclass.
                if type(error) is sqlite3.DatabaseError:
                    with suppress(OSError):
                        self.path.unlink()


def _checksum(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))
