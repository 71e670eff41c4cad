"""Options that the user does not give default to those that the record was made with."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from pytest_vlmcomp.gate.folder import RECORD, BaselineFiles, folder_of, load_files, modes_in
from pytest_vlmcomp.gate.record import RecordedSubset, accuracies_in, subsets_in
from pytest_vlmcomp.prompting.demonstration_sets import BUILT_IN_SETS
from pytest_vlmcomp.results.run import Gating, parts_of_mode
from pytest_vlmcomp.runs.request import Request
from pytest_vlmcomp.runs.settings import Recipe

_CHOOSING = {
    "shots": {"shots"},
    "demos": {"demos"},
    "variant": {"scorers", "prompts", "selectors", "ablations", "draws"},
}
"""The settings that choose each part of a mode's name."""


def recorded_modes(baseline_names: Iterable[str], gating: Gating) -> dict[str, Any]:
    """The settings `shots` and `demos`, as far as the names of the baselines' files give them."""
    modes = []
    for folder in (folder_of(name, gating) for name in baseline_names):
        recorded = modes_in(folder, [RECORD])
        if not recorded or "0-shot" in modes_in(folder):
            modes.append("0-shot")
        modes += recorded
    settings: dict[str, Any] = {"shots": tuple(sorted(set(map(_shots, modes))))}
    demos = {parts_of_mode(mode)["demos"] for mode in modes} - {""}
    if len(demos) == 1 and demos <= set(BUILT_IN_SETS):
        settings["demos"] = tuple(demos)
    return settings


def with_recipes(request: Request, given: Collection[str]) -> Request:
    """`given` has the names of the settings that the user gave.

    A model without a record is run like the first that has one, so that they can be compared.
    """
    gating = request.gating
    own: dict[str, dict[str, Recipe]] = {}
    recorded, dtypes, gated = [], {}, set()
    for model, baseline_name in request.baseline_names.items():
        if model == gating.against:
            continue
        modes = {
            mode: load_files(baseline_name, mode, gating)
            for mode in modes_in(folder_of(baseline_name, gating))
            if _shots(mode) in request.settings.shots
        }
        own[model] = _recipes(modes, given)
        gated |= {name.partition("/")[0] for f in modes.values() for _, name in f.baseline.names}
        if subsets := [subset for files in modes.values() for subset in subsets_in(files.record)]:
            recorded.append(model)
            if "dtype" not in given and (dtype := subsets[0].model_facts.get("dtype")):
                dtypes[model] = dtype
    recipes = {
        model: own[model] if model in recorded else own.get(model, {}) | own[recorded[0]]
        for model in (request.baseline_names if recorded else ())
    }
    if gating.against and dtypes:
        dtypes[gating.against] = next(iter(dtypes.values()))
    gated = gated.union(*own.values())
    defaulted = tuple(part for part, names in _CHOOSING.items() if names.isdisjoint(given))
    return replace(
        request,
        settings=replace(request.settings, recorded_dtypes=dtypes),
        gating=replace(gating, defaulted=defaulted, found_baseline=bool(gated)),
        recipes=recipes,
        gated=frozenset(gated),
    )


def _recipes(modes: dict[str, BaselineFiles], given: Collection[str]) -> dict[str, Recipe]:
    """A recipe for each benchmark that one baseline gates, given its files by mode."""
    recorded: dict[str, dict[tuple[int, str], RecordedSubset]] = {}
    # `whole` has the benchmarks to run in full, and `named` the subsets that the YAML file adds.
    references, whole, named = {}, set(), set()
    for mode, files in modes.items():
        for name, benchmark in files.record.items():
            references[name] = benchmark.reference
            for subset, each in benchmark.subsets.items():
                recorded.setdefault(name, {}).setdefault((_shots(mode), subset), each)
            if set(benchmark.subset_names) <= benchmark.subsets.keys():
                whole.add(name)  # So that a subset that was added since is noticed.
        # A threshold may be on a subset that the record lacks.
        known = {*accuracies_in(files.record), *files.record}
        for metric in (metric for metric in files.baseline.named_metrics if metric not in known):
            name, _, subset = metric.partition("/")
            if name in files.record and subset in files.record[name].subset_names:
                named.add((name, subset))
            else:
                whole.add(name)
    recipes = {name: Recipe() for name in whole}
    for name, parts in recorded.items():
        first = next(iter(parts.values()))
        subsets = {subset for _, subset in parts} | {s for owner, s in named if owner == name}
        recipes[name] = Recipe(
            references[name],
            () if name in whole else tuple(sorted(subsets)),
            limits={} if "limit" in given else {key: each.limit for key, each in parts.items()},
            scorers={key: each.method.scorer for key, each in parts.items()},
            seed=None if "seed" in given else first.seed,
            protocol=None if "protocol" in given else first.method.protocol,
        )
    return recipes


def _shots(mode: str) -> int:
    return int(parts_of_mode(mode)["shots"])
