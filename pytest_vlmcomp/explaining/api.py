"""`explain`, for Python and the command line: choosing the photos and loading the two models."""

import copy
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import DataUnavailable, UsageError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.explaining.diagnosis import diagnose, progress
from pytest_vlmcomp.explaining.explanation import Explanation
from pytest_vlmcomp.explaining.trials import Model, Trials
from pytest_vlmcomp.files.storage import cache_home, digest_of
from pytest_vlmcomp.models.devices import choose_runtime, release_memory
from pytest_vlmcomp.models.in_memory import unwrapped, wrap_in_memory
from pytest_vlmcomp.models.loading import load_network
from pytest_vlmcomp.models.protocols import ContrastiveModel
from pytest_vlmcomp.models.spec import Kind, ModelSpec
from pytest_vlmcomp.runs.in_memory import AnyPath, LoadedModel
from pytest_vlmcomp.runs.lazy_model import lazy_model_for
from pytest_vlmcomp.runs.planning import plan_benchmark
from pytest_vlmcomp.runs.request import ModelLookup, build_request, build_settings
from pytest_vlmcomp.runs.settings import Settings
from pytest_vlmcomp.runs.tasks import Task
from pytest_vlmcomp.wording import counted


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
        (old, own), (new, other) = (_resolved(each, lookup, stack) for each in (base, candidate))
        if old.kind != new.kind:
            raise UsageError(f"The base is {old.kind} and the candidate is {new.kind}.")
        tasks = _tasks(old, settings)
        rows = _sample(tasks, photos, seed)
        images = tuple(dict.fromkeys(image for row in rows for image in row.images))
        if old.kind == "contrastive":  # Each photo with each caption costs nothing more.
            captions = tuple(dict.fromkeys(caption for row in rows for caption in row.captions))
            rows = [replace(rows[0], images=images, captions=captions)]
        trials = Trials(tasks[0], rows, settings, stack)
        sample = f"{counted(len(images), 'image')} of {tasks[0].benchmark}"
        progress(f"Scoring both models on {sample}")
        other = other or _load(new, tasks, settings, trials)
        after = trials.replay(other)
        other.opaque = None  # It has given all that it can, and may be holding the GPU.
        return diagnose(own or _load(old, tasks, settings, trials), other, after, trials, sample)


def _resolved(given: Any, lookup: ModelLookup, stack: ExitStack) -> tuple[ModelSpec, Model | None]:
    """The spec, and the model if it is in memory already."""
    if isinstance(given, str | LoadedModel):
        return lookup.spec(given) if isinstance(given, str) else given.spec, None
    network, processor = given if isinstance(given, tuple) else (given, None)
    wrapped = stack.enter_context(wrap_in_memory(network, processor))
    kind: Kind = "contrastive" if isinstance(wrapped, ContrastiveModel) else "generative"
    spec = ModelSpec(type(network).__name__, "model", "py", "", kind)
    if processor is None:
        return spec, Model(spec.text, {}, opaque=wrapped)
    facts = {"dtype": str(next(network.parameters()).dtype).removeprefix("torch.")}
    model = Model(spec.text, facts, False, unwrapped(network), copy.deepcopy(processor))
    if model.device:  # Its layers may be lent to a model on another device.
        stack.callback(model.move, model.device)
    return spec, model


def _load(spec: ModelSpec, tasks: list[Task], settings: Settings, trials: Trials) -> Model:
    trials.clear_the_gpu()
    release_memory()
    lazy = lazy_model_for(spec, tasks, settings)
    pair = load_network(spec, choose_runtime(spec, settings.device, settings.dtype))
    if pair is None:
        return Model(spec.text, lazy.identity.facts, opaque=lazy.model)
    model = Model(spec.text, lazy.identity.facts, lazy.identity.cacheable, *pair)
    trials.share_the_gpu(model)
    return model


def _tasks(spec: ModelSpec, settings: Settings) -> list[Task]:
    build_request([spec], settings)  # Refuses shots or a scorer that do not suit the model.
    name = settings.selection[0].partition("/")[0]
    ref = next(iter(settings.tables.values()), name)
    (plan,) = plan_benchmark(ref, settings.subsets_of(name) or (), [spec], settings)
    if not plan.tasks:
        raise DataUnavailable(plan.unavailable[0][1])
    return [task for task in plan.tasks if task.method == plan.tasks[0].method]


def _sample(tasks: list[Task], photos: int, seed: int) -> list[Example]:
    """Up to three rows for each photo, each with at most two false captions."""
    rows: dict[str, list[Example]] = {}
    for row in (row for task in tasks for row in task.subset.examples):
        rows.setdefault(row.images[0].name, []).append(row)
    names = sorted(rows, key=lambda name: digest_of([seed, name]))
    width = len(tasks[0].subset.examples[0].images)
    return [
        replace(row, captions=row.captions[: row.true_captions + width + 1])
        for name in names[: -(-photos // width)]
        for row in rows[name][:3]
    ]
