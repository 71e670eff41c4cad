"""`--vlm-update-baseline`: when a run may be recorded, and recording it."""

import math
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.files.storage import cache_home, digest_of
from pytest_vlmcomp.gate.baseline import DEFAULT_TOLERANCE, Baseline
from pytest_vlmcomp.gate.checks import cases_of, points
from pytest_vlmcomp.gate.evidence import gather
from pytest_vlmcomp.gate.proof import FEWEST_IMAGES, flip_loss, provable
from pytest_vlmcomp.gate.record import (
    Record,
    accuracies_in,
    is_cut_short,
    recorded_subset,
    updated,
)
from pytest_vlmcomp.gate.record_file import read_record, write_record
from pytest_vlmcomp.results.measurements import measurements_of
from pytest_vlmcomp.results.metrics import metrics_of
from pytest_vlmcomp.results.run import ModeRun, Run
from pytest_vlmcomp.wording import counted, some


def obstacle(run: Run, mode_run: ModeRun, old: Record, path: Path) -> tuple[str, str] | None:
    """A reason and an explanation, if this run must not be recorded."""
    if run.stopped:
        return "stopped", f"the run ended early ({run.stopped})."
    if run.failed_items:
        return "failed items", f"{counted(run.failed_items, 'test')} failed."
    if pending := sum(len(section.pending) for section in mode_run.sections):
        return "partial", (
            f"the run is partial, with {counted(pending, 'row')} not scored. "
            "To record only some subsets, choose them with --vlm-benchmark."
        )
    if not any(section.outcomes for section in mode_run.sections):
        return "no rows", "nothing was scored."
    for section in mode_run.sections:
        recorded = recorded_subset(old, section)
        if recorded and is_cut_short(section, recorded):
            return "partial", (
                f"the limit of {section.limit} makes the run partial: the record has "
                f"{len(recorded.ids):,} rows of {section.benchmark}/{section.subset}. "
                f"To shrink the record, delete {path} first."
            )
    for name, cause in mode_run.unavailable.items():
        benchmark, _, subset = name.partition("/")
        if benchmark in old and subset in old[benchmark].subsets:
            return "no data", (
                f"the record has {name}, whose data is missing. "
                f"To record the rest, choose it with --vlm-benchmark.\n{cause}"
            )
    return None


def save(new: Record, path: Path) -> None:
    # The lock file lives with the caches, so that it is never committed with a baseline.
    lock = cache_home() / "locks" / f"record-{digest_of(str(path.resolve()))[:32]}.lock"
    try:
        with FileLock(lock):
            write_record(updated(read_record(path) or {}, new), path)
    except OSError as error:
        raise VlmcompError(f"Could not lock {path} with {lock}: {error}") from error


def proof_notes(mode_run: ModeRun, record: Record) -> Iterator[str]:
    """What the run's own record will be able to prove."""
    for evidence in gather(mode_run, Baseline(), record, no_worse_than=0):
        if evidence.no_worse_than is None or not (pairs := evidence.pairs):
            continue
        start = f"{evidence.measured.name}: with these {cases_of(evidence.measured)},"
        if pairs.images < FEWEST_IMAGES:
            yield (
                f"{start} only identical scores can be proved no worse. "
                + f"A proof takes {FEWEST_IMAGES} images."
            )
            continue
        slight, sure = (
            math.ceil(10 * x) / 10 for x in (provable(pairs), flip_loss(pairs).at_most())
        )
        yield (
            f"{start} a slight change can be proved no worse than about {points(slight)}"
            + (f" ({sure:g} if rare images may fail outright)." if sure > slight else ".")
        )


def lowering_warnings(mode_run: ModeRun, old: Record) -> tuple[str, ...]:
    """An update is not judged by the record that it replaces, so say what it gives up."""
    before = accuracies_in(old)
    lower = [
        f"{measured.name} ({before[measured.name]:.1f}% -> {accuracy:.1f}%)"
        for measured in measurements_of(mode_run)
        if (accuracy := measured.accuracy) < before.get(measured.name, 0) - DEFAULT_TOLERANCE
    ]
    return (f"Lower than the record that it replaces: {some(lower)}.",) if lower else ()


def chance_warnings(mode_run: ModeRun) -> tuple[str, ...]:
    weak = [
        f"{metric.name} ({metric.accuracy:.1f}%, chance {metric.chance:.1f}%)"
        for metric in metrics_of(mode_run)
        if metric.interval[0] <= metric.chance
    ]
    if not weak:
        return ()
    return (f"Not clearly above chance, so the record guards nothing here: {some(weak, 3)}.",)
