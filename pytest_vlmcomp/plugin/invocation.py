"""Reading what the user asked for out of pytest's options, ini file and environment."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest

from pytest_vlmcomp.benchmarks.catalogue import benchmark_name, names_table
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.storage import cache_home
from pytest_vlmcomp.models.presets import resolve_specs
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.plugin.options import SHORT_NAMES, SINGLE_VALUED, key_of, option_or_ini
from pytest_vlmcomp.prompting.demonstration_sets import BUILT_IN_SETS
from pytest_vlmcomp.runs.settings import (
    DEFAULT_BATCH_SIZE,
    Settings,
    check_modes,
    selector_of,
    told_apart,
)
from pytest_vlmcomp.scoring.cache import DEFAULT_MEGABYTES
from pytest_vlmcomp.tables.reference import TableRef


@dataclass(frozen=True)
class Invocation:
    settings: Settings
    specs: tuple[ModelSpec, ...]
    baseline_names: dict[str, str]
    notes: tuple[str, ...]
    show: str | None
    tables: dict[str, TableRef]
    """Those that `--vlm-benchmark` names, by its text."""


def read_invocation(config: pytest.Config) -> Invocation:
    _refuse_repeats(config)
    origin = _origin(config, "benchmark")
    texts = option_or_ini(config, "benchmark") or ()
    tables = {text: TableRef.of(text, folder=origin) for text in texts if names_table(text, origin)}
    settings = _settings(config, [benchmark_name(tables.get(t, t)).strip("/") for t in texts])
    specs, baseline_names = told_apart(read_specs(config))
    notes = (*check_modes(specs, settings), *_spaced_paths(config))
    return Invocation(settings, specs, baseline_names, notes, config.getoption("vlm_show"), tables)


def read_specs(config: pytest.Config, *texts: str) -> tuple[ModelSpec, ...]:
    named = path_option(config, "presets")
    folders = [project_folder(config) / "evals"]
    folders += [path if path.is_dir() else path.parent for path in given_paths(config)]
    found = [folder / "models.yaml" for folder in dict.fromkeys(folders) if folder.name == "evals"]
    return resolve_specs(
        texts or config.getoption("vlm_model"),
        [named] if named else [path for path in found if path.is_file()],
        base_url=option_or_ini(config, "base-url"),
        trust_remote_code=bool(option_or_ini(config, "trust-remote-code")),
    )


def project_folder(config: pytest.Config) -> Path:
    """Not simply rootdir, which pytest moves when an option's value is an existing path."""
    here = config.invocation_params.dir
    if config.inipath is None or (here / "evals").is_dir() or (here / "baselines").is_dir():
        return here
    return config.inipath.parent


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


def _settings(config: pytest.Config, selection: Sequence[str]) -> Settings:
    data_dir = path_option(config, "data")
    if config.getoption("vlm_data") is None and os.environ.get("VLMCOMP_DATA"):
        data_dir = config.invocation_params.dir / Path(os.environ["VLMCOMP_DATA"]).expanduser()
    cache_dir = path_option(config, "cache") or cache_home() / "scores"
    shots = str(option_or_ini(config, "shots") or "0").split(",")
    return Settings(
        shots=tuple(sorted({_whole_number("--shots", count) for count in shots})),
        demos=tuple(dict.fromkeys(_demos(config, r) for r in option_or_ini(config, "demos") or ())),
        selection=tuple(selection),
        data_dir=data_dir and data_dir.resolve(),
        limit=_number(config, "limit"),
        scorers=tuple(_alternatives(config, "scorer")),
        prompts=tuple(
            None if text == "default" else _origin(config, "prompt") / Path(text).expanduser()
            for text in _alternatives(config, "prompt") or ["default"]
        ),
        selectors=tuple(
            selector_of(text, partial(read_specs, config))
            for text in _alternatives(config, "select") or ["random"]
        ),
        ablations=tuple(
            None if text == "none" else text for text in _alternatives(config, "ablate") or ["none"]
        ),
        draws=_number_or(config, "draws", 1),
        protocol=option_or_ini(config, "protocol") or "standard",
        device=option_or_ini(config, "device"),
        dtype=option_or_ini(config, "dtype"),
        batch_size=_number_or(config, "batch-size", DEFAULT_BATCH_SIZE),
        seed=_number_or(config, "seed", 0),
        cache_dir=None if config.getoption("vlm_no_cache") else cache_dir,
        cache_megabytes=_number_or(config, "cache-size", DEFAULT_MEGABYTES),
        blind=bool(config.getoption("vlm_blind")),
        shard=_shard(config.getoption("vlm_shard")),
    )


def _alternatives(config: pytest.Config, name: str) -> list[str]:
    """Those of the command line replace those of `addopts`, and do not add to them."""
    given = option_or_ini(config, name) or []
    values = shlex.split(given) if isinstance(given, str) else given
    args = config.invocation_params.args
    typed = sum(str(arg).partition("=")[0] == f"--vlm-{name}" for arg in args)
    return list(dict.fromkeys(values[-typed:]))


def _refuse_repeats(config: pytest.Config) -> None:
    """The command line overrides `addopts` and the ini file, but not itself."""
    seen: dict[str, str] = {}
    for arg, following in pairwise([*map(str, config.invocation_params.args), ""]):
        flag, equals, value = arg.partition("=")
        option, value = SHORT_NAMES.get(flag, flag), value if equals else following
        is_ours = option in SINGLE_VALUED and config.getoption(option) is not None
        if is_ours and seen.setdefault(option, value) != value:
            both = f" For both, write {flag} {seen[option]},{value}." * (option == "--vlm-shots")
            raise UsageError(
                f"{flag} is given twice, as {seen[option]} and as {value}, and takes one value."
                + both
            )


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


def _number_or(config: pytest.Config, name: str, default: int) -> int:
    number = _number(config, name)
    return default if number is None else number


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
