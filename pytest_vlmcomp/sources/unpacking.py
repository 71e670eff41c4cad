"""Arrow data, unpacked once: embedded images become files, and the rest an index."""

import json
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pytest_vlmcomp.files.storage import write_text
from pytest_vlmcomp.sources.downloads import locked

Restored = TypeVar("Restored")

BATCH_ROWS = 64
"""Few, because every row carries a whole photo."""
_DAMAGED = (OSError, ValueError, KeyError, TypeError)


def unpack_once(
    index: Path, unpack: Callable[[], Mapping[str, object]], restore: Callable[[Any], Restored]
) -> Restored:
    """Call `unpack` only if no process has left an index that `restore` can use."""
    with suppress(*_DAMAGED):
        return restore(json.loads(index.read_bytes()))
    with locked(index.parent):
        with suppress(*_DAMAGED):
            return restore(json.loads(index.read_bytes()))
        # Columns that JSON cannot hold are none that a benchmark reads.
        text = json.dumps({"format": 1, **unpack()}, default=lambda _: None)
        write_text(index, text)
    return restore(json.loads(text))


def stamp(path: Path) -> list[object]:
    """Changes when the file does."""
    status = path.stat()
    return [str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def parquet_batches(path: Path, columns: Sequence[str] | None = None) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield from file.iter_batches(BATCH_ROWS, columns=columns)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"a Parquet file is damaged ({error})") from error


def write_image(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    draft.write_bytes(content)
    draft.replace(path)
