"""A baseline's folder: `baselines/NAME/`, with two files for each mode."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.gate.baseline import Baseline, read_baseline
from pytest_vlmcomp.gate.record import Record
from pytest_vlmcomp.gate.record_file import read_record
from pytest_vlmcomp.results.run import Gating
from pytest_vlmcomp.wording import seen_from

RECORD = ".record.json"


@dataclass(frozen=True, slots=True)
class BaselineFiles:
    name: str
    yaml_path: Path
    record_path: Path
    baseline: Baseline
    record: Record
    exists: bool
    """At least one of the two files is there."""


def folder_of(model_baseline: str, gating: Gating) -> Path:
    """`model_baseline` is the name that applies unless the command line gives one."""
    name = model_baseline if gating.baseline is None else gating.baseline
    baseline_dir = seen_from(Path.cwd(), Path(gating.baseline_dir))  # Messages show this path.
    if name in ("", "..") or Path(name).name != name:
        raise UsageError(
            f"{name!r} cannot name a baseline. --vlm-baseline takes the name of one folder in "
            f"{baseline_dir}, and --vlm-baseline-dir changes where those are."
        )
    return baseline_dir / name


def modes_in(folder: Path, suffixes: Collection[str] = (".yaml", RECORD)) -> list[str]:
    names = {p.name.removesuffix(s) for s in suffixes for p in folder.glob(f"*{s}")}
    return sorted(name for name in names if re.match(r"\d+-shot", name))


def load_files(model_baseline: str, mode: str, gating: Gating) -> BaselineFiles:
    folder = folder_of(model_baseline, gating)
    yaml_path, record_path = folder / f"{mode}.yaml", folder / f"{mode}{RECORD}"
    try:
        record = read_record(record_path)
        baseline = read_baseline(yaml_path, has_record=record is not None)
    except OSError as error:
        raise UsageError(f"Cannot read the baseline {folder}: {error.strerror}.") from error
    exists = baseline is not None or record is not None
    if gating.baseline and not exists and not (gating.update or gating.is_off):
        others = [path.name for path in folder.parent.glob("*") if path.is_dir()]
        if others and not folder.is_dir():
            raise UsageError(f"{folder.parent}: {unknown_name('baseline', folder.name, others)}")
        raise UsageError(
            f"The baseline {folder} has neither {yaml_path.name} nor {record_path.name}. "
            "Record it with --vlm-update-baseline."
        )
    baseline = (baseline or Baseline()).with_limit_for_totals(gating.no_worse_than)
    return BaselineFiles(folder.name, yaml_path, record_path, baseline, record or {}, exists)
