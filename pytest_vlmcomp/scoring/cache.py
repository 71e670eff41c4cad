"""Scores on disk, in one SQLite file that several runs can share."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pytest_vlmcomp.scoring.scorer import Score

FILE_NAME = "scores-1.sqlite"
DEFAULT_MEGABYTES = 1024
_LOCK_SECONDS = 60


class ScoreCache:
    """A fault turns the cache off for the rest of the run and leaves a message in `problem`."""

    def __init__(self, folder: Path, megabytes: float = DEFAULT_MEGABYTES) -> None:
        self.path = folder / FILE_NAME
        self.problem: str | None = None
        self._max_bytes = megabytes * 2**20
        self._connection: sqlite3.Connection | None = None
        self.is_on = True

    def get(self, keys: Iterable[str]) -> dict[str, Score]:
        found: dict[str, Score] = {}
        if not self.is_on:
            return found
        with self._surviving_faults():
            connection, today, stale = self._connect(), _today(), []
            for key in keys:
                query = "SELECT value, checksum, used FROM scores WHERE key = ?"
                for value, checksum, used in connection.execute(query, (key,)).fetchall():
                    # SQLite notices a damaged page, but not a damaged digit within one.
                    if not isinstance(value, bytes) or checksum != _checksum(key, value):
                        self.problem = f"Damaged entries of {self.path} were scored again."
                        continue
                    matrix, details = json.loads(value)
                    found[key] = Score(tuple(map(tuple, matrix)), details)
                    if used != today:
                        stale.append((today, key))
            with connection:
                connection.executemany("UPDATE scores SET used = ? WHERE key = ?", stale)
        return found

    def put(self, scores: Mapping[str, Score]) -> None:
        if not self.is_on or not scores:
            return
        values = {key: json.dumps([s.matrix, s.details]).encode() for key, s in scores.items()}
        rows = [(key, value, _checksum(key, value), _today()) for key, value in values.items()]
        with self._surviving_faults(), self._connect() as connection:
            connection.executemany("INSERT OR REPLACE INTO scores VALUES (?, ?, ?, ?)", rows)
            while _bytes_in_use(connection) > self._max_bytes and _drop_oldest(connection):
                pass

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self.path, timeout=_LOCK_SECONDS)
            self._connection.executescript(
                "CREATE TABLE IF NOT EXISTS scores"
                " (key TEXT PRIMARY KEY, value BLOB, checksum BLOB, used INTEGER);"
                "CREATE INDEX IF NOT EXISTS by_use ON scores (used);"
            )
        return self._connection

    @contextmanager
    def _surviving_faults(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            self.is_on = False
            self.problem = (
                f"The score cache {self.path} cannot be used ({error}), so this run went on "
                "without it. Free some disk space, or delete that file if it is damaged."
            )
            self.close()


def _checksum(key: str, value: bytes) -> bytes:
    return hashlib.sha256(key.encode() + value).digest()[:8]


def _today() -> int:
    """Days are fine enough for eviction, and spare most reads a write."""
    return int(time.time() // 86400)


def _bytes_in_use(connection: sqlite3.Connection) -> int:
    pages, free, size = (
        int(connection.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def _drop_oldest(connection: sqlite3.Connection) -> int:
    return connection.execute(
        "DELETE FROM scores WHERE rowid IN"
        " (SELECT rowid FROM scores ORDER BY used, rowid LIMIT 256)"
    ).rowcount
