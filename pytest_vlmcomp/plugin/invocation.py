"""Reading what the user asked for out of pytest's options, ini file and environment."""

import os
import shlex
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.redaction import redact
from pytest_vlmcomp.files.storage import cache_home
from pytest_vlmcomp.gate.baseline import points_of
from pytest_vlmcomp.gate.recipe import recorded_modes, with_recipes
from pytest_vlmcomp.plugin.options import SHORT_NAMES, SINGLE_VALUED, option
from pytest_vlmcomp.prompting.demonstration_sets import BUILT_IN_SETS
from pytest_vlmcomp.results.run import Gating
from pytest_vlmcomp.runs.request import ModelLookup, Request, build_request, build_settings
from pytest_vlmcomp.wording import seen_from


def read_request(config: pytest.Config) -> Request:
    _refuse_repeats(config)
    lookup, given, gating = model_lookup(config), _given_settings(config), _gating(config)
    if gating.update and "shard" in given:
        raise UsageError("A shard cannot be recorded. Use `vlmcomp merge --vlm-update-baseline`.")
    specs = lookup.specs(*option(config, "model"))
    recorded = recorded_modes((spec.name for spec in specs), gating)
    if given.get("shots") == (0,):
        recorded.pop("demos", None)
    base = lookup.spec(gating.against) if gating.against else None
    request = build_request(specs, build_settings(lookup, **recorded | given), gating, base)
    notes = [
        f"Write {flag}={value}: after a space, pytest also takes that folder for a test path."
        for flag, value in pairwise(config.invocation_params.args)
        if flag == "--model" and Path(value).is_dir()
    ]
    return with_recipes(replace(request, notes=(*request.notes, *notes)), given)


def model_lookup(config: pytest.Config) -> ModelLookup:
    folders = [project_folder(config) / "evals"]
    folders += [path if path.is_dir() else path.parent for path in given_paths(config)]
    return ModelLookup(
        _path(config, "presets"),
        option(config, "base-url"),
        bool(option(config, "trust-remote-code")),
        tuple(folder for folder in dict.fromkeys(folders) if folder.name == "evals"),
    )


def shared_options(config: pytest.Config) -> tuple[str, ...]:
    """The options that `vlmcomp explain` needs to find this run's models and data."""
    words = []
    for name in ("data", "presets"):
        if path := _path(config, name):
            words.append(f"--vlm-{name}={seen_from(config.invocation_params.dir, path)}")
    if url := option(config, "base-url"):
        words.append(f"--vlm-base-url={redact(url)}")
    if option(config, "trust-remote-code"):
        words.append("--vlm-trust-remote-code")
    return tuple(words)


def project_folder(config: pytest.Config) -> Path:
    """Not rootdir, which pytest moves when an option's value is an existing path."""
    here = config.invocation_params.dir
    is_here = (here / "evals").is_dir() or (here / "baselines").is_dir()
    usual = here if is_here or config.inipath is None else config.inipath.parent
    # Run from inside evals/ or from far away, the gate must still find the baselines beside it.
    evals = (p for path in given_paths(config) for p in (path, *path.parents) if p.name == "evals")
    candidates = (usual, *(folder.parent for folder in evals))
    return next((folder for folder in candidates if (folder / "baselines").is_dir()), usual)


def given_paths(config: pytest.Config) -> list[Path]:
    here = config.invocation_params.dir
    return [(here / arg.partition("::")[0]).resolve() for arg in config.args]


def _gating(config: pytest.Config) -> Gating:
    return Gating(
        str(_path(config, "baseline-dir") or project_folder(config) / "baselines"),
        option(config, "baseline"),
        strict=bool(option(config, "strict")),
        no_worse_than=points_of("--vlm-no-worse-than", option(config, "no-worse-than")),
        against=option(config, "against"),
        # Looking at one example is not a run to judge.
        is_off=bool(option(config, "no-gate") or option(config, "show")),
        update=bool(option(config, "update-baseline")),
        accept=bool(option(config, "accept")),
    )


