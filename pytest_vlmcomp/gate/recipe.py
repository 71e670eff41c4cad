"""The record is the recipe: what the user does not give defaults to how the record was made."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from pytest_vlmcomp.gate.baseline import names_in
from pytest_vlmcomp.gate.folder import RECORD, BaselineFiles, folder_of, load_files, modes_in
from pytest_vlmcomp.gate.record import RecordedSubset, accuracies_in
from pytest_vlmcomp.results.run import Gating
from pytest_vlmcomp.runs.request import Request
from pytest_vlmcomp.runs.settings import Recipe


def recorded_shots(baseline_name: str, gating: Gating) -> tuple[int, ...]:
    """The numbers of shots that are recorded, or only 0 if that has a baseline."""
    folder = folder_of(baseline_name, gating)
    shots = {_shots(mode) for mode in modes_in(folder) if (folder / f"{mode}{RECORD}").exists()}
    return (0,) if not shots or "0-shot" in modes_in(folder) else tuple(sorted(shots))


def with_recipes(request: Request, gating: Gating, given: Collection[str]) -> Request:
    """`given` has the names of the settings that the user gave.

    A model without a record is run like the first that has one, so that they can be compared.
    """
    recipes, dtypes, gated = {}, {}, set()
    for model, baseline_name in request.baseline_names.items():
        modes = dict(_files(baseline_name, request.settings.shots, gating))
        if model == gating.against:
            continue
        for files in modes.values():
            gated |= {name.partition("/")[0] for _, name in names_in(files.baseline)}
            gated |= files.record.keys()
        subsets = [s for f in modes.values() for b in f.record.values() for s in b.subsets.values()]
        if subsets:
            recipes[model] = _recipes(modes, given)
            if "dtype" not in given and (dtype := subsets[0].model_facts.get("dtype")):
                dtypes[model] = dtype
    if recipes:
        first = next(iter(recipes))
        recipes = {model: recipes.get(model, recipes[first]) for model in request.baseline_names}
        if gating.against and first in dtypes:
            dtypes[gating.against] = dtypes[first]
    settings = replace(request.settings, recorded_dtypes=dtypes)
    return replace(request, settings=settings, recipes=recipes, gated=frozenset(gated))


def _files(
    name: str, shots: Collection[int], gating: Gating
) -> Iterator[tuple[str, BaselineFiles]]:
    for mode in modes_in(folder_of(name, gating)):
        if _shots(mode) in shots:
            yield mode, load_files(name, mode, gating)


def _recipes(modes: dict[str, BaselineFiles], given: Collection[str]) -> dict[str, Recipe]:
    recorded: dict[str, dict[tuple[int, str], RecordedSubset]] = {}
    references, whole = {}, set()
    for mode, files in modes.items():
        for name, benchmark in files.record.items():
            references[name] = benchmark.reference
            for subset, each in benchmark.subsets.items():
                recorded.setdefault(name, {}).setdefault((_shots(mode), subset), each)
            if set(benchmark.subset_names) <= benchmark.subsets.keys():
                whole.add(name)  # So that a subset that was added since is noticed.
        # A threshold may be on a subset that the record lacks.
        known = {*accuracies_in(files.record), *files.record}
        whole |= {n.partition("/")[0] for n in files.baseline.named_metrics if n not in known}
    recipes = {name: Recipe() for name in whole}
    for name, parts in recorded.items():
        first = next(iter(parts.values()))
        recipes[name] = Recipe(
            references[name],
            () if name in whole else tuple(dict.fromkeys(subset for _, subset in parts)),
            limits={} if "limit" in given else {key: each.limit for key, each in parts.items()},
            scorers={key: each.method.scorer for key, each in parts.items()},
            seed=None if "seed" in given else first.seed,
            protocol=None if "protocol" in given else first.method.protocol,
        )
    return recipes


def _shots(mode: str) -> int:
    return int(mode.partition("-")[0])
