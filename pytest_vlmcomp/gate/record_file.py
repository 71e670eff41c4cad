"""`<mode>.record.json`: a record in short lines that diff well."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote

from pytest_vlmcomp.files.redaction import redact
from pytest_vlmcomp.files.storage import digest_of, write_text
from pytest_vlmcomp.gate.record import CONTENT_CHARACTERS, Record, RecordedBenchmark, RecordedSubset
from pytest_vlmcomp.results.versioned import (
    Fields,
    fields_of,
    misreads_prose,
    parse,
    read_versioned,
    reading,
)

FORMAT = 3
_REMEDY = "Restore it, or delete it and record again with --vlm-update-baseline."
_PLAIN_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")

Items = TypeVar("Items", str, list[str])


def write_record(record: Record, path: Path) -> None:
    benchmarks = {
        name: {
            "total": benchmark.total,
            **fields_of(benchmark, "subsets"),
            "subsets": {
                key: _packed(f"{name}/{key}", subset)
                for key, subset in sorted(benchmark.subsets.items())
            },
        }
        for name, benchmark in sorted(record.items())
    }
    write_text(path, json.dumps({"format": FORMAT, "benchmarks": benchmarks}, indent=1) + "\n")


def read_record(path: Path) -> Record | None:
    if not path.exists() and not path.is_symlink():
        return None
    with reading(path, _REMEDY):
        return _parsed(path, path.read_bytes())


@lru_cache(maxsize=8)
def _parsed(path: Path, content: bytes) -> Record:
    """`content` only keys the cache: a run reads its record several times."""
    record = {}
    for name, entry in read_versioned(path, FORMAT)["benchmarks"].items():
        subsets = {key: _unpacked(f"{name}/{key}", own) for key, own in entry["subsets"].items()}
        record[name] = parse(RecordedBenchmark, entry | {"subsets": subsets})
    return record


def pack_ids(ids: Iterable[str]) -> list[str]:
    """Words such as `0:691` for a run of numbers. Other ids are percent-encoded."""
    runs: list[list[str]] = []
    for example_id in ids:
        last = runs[-1][-1] if runs else ""
        if _PLAIN_NUMBER.fullmatch(last) and example_id == str(int(last) + 1):
            runs[-1].append(example_id)
        else:
            runs.append([example_id])
    return [
        f"{first}:{rest[-1]}" if rest else quote(first, safe="/", errors="surrogatepass")
        for first, *rest in runs
    ]


def unpack_ids(words: Iterable[str], count: int) -> list[str]:
    ids: list[str] = []
    for word in words:
        first, colon, last = word.partition(":")
        if not colon:
            ids.append(unquote(word, errors="surrogatepass"))
        elif len(ids) + int(last) - int(first) < count:
            ids += map(str, range(int(first), int(last) + 1))
        else:
            raise ValueError("it has more ids than outcomes")
    return ids


def _packed(name: str, subset: RecordedSubset) -> Fields:
    if margins := subset.margins and fields_of(subset.margins):
        for key in ("captions", "images"):
            margins[key] = _lines([f"{margin:g}" for margin in margins[key]], 10)
    return {
        "accuracy": subset.accuracy,
        **fields_of(subset, "ids", "outcomes", "contents", "margins", "misreads_prose"),
        "checksum": _checksum(name, subset, {}),
        "ids": _lines(pack_ids(subset.ids), 8),
        "outcomes": list(_pieces(subset.outcomes, 50)),
        "contents": list(_pieces("".join(subset.contents), 25 * CONTENT_CHARACTERS)),
        "margins": margins,
    }


def _unpacked(name: str, fields: Fields) -> RecordedSubset:
    outcomes, contents = "".join(fields["outcomes"]), "".join(fields["contents"])
    if len(contents) != CONTENT_CHARACTERS * len(outcomes):
        raise ValueError("its contents do not match its outcomes")
    if margins := fields.get("margins"):
        for key in ("captions", "images"):
            margins[key] = " ".join(margins[key]).split()
    fields.update(
        # A record of format 1 or 2 may have a password among its loading options.
        model_facts={key: redact(fact) for key, fact in fields["model_facts"].items()},
        ids=unpack_ids((word for line in fields["ids"] for word in line.split(" ")), len(outcomes)),
        outcomes=outcomes,
        misreads_prose=misreads_prose(fields),
        contents=list(_pieces(contents, CONTENT_CHARACTERS)),
    )
    subset = parse(RecordedSubset, fields)
    if fields["checksum"] != _checksum(name, subset, fields):
        raise ValueError(f"{name} does not match its checksum, as after an edit or a git merge")
    return subset


def _checksum(name: str, subset: RecordedSubset, fields: Fields) -> str:
    """Ties the accuracies, which people read, to the rows, which the gate judges by.

    In formats 1 and 2 it also covers `group_sizes` and `scores`.
    """
    parts = dict(subset.accuracy), fields.get("group_sizes", {}), subset.ids, subset.outcomes
    if margins := subset.margins:
        name += f" {fields.get('scores', '')} {margins.unit} {margins.captions} {margins.images}"
    return digest_of([name, *parts])[:16]


def _lines(words: list[str], per_line: int) -> list[str]:
    return [" ".join(line) for line in _pieces(words, per_line)]


def _pieces(items: Items, size: int) -> Iterator[Items]:
    return (items[start : start + size] for start in range(0, len(items), size))
