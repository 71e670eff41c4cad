"""Turning a benchmark and the settings into tasks. Loads no model and decodes no image."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_vlmcomp.benchmarks.catalogue import load_benchmark
from pytest_vlmcomp.errors import DataUnavailable, UsageError
from pytest_vlmcomp.examples.example import Benchmark, DataRequest, Subset
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.prompting.demonstration_sets import load_demonstrations, set_name
from pytest_vlmcomp.prompting.shots import Shot, draw_shots
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.results.names import metric_names
from pytest_vlmcomp.results.run import Mode
from pytest_vlmcomp.runs.fingerprints import method_of, without_demonstrations
from pytest_vlmcomp.runs.leakage import refuse_leaks
from pytest_vlmcomp.runs.settings import Settings, why_left_out
from pytest_vlmcomp.runs.tasks import Offer, Task
from pytest_vlmcomp.scoring.choosing import measurable, scorer_for
from pytest_vlmcomp.scoring.scorer import Scorer, Setup
from pytest_vlmcomp.tables.reference import TableRef


def plan_benchmark(
    ref: str | TableRef, subsets: tuple[str, ...], specs: Sequence[ModelSpec], settings: Settings
) -> list[Offer]:
    request = DataRequest(
        settings.data_dir, subsets, settings.protocol, limit=settings.limit, seed=settings.seed
    )
    loaded: dict[bool, Benchmark] = {}
    offers: list[Offer] = []
    for spec in specs:
        generative = spec.kind == "generative" and settings.protocol == "paper"
        if generative not in loaded:
            loaded[generative] = load_benchmark(ref, replace(request, generative=generative))
        offers += _offers(spec, loaded[generative], settings)
    return offers


def _offers(spec: ModelSpec, benchmark: Benchmark, settings: Settings) -> Iterator[Offer]:
    sets = settings.demos or (benchmark.default_demos,)
    if len(set(map(set_name, sets))) < len(sets):
        raise UsageError(f"Two of these demonstration sets share a name: {', '.join(sets)}.")
    measures = {subset.name: subset.measures for subset in benchmark.subsets}
    for count in settings.shots:
        if why_left_out(spec, count):
            continue
        for demos in sets if count else (None,):
            mode = Mode(count, set_name(demos) if demos else None)
            tasks: tuple[Task, ...] = ()
            unavailable = benchmark.unavailable
            try:
                shots = _shots(demos, count, benchmark, settings)
                tasks = tuple(
                    _task(spec, mode, benchmark.name, subset, shots, settings)
                    for subset in benchmark.subsets
                    if subset.examples
                )
            except DataUnavailable as error:
                if settings.demos:
                    raise
                unavailable += tuple((subset.name, str(error)) for subset in benchmark.subsets)
            yield Offer(
                spec,
                mode,
                benchmark.name,
                benchmark.subset_names,
                tasks,
                unavailable,
                metric_names(benchmark.name, benchmark.subset_names, measures),
                benchmark.notes,
            )


def _shots(
    demos: str | None, count: int, benchmark: Benchmark, settings: Settings
) -> tuple[Shot, ...]:
    if demos is None or not benchmark.subsets:
        return ()
    shots = draw_shots(
        load_demonstrations(demos, settings.data_dir),
        count,
        settings.seed,
        keep_order=settings.protocol == "paper",
    )
    refuse_leaks(shots, benchmark)
    return shots


def _task(
    spec: ModelSpec,
    mode: Mode,
    benchmark: str,
    subset: Subset,
    shots: tuple[Shot, ...],
    settings: Settings,
) -> Task:
    def scorer_with(templates: Templates) -> Scorer:
        setup = Setup(templates, len(subset.examples[0].images) > 1, settings.seed)
        return scorer_for(settings.scorer, spec.kind == "contrastive", setup)

    paper = settings.protocol == "paper"
    templates = Templates(shots, paper, raw=paper and spec.raw_paper_prompts)
    method = method_of(scorer_with(without_demonstrations(templates)), settings.protocol, shots)
    scorer = scorer_with(templates)
    served = replace(subset, measures=measurable(scorer, subset))
    return Task(spec, mode, benchmark, served, scorer, method)
