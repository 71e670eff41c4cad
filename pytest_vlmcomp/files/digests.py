"""SHA-256 of files and of plain data."""

import hashlib
import json
from pathlib import Path


def digest_of(value: object) -> str:
    """Digest JSON-like data, the same in every process."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
