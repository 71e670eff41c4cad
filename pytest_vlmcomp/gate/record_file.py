"""`<mode>.record.json`: a record in short lines that diff well."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from pydantic import TypeAdapter

from pytest_vlmcomp.files.redaction import redact
from pytest_vlmcomp.files.storage import digest_of, write_text
from pytest_vlmcomp.gate.record import (
    CONTENT_CHARACTERS,
    MARKS,
    Record,
    RecordedBenchmark,
    RecordedSubset,
)
from pytest_vlmcomp.results.versioned import read_versioned, reading

FORMAT = 3
_REMEDY = "Restore it, or delete it and record again with --vlm-update-baseline."
_PLAIN_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")

Items = TypeVar("Items", str, list[str])


def write_record(record: Record, path: Path) -> None:
    benchmarks = {
        name: {
            "total": benchmark.total,
            "reference": benchmark.reference,
            "subset_names": benchmark.subset_names,
            "subsets": {
                key: _fields(f"{name}/{key}", subset)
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
    names, subsets = TypeAdapter(tuple[str, ...]), TypeAdapter(RecordedSubset)
    return {
        name: RecordedBenchmark(
            names.validate_python(entry["subset_names"]),
            {
                key: _checked(f"{name}/{key}", subsets.validate_python(_unpacked(fields)), fields)
                for key, fields in entry["subsets"].items()
            },
            str(entry.get("reference", "")),
        )
        for name, entry in read_versioned(path, FORMAT)["benchmarks"].items()
    }


def pack_ids(ids: Iterable[str]) -> list[str]:
    """Words such as `0:691` for a run of numbers. Other ids are percent-encoded."""
    runs: list[range | str] = []
    for example_id in ids:
        if not _PLAIN_NUMBER.fullmatch(example_id):
            runs.append(quote(example_id, safe="/", errors="surrogatepass"))
            continue
        number = int(example_id)
        if runs and isinstance(last := runs[-1], range) and last.stop == number:
            runs[-1] = range(last.start, number + 1)
        else:
            runs.append(range(number, number + 1))
    return [
        run if isinstance(run, str) else f"{run[0]}:{run[-1]}" if len(run) > 1 else str(run[0])
        for run in runs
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
    if not len(set(ids)) == len(ids) == count:
        raise ValueError("its ids do not match its outcomes")
    return ids


def _fields(name: str, subset: RecordedSubset) -> dict[str, Any]:
    return {
        "accuracy": dict(subset.accuracy),
        "made": subset.made,
        "model": subset.model,
        "spec": subset.spec,
        "model_facts": dict(subset.model_facts),
        "method": asdict(subset.method),
        "rules": asdict(subset.rules),
        "has_main": subset.has_main,
        "limit": subset.limit,
        "seed": subset.seed,
        "digest": subset.digest,
        "checksum": _checksum(name, subset, {}),
        "ids": [" ".join(words) for words in _pieces(pack_ids(subset.ids), 8)],
        "outcomes": list(_pieces(subset.outcomes, 50)),
        "contents": list(_pieces("".join(subset.contents), 25 * CONTENT_CHARACTERS)),
        "margins": subset.margins
        and {
            "unit": subset.margins.unit,
            "captions": _lines(subset.margins.captions),
            "images": _lines(subset.margins.images),
        },
    }


def _lines(margins: Iterable[float]) -> list[str]:
    return [" ".join(words) for words in _pieces([f"{margin:g}" for margin in margins], 10)]


def _unpacked(fields: dict[str, Any]) -> dict[str, Any]:
    outcomes, contents = "".join(fields["outcomes"]), "".join(fields["contents"])
    if not set(outcomes) <= set(MARKS):
        raise ValueError(f"an outcome is not one of {', '.join(MARKS)}")
    if len(contents) != CONTENT_CHARACTERS * len(outcomes):
        raise ValueError("its contents do not match its outcomes")
    words = (word for line in fields["ids"] for word in line.split(" "))
    if margins := fields.get("margins"):
        columns = {key: " ".join(margins[key]).split() for key in ("captions", "images")}
        margins = margins | {key: list(map(float, words)) for key, words in columns.items()}
    return {
        **fields,
        # An earlier release could store a password among the loading options.
        "model_facts": {key: redact(fact) for key, fact in fields["model_facts"].items()},
        "margins": margins,
        "ids": unpack_ids(words, len(outcomes)),
        "outcomes": outcomes,
        "contents": list(_pieces(contents, CONTENT_CHARACTERS)),
    }


def _checked(name: str, subset: RecordedSubset, fields: dict[str, Any]) -> RecordedSubset:
    if fields["checksum"] != _checksum(name, subset, fields):
        raise ValueError(f"{name} does not match its checksum, as after an edit or a git merge")
    return subset


def _checksum(name: str, subset: RecordedSubset, fields: dict[str, Any]) -> str:
    """Ties the accuracies, which people read, to the rows, which the gate judges by.

    In formats 1 and 2 it also covers two fields that are no longer used.
    """
    parts = dict(subset.accuracy), fields.get("group_sizes", {}), subset.ids, subset.outcomes
    if margins := subset.margins:
        name += f" {fields.get('scores', '')} {margins.unit} {margins.captions} {margins.images}"
    return digest_of([name, *parts])[:16]


def _pieces(items: Items, size: int) -> Iterator[Items]:
    return (items[start : start + size] for start in range(0, len(items), size))
