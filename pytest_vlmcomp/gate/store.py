"""verdicts.json, beside a run's results."""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from pytest_vlmcomp.files.atomic import write_text
from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.results.versioned import read_versioned, reading

FORMAT = 1
VERDICTS = "verdicts.json"


def write_judgements(judgements: Sequence[Judgement], folder: Path) -> None:
    entries = TypeAdapter(tuple[Judgement, ...]).dump_python(tuple(judgements))
    write_text(folder / VERDICTS, json.dumps({"format": FORMAT, "judgements": entries}) + "\n")


def read_judgements(folder: Path) -> tuple[Judgement, ...]:
    path = folder / VERDICTS
    if not path.exists():
        return ()
    with reading(path, "Delete it, or run the evaluation again."):
        entries = read_versioned(path, FORMAT)["judgements"]
        return TypeAdapter(tuple[Judgement, ...]).validate_python(entries)
