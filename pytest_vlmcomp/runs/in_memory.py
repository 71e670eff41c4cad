"""The Python API: loading a model, scoring it without pytest, and saving and reading the run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count
from os import PathLike
from pathlib import Path

from pytest_vlmcomp.benchmarks.catalogue import Reference, benchmark_name, parse_reference
from pytest_vlmcomp.errors import DataUnavailable, UsageError, VlmcompError
from pytest_vlmcomp.examples.example import ProtocolName
from pytest_vlmcomp.models.in_memory import wrap_in_memory
from pytest_vlmcomp.models.protocols import ContrastiveModel
from pytest_vlmcomp.models.spec import Identity, Kind, ModelSpec
from pytest_vlmcomp.results import store
from pytest_vlmcomp.results.metrics import Metric, metrics_of
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Run
from pytest_vlmcomp.runs.evaluator import Evaluator
from pytest_vlmcomp.runs.gathering import Collector
from pytest_vlmcomp.runs.lazy_model import LazyModel, lazy_model_for
from pytest_vlmcomp.runs.planning import plan_benchmark
from pytest_vlmcomp.runs.request import ModelLookup, build_request, build_settings
from pytest_vlmcomp.runs.settings import DEFAULT_BATCH_SIZE, Settings
from pytest_vlmcomp.runs.tasks import Plan, rows_of, units_of
from pytest_vlmcomp.wording import some

AnyPath = str | PathLike[str]


@dataclass(frozen=True)
class LoadedModel:
    spec: ModelSpec = field(repr=False)
    identity: Identity
    model: object = field(repr=False)
    """It meets some of the model Protocols."""
    lookup: ModelLookup = field(default=ModelLookup(), repr=False)
    """The presets that it was loaded with, which `select="nearest:PRESET"` uses too."""


@dataclass(frozen=True)
class Evaluation:
    metrics: Mapping[str, Metric]
    outcomes: tuple[Outcome, ...] = field(repr=False)
    run: Run = field(default=Run(()), repr=False)

    def save(self, folder: AnyPath) -> None:
        """Write a run that every `vlmcomp` command reads. It replaces a run that is there."""
        store.clear_run(Path(folder).expanduser())
        store.write_run(self.run, Path(folder).expanduser())


def load_model(
    spec: str,
    *,
    device: str | None = None,
    dtype: str | None = None,
    presets: AnyPath | None = None,
    base_url: str | None = None,
    trust_remote_code: bool = False,
) -> LoadedModel:
    """Load what `--model SPEC` would, for `evaluate`. The keywords are the options of that name."""
    lookup = ModelLookup(Path(presets) if presets else None, base_url, trust_remote_code)
    lazy = lazy_model_for(lookup.spec(spec), (), Settings(device=device, dtype=dtype))
    return LoadedModel(lazy.spec, lazy.identity, lazy.model, lookup)


def read_run(folder: AnyPath, *, model: str | None = None, mode: str | None = None) -> Evaluation:
    """A saved run. Where it holds several models or modes, name the one to read."""
    run = store.read_run(Path(folder).expanduser())
    parts = [p for p in run.runs if model in (None, p.model) and mode in (None, p.mode.name)]
    benchmarks = [benchmark for part in parts for benchmark in part.subset_names]
    if len({part.model for part in parts}) != 1 or len(set(benchmarks)) < len(benchmarks):
        held = some([f"{part.model} {part.mode.name}" for part in run.runs], 12)
        raise UsageError(f"{folder} holds {held or 'nothing'}. Pick one with model= and mode=.")
    return _evaluation_of(replace(run, runs=tuple(parts)))


def evaluate(
    model: object,
    benchmark: object = "shapes",
    *,
    processor: object = None,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    name: str | None = None,
    shots: int = 0,
    demos: AnyPath | None = None,
    scorer: str | None = None,
    protocol: ProtocolName = "standard",
    prompt: AnyPath | None = None,
    select: str = "random",
    ablate: str | None = None,
    limit: int | None = None,
    data_dir: AnyPath | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    seed: int = 0,
) -> Evaluation:
    """Score `model` on a benchmark or a list of them, and leave it as it was found.

    A benchmark is `NAME`, `NAME/SUBSET`, a table's path, a `datasets.Dataset` or a list of rows.
    `model` comes from `load_model`, or is a transformers model with its `processor`, an OpenCLIP
    model with `processor=(transform, tokenizer)`, or an object that meets a model Protocol.
    Nothing is cached. Raises VlmcompError unless every example was scored.
    """
    started = datetime.now().astimezone().isoformat(timespec="seconds")
    settings = build_settings(
        model.lookup if isinstance(model, LoadedModel) else ModelLookup(),
        benchmarks=_references(benchmark, columns),
        shots=(shots,),
        demos=None if demos is None else (str(demos),),
        data_dir=data_dir,
        limit=limit,
        scorers=(scorer,) if scorer else None,
        prompts=None if prompt is None else (Path(prompt).expanduser(),),
        selectors=(select,),
        ablations=(ablate,),
        protocol=protocol,
        batch_size=batch_size,
        seed=seed,
    )
    with as_loaded(model, processor) as loaded:
        spec = replace(loaded.spec, name=name or loaded.spec.name, short_name=None)
        collector = Collector(_plans(spec, settings))
        tasks = [task for plan in collector.plans for task in plan.tasks]
        lazy_model = LazyModel(spec, loaded.identity, lambda: loaded.model, tasks)
        evaluator = Evaluator(lazy_model, settings)
        for unit in units_of(rows_of(tasks), settings.batch_size):
            for row, outcome in zip(unit, evaluator.evaluate(unit), strict=True):
                if not outcome.is_scored:
                    raise VlmcompError(f"{row.example.subset}/{row.example.id}: {outcome.error}")
                collector.add(row, outcome)
            collector.add_stats(unit[0].task, evaluator.take_stats())
    # Benchmarks can have different default demonstrations, and so be in different modes.
    runs = collector.mode_runs({spec.name: spec.name})
    return _evaluation_of(Run(runs, selection=settings.selection, started=started))


def _references(
    given: object, columns: Mapping[str, str | Sequence[str]] | None
) -> list[Reference]:
    """Tables in memory are called `table`, `table2` and so on."""
    is_several = isinstance(given, list | tuple) and given and not isinstance(given[0], Mapping)
    names_in_memory = (f"table{number if number > 1 else ''}" for number in count(1))
    refs: list[Reference] = []
    for each in given if isinstance(given, list | tuple) and is_several else [given]:
        if not isinstance(each, str | PathLike):
            refs.append(parse_reference(each, Path(), columns=columns, name=next(names_in_memory)))
        elif isinstance(parse_reference(each, Path()), str):
            refs.append(str(each))
        else:
            refs.append(parse_reference(each, Path(), columns=columns))
    owners: dict[str, Reference] = {}
    for ref in refs:
        name = benchmark_name(ref).partition("/")[0]
        owner = name if isinstance(ref, str) else ref
        if owners.setdefault(name, owner) != owner:
            raise UsageError(f"Two benchmarks are called {name!r}. Rename one.")
    if columns and all(isinstance(ref, str) for ref in refs):
        raise UsageError("columns= is for tables, and no benchmark here is one.")
    return refs


@contextmanager
def as_loaded(model: object, processor: object) -> Iterator[LoadedModel]:
    if isinstance(model, str):
        model = load_model(model)
    if isinstance(model, LoadedModel):
        yield model
        return
    with wrap_in_memory(model, processor) as wrapped:
        kind: Kind = "contrastive" if isinstance(wrapped, ContrastiveModel) else "generative"
        spec = ModelSpec("model", "model", "py", "", kind)
        yield LoadedModel(spec, Identity({}, cacheable=False), wrapped)


def _plans(spec: ModelSpec, settings: Settings) -> list[Plan]:
    build_request([spec], settings)  # Refuses shots or a scorer that do not suit the model.
    plans = []
    for name in dict.fromkeys(chosen.partition("/")[0] for chosen in settings.selection):
        plans += plan_benchmark(settings.tables.get(name, name), [spec], settings)
    if causes := [cause for plan in plans for _, cause in plan.unavailable]:
        raise DataUnavailable(causes[0])
    return plans


def _evaluation_of(run: Run) -> Evaluation:
    return Evaluation(
        {metric.name: metric for part in run.runs for metric in metrics_of(part)},
        tuple(row for part in run.runs for section in part.sections for row in section.outcomes),
        run,
    )
