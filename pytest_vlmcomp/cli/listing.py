"""`vlmcomp list`: the benchmarks, what is on disk, and the model presets."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from pytest_vlmcomp.cli.download import add_data_option

HELP = "Show the benchmarks and demonstration sets, which are on disk, and the model presets."

_PROJECT_PRESETS = Path("evals/models.yaml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_option(parser)


def run(args: argparse.Namespace) -> int:
    from pytest_vlmcomp.benchmarks.catalogue import OFFICIAL_ROWS, routes_of
    from pytest_vlmcomp.benchmarks.downloads import data_home
    from pytest_vlmcomp.benchmarks.example import DataRequest
    from pytest_vlmcomp.models.presets import read_presets
    from pytest_vlmcomp.prompting.demonstration_sets import BUILT_IN_SETS, is_on_disk

    subsets = [("Benchmark", "Official rows", "On disk")]
    for name, sizes in OFFICIAL_ROWS.items():
        for subset, route in routes_of(name, DataRequest(args.data)).items():
            source = route.on_disk()
            state = f"yes: {source.label}" if source else "no"
            subsets.append((f"{name}/{subset}", f"{sizes[subset]:13,}", state))
    sets = [(name, "yes" if is_on_disk(name, args.data) else "no") for name in BUILT_IN_SETS]
    presets = read_presets([_PROJECT_PRESETS] if _PROJECT_PRESETS.is_file() else [])
    models = [(name, f"{spec.backend}:{spec.source}") for name, spec in presets.items()]

    print(_aligned(subsets))
    print(f"\n{_aligned([('Demonstrations', 'On disk'), *sets])}")
    print(f"\n`vlmcomp download NAME` fetches either kind into {data_home()}\n")
    print(_aligned([("Preset", "Model"), *models]))
    return 0


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
