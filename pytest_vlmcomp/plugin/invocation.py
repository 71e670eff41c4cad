"""Reading what the user asked for out of pytest's options, ini file and environment."""

import os
import re
import shlex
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
from pytest_vlmcomp.plugin.options import SHORT_NAMES, SINGLE_VALUED, key_of, option_or_ini
from pytest_vlmcomp.prompting.demonstration_sets import BUILT_IN_SETS
from pytest_vlmcomp.results.run import Gating
from pytest_vlmcomp.runs.request import (
    ModelLookup,
    Request,
    build_request,
    build_settings,
    with_base,
)
from pytest_vlmcomp.wording import seen_from


def read_request(config: pytest.Config) -> Request:
    lookup, given, gating = model_lookup(config), given_options(config), _gating(config)
    specs = lookup.specs(*config.getoption("vlm_model"))
    recorded = recorded_modes((spec.name for spec in specs), gating)
    if "shots" in given and not any(given["shots"]):
        recorded.pop("demos", None)
    request = replace(
        build_request(specs, build_settings(lookup, **recorded | given)), gating=gating
    )
    if gating.update and request.settings.shard:
        raise UsageError("A shard cannot be recorded. Use `vlmcomp merge --vlm-update-baseline`.")
    if gating.against:
        request = with_base(request, lookup.spec(gating.against))
    has_limit = ["limit"] if option_or_ini(config, "limit") else []
    request = with_recipes(request, [*given, *has_limit])
    return replace(request, notes=(*request.notes, *_spaced_paths(config)))


def _gating(config: pytest.Config) -> Gating:
    limit = option_or_ini(config, "no-worse-than")
    return Gating(
        str(path_option(config, "baseline-dir") or project_folder(config) / "baselines"),
        option_or_ini(config, "baseline"),
        strict=bool(option_or_ini(config, "strict")),
        no_worse_than=None if limit is None else points_of("--vlm-no-worse-than", limit),
        against=config.getoption("vlm_against"),
        # Looking at one example is not a run to judge.
        is_off=bool(config.getoption("vlm_no_gate") or config.getoption("vlm_show")),
        update=bool(config.getoption("vlm_update_baseline")),
        accept=bool(config.getoption("vlm_accept")),
    )


def shared_options(config: pytest.Config) -> tuple[str, ...]:
    """The options that `vlmcomp explain` needs to find this run's models and data."""
    here, words = config.invocation_params.dir, []
    for name in ("data", "presets"):
        if path := path_option(config, name):
            words.append(f"--vlm-{name}={seen_from(here, path)}")
    if url := option_or_ini(config, "base-url"):
        words.append(f"--vlm-base-url={redact(url)}")
    if option_or_ini(config, "trust-remote-code"):
        words.append("--vlm-trust-remote-code")
    return tuple(words)


def model_lookup(config: pytest.Config) -> ModelLookup:
    folders = [project_folder(config) / "evals"]
    folders += [path if path.is_dir() else path.parent for path in given_paths(config)]
    return ModelLookup(
        path_option(config, "presets"),
        option_or_ini(config, "base-url"),
        bool(option_or_ini(config, "trust-remote-code")),
        tuple(folder for folder in dict.fromkeys(folders) if folder.name == "evals"),
    )


