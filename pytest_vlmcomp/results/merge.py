"""Putting the shards of a run together."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.results.names import id_order
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import ModeRun, Run, Section


def merge_runs(runs: Sequence[Run]) -> Run:
    """Rows come back in the order of their ids, since no shard knows the order of all."""
    shards = _in_order(runs)
    _require_same(
        "",
        [
            {
                "--vlm-benchmark": sorted(shard.selection),
                "what was left out": sorted(shard.left_out),
                "models and modes": [f"{run.model} {run.mode.name}" for run in shard.runs],
            }
            for shard in shards
        ],
    )
    stops = [f"shard {i}: {shard.stopped}" for i, shard in enumerate(shards, 1) if shard.stopped]
    return replace(
        shards[0],
        runs=tuple(map(_merge_modes, zip(*(shard.runs for shard in shards), strict=True))),
        shard=None,
        stopped="; ".join(stops) or None,
        failed_items=sum(shard.failed_items for shard in shards),
    )


def _in_order(runs: Sequence[Run]) -> list[Run]:
    shards: dict[tuple[int, int], Run] = {}
    for position, run in enumerate(runs, 1):
        if run.shard is None:
            raise UsageError(f"Run {position} of those given was not made with --vlm-shard.")
        if run.shard in shards:
            raise UsageError(f"Shard {run.shard[0]}/{run.shard[1]} is given twice.")
        shards[run.shard] = run
    count, *others = sorted({count for _, count in shards})
    if others:
        raise UsageError(f"The shards come from different splits: of {count} and of {others[-1]}.")
    absent = (f"{index}/{count}" for index in range(1, count + 1) if (index, count) not in shards)
    if shown := list(islice(absent, 10)):
        raise UsageError(f"Missing shards ({count - len(shards):,} in all): {', '.join(shown)}.")
    return [shards[shard] for shard in sorted(shards)]


def _merge_modes(runs: Sequence[ModeRun]) -> ModeRun:
    where = f" for {runs[0].model} {runs[0].mode.name}"
    _require_same(
        where,
        [
            {
                "subsets": [f"{section.benchmark}/{section.subset}" for section in run.sections],
                "the benchmarks' subsets": dict(run.subset_names),
                "unavailable data": sorted(run.unavailable),
                "baseline": run.baseline_name,
            }
            for run in runs
        ],
    )
    # A shard that scored no row may never have looked at its model.
    scored = next(filter(_has_scores, runs), runs[0])
    _require_same(where, [(run if _has_scores(run) else scored).model_facts for run in runs])
    usage: Counter[str] = Counter()
    for run in runs:
        usage.update(run.usage)
    sections = zip(*(run.sections for run in runs), strict=True)
    return replace(
        scored,
        sections=tuple(_merge_sections(parts, where) for parts in sections),
        scoring_seconds=sum(run.scoring_seconds for run in runs),
        usage=dict(usage),
        notes=tuple(dict.fromkeys(note for run in runs for note in run.notes)),
    )


def _merge_sections(sections: Sequence[Section], where: str) -> Section:
    first = sections[0]
    where = f"{where} on {first.benchmark}/{first.subset}"
    _require_same(
        where,
        [
            {**asdict(part.method), **asdict(part.rules), "measures": part.measures}
            | {"limit": part.limit, "seed": part.seed}
            for part in sections
        ],
    )
    rows = _rows(first)
    tried: dict[str, Outcome] = {}
    for number, section in enumerate(sections, 1):
        theirs = _rows(section)
        if theirs != rows:
            odd = min((i for i in rows | theirs if rows.get(i) != theirs.get(i)), key=id_order)
            raise UsageError(f"Shards 1 and {number} have different data{where}, from row {odd}.")
        for outcome in section.outcomes:
            if outcome.example.id in tried:
                raise UsageError(f"Row {outcome.example.id} is in two shards{where}.")
            tried[outcome.example.id] = outcome
    return replace(
        first,
        outcomes=tuple(tried[i] for i in sorted(tried, key=id_order)),
        pending=tuple(example for example in first.pending if example.id not in tried),
    )


def _has_scores(run: ModeRun) -> bool:
    return any(outcome.is_scored for section in run.sections for outcome in section.outcomes)


def _rows(section: Section) -> dict[str, object]:
    """The examples by id, without the paths of their images, which differ between machines."""
    return {
        row.id: replace(row, images=tuple(replace(image, location="") for image in row.images))
        for row in section.examples
    }


def _require_same(where: str, shards: Sequence[Mapping[str, object]]) -> None:
    first = shards[0]
    for number, other in enumerate(shards, 1):
        for key in {**first, **other}:
            if first.get(key) != other.get(key):
                raise UsageError(
                    f"Shards 1 and {number} differ in {key}{where}: "
                    f"{first.get(key)} against {other.get(key)}."
                )