def _given_settings(config: pytest.Config) -> dict[str, Any]:
    """The keywords for `build_settings`. An option that the user did not give is absent."""

    def demos(text: str) -> str:
        path = _origin(config, "demos") / Path(text).expanduser()
        return str(path) if text not in BUILT_IN_SETS and path.exists() else text

    def prompt(text: str) -> Path | None:
        return None if text == "default" else _origin(config, "prompt") / Path(text).expanduser()

    given = {
        "benchmarks": option(config, "benchmark"),
        "folder": _origin(config, "benchmark"),
        "shots": _parsed(config, "shots", _shots, "a whole number, or several as in 0,1,5"),
        "demos": tuple(dict.fromkeys(map(demos, option(config, "demos") or ()))),
        "scorers": _alternatives(config, "scorer"),
        "prompts": tuple(map(prompt, _alternatives(config, "prompt"))),
        "selectors": _alternatives(config, "select"),
        "ablations": _alternatives(config, "ablate"),
        "cache_megabytes": _parsed(config, "cache-size"),
        "shard": _parsed(config, "shard", _shard, "I/N, such as 2/4"),
    }
    for name in ("draws", "batch-size", "seed"):
        given[name.replace("-", "_")] = _parsed(config, name)
    for name in ("protocol", "device", "dtype", "blind", "show", "stop-early"):
        given[name.replace("-", "_")] = option(config, name)
    # The variable wins over the ini key, and `build_settings` reads it.
    if config.getoption("vlm_data") is not None or not os.environ.get("VLMCOMP_DATA"):
        given["data_dir"] = _path(config, "data")
    if not option(config, "no-cache"):
        given["cache_dir"] = _path(config, "cache") or cache_home() / "scores"
    given = {name: value for name, value in given.items() if value not in (None, (), "")}
    if (limit := option(config, "limit")) is not None:
        given["limit"] = None if limit == "all" else _parsed(config, "limit")
    return given


def _path(config: pytest.Config, name: str) -> Path | None:
    value = option(config, name)
    return None if value is None else _origin(config, name) / Path(value).expanduser()


def _origin(config: pytest.Config, name: str) -> Path:
    """A path is relative to where it was written."""
    if config.getoption(f"--vlm-{name}") is None and config.inipath is not None:
        return config.inipath.parent
    return config.invocation_params.dir


def _parsed(
    config: pytest.Config,
    name: str,
    parse: Callable[[str], Any] = int,
    form: str = "a whole number",
) -> Any:
    text = option(config, name)
    try:
        return None if text is None else parse(text)
    except ValueError:
        raise UsageError(f"--vlm-{name} takes {form}, not {text!r}.") from None


def _shots(text: str) -> tuple[int, ...]:
    return tuple(sorted(set(map(int, text.split(","))))) if text else ()


def _shard(text: str) -> tuple[int, int]:
    part, parts = map(int, text.split("/"))
    return part, parts


def _typed(config: pytest.Config, name: str) -> list[str]:
    """The option's values on the command line itself, without those of `addopts`."""
    values = []
    for arg, following in pairwise([*map(str, config.invocation_params.args), ""]):
        flag, equals, value = arg.partition("=")
        if SHORT_NAMES.get(flag, flag) == f"--vlm-{name}":
            values.append(value if equals else following)
    return values


def _alternatives(config: pytest.Config, name: str) -> tuple[str, ...]:
    """Values on the command line replace those of `addopts`, and do not add to them."""
    given = _typed(config, name) or option(config, name) or []
    return tuple(dict.fromkeys(shlex.split(given) if isinstance(given, str) else given))


def _refuse_repeats(config: pytest.Config) -> None:
    """The command line overrides `addopts` and the ini file, but not itself."""
    for name in sorted(SINGLE_VALUED):
        values, flag = list(dict.fromkeys(_typed(config, name))), f"--vlm-{name}"
        if len(values) > 1 and config.getoption(flag) is not None:
            message = f"{flag} is given twice, as {values[0]} and as {values[1]}. Give one."
            if name == "shots":
                message += f" For both, write {flag} {','.join(values)}."
            raise UsageError(message)
