"""Registering the parts that this process needs, once a model has been given."""

from pathlib import Path

import pytest

from pytest_vlmcomp.models.devices import check_capacity, divide_cores, gpu_count
from pytest_vlmcomp.plugin.collection import Collection
from pytest_vlmcomp.plugin.console import Console, as_usage_error, quieten
from pytest_vlmcomp.plugin.exchange import Exchange
from pytest_vlmcomp.plugin.invocation import read_invocation, read_specs
from pytest_vlmcomp.plugin.options import option_or_ini
from pytest_vlmcomp.plugin.vlm import VLM_KEY, Vlm


def activate(config: pytest.Config) -> None:
    # It lets --lf skip whole files, whose metrics would then look left out instead of partial.
    _unregister(config, "lfplugin-collwrapper")
    quieten(config)
    with as_usage_error():
        if hasattr(config, "workerinput"):
            _activate_worker(config, config.workerinput)
        else:
            _activate_controller(config)


def auto_workers(config: pytest.Config) -> int:
    """One worker per GPU. On a CPU, one worker already uses every core."""
    if option_or_ini(config, "device") not in (None, "auto", "cuda") or gpu_count() < 2:
        return 1
    with as_usage_error():
        specs = read_specs(config)
    if not all(spec.takes_one_gpu for spec in specs):
        return 1
    return gpu_count()


def _activate_worker(config: pytest.Config, workerinput: dict[str, str]) -> None:
    divide_cores(int(workerinput["workercount"]))
    exchange = Exchange(Path(workerinput["vlmcomp_exchange"]))
    # The controller resolved the models, so that every worker gets the same.
    _register_scoring(config, Collection(exchange.read("invocation"), exchange), exchange)


def _activate_controller(config: pytest.Config) -> None:
    from pytest_vlmcomp.plugin.controller import Controller

    invocation = read_invocation(config)
    console = Console()
    controller = Controller(config, invocation, console)
    config.pluginmanager.register(console, "vlmcomp-console")
    config.pluginmanager.register(controller, "vlmcomp-controller")
    if not config.getoption("newfirst", False):
        # Its list of every test id ever seen would slow all of the project's later runs.
        _unregister(config, "nfplugin")
    workers = config.getoption("tx", None) or ()
    if config.getoption("dist", "no") == "no" or not workers or config.option.collectonly:
        collection = Collection(invocation, None, controller.begin)
        _register_scoring(config, collection, None)
        return

    from pytest_vlmcomp.plugin.distribution import Distribution

    if config.getoption("dist") != "load" or not all("popen" in spec for spec in workers):
        raise pytest.UsageError(
            "Evals are spread with plain -n, not with --dist or remote workers. "
            "For several machines, use --vlm-shard."
        )
    settings = invocation.settings
    for spec in invocation.specs:
        check_capacity(spec, settings.device, settings.dtype, len(workers))
    config.pluginmanager.register(Distribution(config, invocation, controller), "vlmcomp-xdist")


def _register_scoring(
    config: pytest.Config, collection: Collection, exchange: Exchange | None
) -> None:
    config.stash[VLM_KEY] = Vlm(config, collection, exchange)
    config.pluginmanager.register(collection, "vlmcomp-collection")
    config.pluginmanager.register(config.stash[VLM_KEY], "vlmcomp-scoring")


def _unregister(config: pytest.Config, name: str) -> None:
    if config.pluginmanager.has_plugin(name):
        config.pluginmanager.unregister(name=name)
