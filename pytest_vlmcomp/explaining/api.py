"""`explain`, for Python and the command line."""

import copy
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import DataUnavailable, UsageError
from pytest_vlmcomp.explaining.diagnosis import diagnose, progress
from pytest_vlmcomp.explaining.explanation import Explanation
from pytest_vlmcomp.explaining.trials import Model, Trials
from pytest_vlmcomp.files.storage import cache_home
from pytest_vlmcomp.models.in_memory import unwrapped
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.runs.in_memory import AnyPath, LoadedModel, as_loaded
from pytest_vlmcomp.runs.planning import plan_benchmark
from pytest_vlmcomp.runs.request import ModelLookup, build_request, build_settings
from pytest_vlmcomp.runs.settings import Settings
from pytest_vlmcomp.runs.tasks import Task


def explain(
    base: object,
    candidate: object,
    benchmark: AnyPath = "scenes",
    *,
    photos: int = 8,
    data_dir: AnyPath | None = None,
    shots: int = 0,
    scorer: str | None = None,
    seed: int = 0,
    device: str | None = None,
    dtype: str | None = None,
    presets: AnyPath | None = None,
    base_url: str | None = None,
    trust_remote_code: bool = False,
    cache: bool = True,
) -> Explanation:
    """Find out why the scores of `candidate` differ from those of `base`. Neither is changed.

    Each is a spec, a `(model, processor)` pair, or an object that meets a model Protocol.
    """
    if photos < 1:
        raise UsageError(f"The number of photos must be at least 1, not {photos}.")
    lookup = ModelLookup(Path(presets) if presets else None, base_url, trust_remote_code)
    settings = build_settings(
        lookup,
        benchmarks=[str(benchmark)],
        data_dir=data_dir,
        shots=(shots,),
        scorers=(scorer,) if scorer else None,
        seed=seed,
        device=device,
        dtype=dtype,
        cache_dir=cache_home() / "scores" if cache else None,
    )
    with ExitStack() as stack:
        base_spec, base_model = _resolved(base, lookup, stack)
        spec, model = _resolved(candidate, lookup, stack)
        if base_spec.kind != spec.kind:
            raise UsageError(f"The base is {base_spec.kind} and the candidate is {spec.kind}.")
        trials = Trials(_tasks(base_spec, settings), photos, settings, stack)
        progress(f"Scoring both models on {trials.sample}")
        model = model or trials.load(spec, _dtype_of(candidate))
        after = trials.replay(model)
        model.opaque = None  # It is not run again, and may be holding the GPU.
        base_model = base_model or trials.load(base_spec, _dtype_of(base))
        return diagnose(base_model, model, after, trials)


def _resolved(given: Any, lookup: ModelLookup, stack: ExitStack) -> tuple[ModelSpec, Model | None]:
    """The spec, and the model unless it has to be loaded."""
    if isinstance(given, str | LoadedModel):
        return lookup.spec(given) if isinstance(given, str) else given.spec, None
    network, processor = given if isinstance(given, tuple) else (given, None)
    loaded = stack.enter_context(as_loaded(network, processor))
    name = type(network).__name__
    if processor is None:
        return loaded.spec, Model(name, {}, opaque=loaded.model)
    facts = {"dtype": str(next(network.parameters()).dtype).removeprefix("torch.")}
    model = Model(name, facts, False, unwrapped(network), copy.deepcopy(processor))
    if model.device:  # Its layers may be lent to a model on another device.
        stack.callback(model.move, model.device)
    return loaded.spec, model


def _dtype_of(given: object) -> str | None:
    """A model from `load_model` is loaded again, to reach its layers, and keeps its dtype."""
    return given.identity.facts.get("dtype") if isinstance(given, LoadedModel) else None


def _tasks(spec: ModelSpec, settings: Settings) -> list[Task]:
    """Subsets whose data is missing, or that use another scorer, are left out."""
    build_request([spec], settings)  # Refuses shots or a scorer that do not suit the model.
    name = settings.selection[0].partition("/")[0]
    ref = next(iter(settings.tables.values()), name)
    (plan,) = plan_benchmark(ref, [spec], settings)
    if not plan.tasks:
        raise DataUnavailable(plan.unavailable[0][1])
    return [task for task in plan.tasks if task.method == plan.tasks[0].method]
