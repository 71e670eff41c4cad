"""`vlmcomp list`: the benchmarks and the model presets, and which are on disk."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import constants

from pytest_vlmcomp.benchmarks.catalogue import OFFICIAL_ROWS, sources_on_disk
from pytest_vlmcomp.cli.download import add_data_option
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.presets import read_presets
from pytest_vlmcomp.models.spec import ModelSpec, backend_of
from pytest_vlmcomp.prompting.demonstration_sets import BUILT_IN_SETS, is_on_disk
from pytest_vlmcomp.reports.formats import to_text
from pytest_vlmcomp.reports.table import Table
from pytest_vlmcomp.runs.request import ModelLookup
from pytest_vlmcomp.sources.downloads import data_home

HELP = "show the benchmarks, demonstration sets and model presets, and which are on disk"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_option(parser)


def run(args: argparse.Namespace) -> int:
    subsets = []
    for name, sizes in OFFICIAL_ROWS.items():
        for subset, label in sources_on_disk(name, args.data).items():
            state = f"yes: {label}" if label else "no"
            subsets.append((f"{name}/{subset}", f"{sizes[subset]:,}", state))
    sets = [(name, "yes" if is_on_disk(name, args.data) else "no") for name in BUILT_IN_SETS]
    built_in = {spec.source for spec in read_presets([]).values()}
    models = [
        (name, _weights_state(spec, spec.source in built_in), f"{spec.backend}:{spec.source}")
        for name, spec in ModelLookup().presets().items()
    ]

    print(_table(("Benchmark", "Official rows", "On disk"), subsets))
    print(f"\n{_table(('Demonstrations', 'On disk'), sets)}")
    print(f"\n`vlmcomp download NAME` fetches either kind into {data_home()}\n")
    print(_table(("Preset", "On disk", "Model"), models))
    return 0


def _weights_state(spec: ModelSpec, is_built_in: bool) -> str:
    backend = backend_of(spec)
    if backend.weights is None:
        return "-"
    cached = Path(constants.HF_HUB_CACHE).glob(f"models--*/snapshots/*/{backend.hub_files}")
    # Looking up an OpenCLIP preset imports torch, so it is skipped if no such file is cached.
    if is_built_in and not any(cached):
        return "no"
    try:
        return "yes" if all(part.is_on_disk() for part in backend.weights(spec)) else "no"
    except UsageError:  # A tag or a file that does not exist.
        return "no"


def _table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    return to_text(Table(header, rows, word_columns=("On disk", "Model")))
