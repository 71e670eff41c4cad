"""What towers made of pictures and captions, in one SQLite file that runs and workers share."""

import sqlite3
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

FILE_NAME = "features-1.sqlite"
CHECKS = 2
"""How many of a tower's entries from each earlier run are recomputed before any is used."""
_LOCK_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Entry:
    value: bytes
    writer: int
    """When the store that wrote it was opened."""


class FeatureStore:
    """A fault turns the store off for the rest of the run, and leaves a note."""

    def __init__(self, folder: Path, megabytes: float) -> None:
        self.path = folder / FILE_NAME
        self.opened = time.time_ns()
        self.notes: list[str] = []
        self.reused = 0
        self._max_bytes = megabytes * 2**20
        self._connection: sqlite3.Connection | None = None
        self._is_on, self._has_room = True, True

    def take_usage(self) -> Mapping[str, int]:
        reused, self.reused = self.reused, 0
        return {"reused_features": reused} if reused else {}

    def holds(self, key: str) -> bool:
        if self._is_on:
            with self._surviving_faults(), self._connect() as connection:
                query = "SELECT 1 FROM features WHERE key = ?"
                return bool(connection.execute(query, (key,)).fetchall())
        return False

    def get(self, keys: Iterable[str]) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        if self._is_on:
            with self._surviving_faults(), self._connect() as connection:
                query = "SELECT writer, checksum, value FROM features WHERE key = ?"
                for key in keys:
                    for writer, checksum, value in connection.execute(query, (key,)).fetchall():
                        # SQLite notices a damaged page, but not a damaged number within one.
                        if isinstance(value, bytes) and checksum == _checksum(key, value):
                            found[key] = Entry(value, writer)
                used = [(time.time_ns(), key) for key in found]
                connection.executemany("UPDATE features SET used = ? WHERE key = ?", used)
        return found

    def put(self, values: Mapping[str, bytes]) -> None:
        """Only what this run has not used makes room.

        A benchmark that is larger than the store would otherwise push out each entry just before
        the next run asks for it.
        """
        if not (self._is_on and self._has_room):
            return
        rows = [(k, time.time_ns(), self.opened, _checksum(k, v), v) for k, v in values.items()]
        with self._surviving_faults(), self._connect() as connection:
            connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?, ?, ?)", rows)
            while self._has_room and _bytes_in_use(connection) > self._max_bytes:
                self._has_room = _drop_oldest(connection, before=self.opened)
            if not self._has_room:
                connection.rollback()

    def distrust(self, tower: str) -> None:
        with self._surviving_faults(), self._connect() as connection:
            connection.execute("DELETE FROM features WHERE key GLOB ?", (f"{tower}*",))
        self._turn_off(
            f"WARNING: features in {self.path} differed from what the model gives now. They were "
            "deleted unused, and this run went on without the store. If it happens again, "
            "something other than its weights and settings changes this model: use --vlm-no-cache."
        )

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _turn_off(self, note: str) -> None:
        self._is_on = False
        self.notes.append(note)
        self.close()

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self.path, timeout=_LOCK_SECONDS)
            # The journal undoes a killed writer. What a power cut damages can be computed again.
            self._connection.executescript(
                "PRAGMA synchronous = OFF; PRAGMA auto_vacuum = FULL;"
                "CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY,"
                " used INTEGER, writer INTEGER, checksum INTEGER, value BLOB);"
                "CREATE INDEX IF NOT EXISTS by_use ON features (used);"
            )
        return self._connection

    @contextmanager
    def _surviving_faults(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            self._turn_off(f"This run went on without the feature store {self.path}: {error}.")
            # A damaged file raises this very class. A full disk or a lock raises a subclass.
            if type(error) is sqlite3.DatabaseError:
                with suppress(OSError):
                    self.path.unlink()


@dataclass(frozen=True, slots=True)
class Shelf:
    """One tower's part of a store."""

    store: FeatureStore
    tower: str
    """Its digest."""
    agree: Callable[[bytes, bytes], bool]
    """Whether a stored and a fresh value differ by rounding alone."""
    _checked: Counter[int] = field(default_factory=Counter)

    def holds(self, key: str) -> bool:
        return self.store.holds(self.tower + key)

    def recall(
        self, keys: Iterable[str], compute: Callable[[Sequence[str]], Iterable[bytes]]
    ) -> dict[str, bytes]:
        """Those that are stored. The check comes first, so no score rests on what fails it."""
        entries = self.store.get(self.tower + key for key in keys)
        found = {key.removeprefix(self.tower): entry for key, entry in entries.items()}
        sample: list[str] = []
        sampled = Counter[int]()
        for key, entry in found.items():
            checks = self._checked[entry.writer] + sampled[entry.writer]
            if entry.writer != self.store.opened and checks < CHECKS:
                sample.append(key)
                sampled[entry.writer] += 1
        fresh = dict(zip(sample, compute(sample) if sample else (), strict=True))
        if not all(self.agree(found[key].value, value) for key, value in fresh.items()):
            self.store.distrust(self.tower)
            return fresh
        self._checked.update(sampled)
        self.store.reused += len(found) - len(sample)
        return {key: entry.value for key, entry in found.items()}

    def keep(self, values: Mapping[str, bytes]) -> None:
        self.store.put({self.tower + key: value for key, value in values.items()})


def _checksum(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))


def _bytes_in_use(connection: sqlite3.Connection) -> int:
    query = (
        "SELECT (page_count - freelist_count) * page_size"
        " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    return int(connection.execute(query).fetchall()[0][0])


def _drop_oldest(connection: sqlite3.Connection, before: int) -> bool:
    query = (
        "DELETE FROM features WHERE rowid IN"
        " (SELECT rowid FROM features WHERE used < ? ORDER BY used LIMIT 4)"
    )
    return connection.execute(query, (before,)).rowcount > 0