def given_options(config: pytest.Config) -> dict[str, Any]:
    """The keywords for `build_settings`. An option that the user did not give is absent."""
    _refuse_repeats(config)
    counts = option_or_ini(config, "shots")
    shots = {_whole_number("--shots", count) for count in counts.split(",")} if counts else set()
    cache_dir = path_option(config, "cache") or cache_home() / "scores"
    # The variable wins over the ini key, and `build_settings` reads it.
    uses_variable = config.getoption("vlm_data") is None and os.environ.get("VLMCOMP_DATA")
    options = {
        "benchmarks": tuple(option_or_ini(config, "benchmark") or ()),
        "folder": _origin(config, "benchmark"),
        "shots": tuple(sorted(shots)),
        "demos": tuple(
            dict.fromkeys(_demos(config, ref) for ref in option_or_ini(config, "demos") or ())
        ),
        "data_dir": None if uses_variable else path_option(config, "data"),
        "limit": None if option_or_ini(config, "limit") == "all" else _number(config, "limit"),
        "scorers": _alternatives(config, "scorer"),
        "prompts": tuple(
            None if text == "default" else _origin(config, "prompt") / Path(text).expanduser()
            for text in _alternatives(config, "prompt")
        ),
        "selectors": _alternatives(config, "select"),
        "ablations": tuple(
            None if text == "none" else text for text in _alternatives(config, "ablate")
        ),
        "draws": _number(config, "draws"),
        "protocol": option_or_ini(config, "protocol"),
        "device": option_or_ini(config, "device"),
        "dtype": option_or_ini(config, "dtype"),
        "batch_size": _number(config, "batch-size"),
        "seed": _number(config, "seed"),
        "cache_dir": None if config.getoption("vlm_no_cache") else cache_dir,
        "cache_megabytes": _number(config, "cache-size"),
        "blind": config.getoption("vlm_blind"),
        "shard": _shard(config.getoption("vlm_shard")),
        "show": config.getoption("vlm_show"),
        "stop_early": option_or_ini(config, "stop-early"),
    }
    return {name: value for name, value in options.items() if value not in (None, (), "")}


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


def path_option(config: pytest.Config, name: str) -> Path | None:
    value = option_or_ini(config, name)
    return None if value is None else _origin(config, name) / Path(value).expanduser()


def _origin(config: pytest.Config, name: str) -> Path:
    """A path is relative to where it was written."""
    if config.getoption(key_of(name)) is None and config.inipath is not None:
        return config.inipath.parent
    return config.invocation_params.dir


def _alternatives(config: pytest.Config, name: str) -> tuple[str, ...]:
    """Those of the command line replace those of `addopts`, and do not add to them."""
    given = option_or_ini(config, name) or []
    values = shlex.split(given) if isinstance(given, str) else given
    args = config.invocation_params.args
    typed = sum(str(arg).partition("=")[0] == f"--vlm-{name}" for arg in args)
    return tuple(dict.fromkeys(values[-typed:]))


def _refuse_repeats(config: pytest.Config) -> None:
    """The command line overrides `addopts` and the ini file, but not itself."""
    seen: dict[str, str] = {}
    for arg, following in pairwise([*map(str, config.invocation_params.args), ""]):
        flag, equals, value = arg.partition("=")
        option, value = SHORT_NAMES.get(flag, flag), value if equals else following
        is_ours = option in SINGLE_VALUED and config.getoption(option) is not None
        if is_ours and seen.setdefault(option, value) != value:
            first = seen[option]
            message = f"{flag} is given twice, as {first} and as {value}, and takes one value."
            if option == "--vlm-shots":
                message += f" For both, write {flag} {first},{value}."
            raise UsageError(message)


def _demos(config: pytest.Config, ref: str) -> str:
    path = _origin(config, "demos") / Path(ref).expanduser()
    return str(path) if ref not in BUILT_IN_SETS and path.exists() else ref


def _whole_number(option: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"{option} takes a whole number, not {text!r}.") from None


def _number(config: pytest.Config, name: str) -> int | None:
    text = option_or_ini(config, name)
    return None if text is None else _whole_number(f"--vlm-{name}", text)


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (parts := re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)):
        raise UsageError(f"--vlm-shard takes I/N, such as 2/4, not {text!r}.")
    return int(parts[1]), int(parts[2])


def _spaced_paths(config: pytest.Config) -> list[str]:
    args = config.invocation_params.args
    return [
        f"Write {flag}={value}: after a space, pytest also takes that folder for a test path."
        for flag, value in pairwise(args)
        if flag == "--model" and Path(value).is_dir()
    ]
