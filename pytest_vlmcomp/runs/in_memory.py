"""Scoring a model that is already in memory, without pytest."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from pytest_vlmcomp.errors import DataUnavailable, VlmcompError
from pytest_vlmcomp.examples.example import ProtocolName
from pytest_vlmcomp.models.loading import wrap_in_memory
from pytest_vlmcomp.models.protocols import ContrastiveModel
from pytest_vlmcomp.models.spec import Identity, Kind, ModelSpec
from pytest_vlmcomp.results.metrics import Metric, metrics_of
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.runs.evaluator import Evaluator
from pytest_vlmcomp.runs.gathering import Collector
from pytest_vlmcomp.runs.planning import plan_benchmark
from pytest_vlmcomp.runs.resident import Resident
from pytest_vlmcomp.runs.settings import DEFAULT_BATCH_SIZE, Settings, check_modes
from pytest_vlmcomp.runs.tasks import Offer, cut, rows_of, work_order
from pytest_vlmcomp.tables.reference import TableRef


@dataclass(frozen=True)
class Evaluation:
    metrics: Mapping[str, Metric]
    outcomes: tuple[Outcome, ...]


def evaluate(
    model: object,
    benchmark: str | PathLike[str] = "shapes",
    *,
    processor: object = None,
    shots: int = 0,
    demos: str | PathLike[str] | None = None,
    scorer: str | None = None,
    protocol: ProtocolName = "standard",
    limit: int | None = None,
    data_dir: str | PathLike[str] | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    seed: int = 0,
) -> Evaluation:
    """Score `model` on `NAME`, `NAME/SUBSET` or a table's path, and leave it as it was found.

    `model` is a transformers model with its `processor`, an OpenCLIP model with
    `processor=(transform, tokenizer)`, or an object that meets one of the model Protocols.
    Nothing is cached. Raises VlmcompError unless every example was scored.
    """
    data_dir = data_dir or os.environ.get("VLMCOMP_DATA")
    settings = Settings(
        shots=(shots,),
        demos=() if demos is None else (str(demos),),
        data_dir=Path(data_dir).expanduser().resolve() if data_dir else None,
        limit=limit,
        scorers=(scorer,) if scorer else (),
        protocol=protocol,
        batch_size=batch_size,
        seed=seed,
    )
    with wrap_in_memory(model, processor) as wrapped:
        kind: Kind = "contrastive" if isinstance(wrapped, ContrastiveModel) else "generative"
        offer = _plan(benchmark, ModelSpec("model", "model", "py", "", kind), settings)
        resident = Resident(Identity({}, cacheable=False), lambda: wrapped, offer.tasks)
        evaluator, collector = Evaluator(resident, settings), Collector([offer], settings)
        for unit in cut(sorted(rows_of(offer.tasks), key=work_order), batch_size):
            outcomes = evaluator.evaluate([(row.task, row.example) for row in unit])
            for row, outcome in zip(unit, outcomes, strict=True):
                if not outcome.is_scored:
                    raise VlmcompError(f"{row.example.subset}/{row.example.id}: {outcome.error}")
                collector.add(row, outcome)
    (run,) = collector.mode_runs({})
    return Evaluation(
        {metric.name: metric for metric in metrics_of(run)},
        tuple(outcome for section in run.sections for outcome in section.outcomes),
    )


def _plan(benchmark: str | PathLike[str], spec: ModelSpec, settings: Settings) -> Offer:
    check_modes([spec], settings)
    if Path(benchmark).suffix:
        (offer,) = plan_benchmark(TableRef(str(Path(benchmark).resolve())), (), [spec], settings)
    else:
        name, _, subset = str(benchmark).partition("/")
        (offer,) = plan_benchmark(name, (subset,) if subset else (), [spec], settings)
    if offer.unavailable:
        raise DataUnavailable(offer.unavailable[0][1])
    return offer
