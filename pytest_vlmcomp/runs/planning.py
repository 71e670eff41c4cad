"""Turning a benchmark and the settings into tasks. Loads none of the models under test."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product

from pytest_vlmcomp.benchmarks.catalogue import Reference, benchmark_name, load_benchmark
from pytest_vlmcomp.errors import DataUnavailable, UsageError
from pytest_vlmcomp.examples.example import Benchmark, DataRequest, Subset
from pytest_vlmcomp.examples.sampling import limit_rows
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.prompting.demonstration_sets import set_name
from pytest_vlmcomp.prompting.prompt_file import Wording, read_wording
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.results.names import metric_names
from pytest_vlmcomp.results.run import Method, Mode
from pytest_vlmcomp.runs.demonstrating import Demonstrator, Draw
from pytest_vlmcomp.runs.fingerprints import prompts_digest, without_demonstrations
from pytest_vlmcomp.runs.settings import Recipe, Settings, scorers_for, why_left_out
from pytest_vlmcomp.runs.tasks import Plan, Task
from pytest_vlmcomp.scoring.choosing import measurable, scorer_for
from pytest_vlmcomp.scoring.scorer import Scorer, Setup
from pytest_vlmcomp.tables.cells import MAX_NAME, safe_name


def plan_benchmark(
    ref: Reference, specs: Sequence[ModelSpec], settings: Settings, recipe: Recipe | None = None
) -> list[Plan]:
    recipe = recipe or Recipe()
    subsets = recipe.subsets
    if settings.selection:
        subsets = settings.subsets_of(benchmark_name(ref)) or ()
    limits = list(recipe.limits.values()) or [settings.limit]
    settings = replace(
        settings,
        # A smaller sample lies inside a larger one, so each subset is cut from the largest.
        limit=None if None in limits else max(filter(None, limits)),
        seed=settings.seed if recipe.seed is None else recipe.seed,
        protocol=recipe.protocol or settings.protocol,
    )
    request = DataRequest(
        settings.data_dir, subsets, settings.protocol, limit=settings.limit, seed=settings.seed
    )

    @cache
    def planner(generative: bool) -> _Planner:
        benchmark = load_benchmark(ref, replace(request, generative=generative))
        return _Planner(benchmark, settings, recipe)

    paper = settings.protocol == "paper"
    return [p for spec in specs for p in planner(paper and spec.kind == "generative").plans(spec)]


class _Planner:
    def __init__(self, benchmark: Benchmark, settings: Settings, recipe: Recipe) -> None:
        self._benchmark, self._settings, self._recipe = benchmark, settings, recipe
        self._wordings: dict[str | None, Wording] = {}
        for file in settings.prompts:
            name = safe_name(file.stem)[:MAX_NAME] if file else None
            self._wordings[name] = read_wording(file) if file else Wording()
        if len(self._wordings) < len(settings.prompts):
            names = ", ".join(str(file) for file in settings.prompts if file)
            raise UsageError(f"Two of these prompt files share a name: {names}.")
        refs = settings.demos or (benchmark.default_demos,)
        self._sets: dict[str | None, str] = {set_name(ref): ref for ref in refs}
        if len(self._sets) < len(refs):
            raise UsageError(f"Two of these demonstration sets share a name: {', '.join(refs)}.")
        self._draw = cache(Demonstrator(benchmark, settings).draw)

    def plans(self, spec: ModelSpec) -> Iterator[Plan]:
        benchmark = self._benchmark
        measures = {subset.name: subset.measures for subset in benchmark.subsets}
        for mode in self._modes(spec):
            tasks: tuple[Task, ...] = ()
            unavailable = benchmark.unavailable
            try:
                demos = self._sets.get(mode.demos)
                draw = self._draw(demos, replace(mode, prompt=None, scorer=None))
                templates = self._templates(spec, mode, draw)
                tasks = tuple(
                    self._task(spec, mode, subset, templates, draw)
                    for subset in benchmark.subsets
                    if subset.examples
                )
            except DataUnavailable as error:
                if self._settings.demos:
                    raise
                unavailable += tuple((subset.name, str(error)) for subset in benchmark.subsets)
            yield Plan(
                spec,
                mode,
                benchmark.name,
                benchmark.subset_names,
                tasks,
                unavailable,
                metric_names(benchmark.name, benchmark.subset_names, measures),
                (*benchmark.notes, *dict.fromkeys(self._unused_prompt_files(tasks))),
            )

    def _modes(self, spec: ModelSpec) -> Iterator[Mode]:
        """Every combination of the options that apply to the model."""
        settings, scorers = self._settings, scorers_for(spec, self._settings)
        for shots, prompt, scorer in product(
            settings.shots,
            self._wordings if spec.kind == "generative" else (None,),
            scorers if len(scorers) > 1 else (None,),
        ):
            if not shots:
                yield Mode(prompt=prompt, scorer=scorer)
                continue
            draws = range(1, settings.draws + 1) if settings.draws > 1 else (None,)
            for demos, selector, ablation, draw in product(
                self._sets, settings.selectors, settings.ablations, draws
            ):
                if not why_left_out(spec, shots, ablation):
                    nearest = selector.name if selector else None
                    yield Mode(shots, demos, nearest, ablation, prompt, scorer, draw)

    def _templates(self, spec: ModelSpec, mode: Mode, draw: Draw) -> Templates:
        paper = self._settings.protocol == "paper"
        usual = Templates(
            draw.shots,
            paper,
            raw=paper and spec.raw_paper_prompts,
            wording=self._wordings.get(mode.prompt, Wording()),
            text_only=mode.ablation == "text-only",
        )
        others = {own: replace(usual, shots=shots) for own, shots in draw.by_images.items()}
        by_row = {
            (row.subset, row.id): others[row.images]
            for subset in (self._benchmark.subsets if others else ())
            for row in subset.examples
            if row.images in others
        }
        return replace(usual, by_row=by_row)

    def _task(
        self, spec: ModelSpec, mode: Mode, subset: Subset, templates: Templates, draw: Draw
    ) -> Task:
        specimen = self._scorer(spec, mode, subset, without_demonstrations(templates))
        protocol, prompts = self._settings.protocol, prompts_digest(specimen)
        method = Method(specimen.name, protocol, prompts, draw.digest, specimen.guessing)
        scorer = self._scorer(spec, mode, subset, templates)
        name, seed = self._benchmark.name, self._settings.seed
        limit = self._recipe.limits.get((mode.shots, subset.name), self._settings.limit)
        subset = limit_rows(subset, limit, seed)
        served = replace(subset, measures=measurable(scorer, subset))
        return Task(spec, mode, name, served, scorer, method, templates, limit, seed)

    def _scorer(self, spec: ModelSpec, mode: Mode, subset: Subset, templates: Templates) -> Scorer:
        name = mode.scorer or next(iter(scorers_for(spec, self._settings)), None)
        name = name or self._recipe.scorers.get((mode.shots, subset.name))
        is_yes_no = len(subset.examples[0].images) > 1 or subset.ranks_captions
        setup = Setup(templates, is_yes_no, self._settings.seed)
        return scorer_for(name, spec.kind == "contrastive", setup, spec.scorer)

    def _unused_prompt_files(self, tasks: Sequence[Task]) -> Iterator[str]:
        for task in (task for task in tasks if task.mode.prompt is not None):
            built_in = replace(without_demonstrations(task.templates), wording=Wording())
            scorer = self._scorer(task.model, task.mode, task.subset, built_in)
            if prompts_digest(scorer) == task.method.prompts:
                yield (
                    f"WARNING: the prompt file {task.mode.prompt} sets nothing that "
                    f"`{scorer.name}` uses here, so these are the built-in prompt's scores."
                )
