"""Registering the plugins that this process needs, once a model has been given."""

import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_vlmcomp.files.storage import cache_home
from pytest_vlmcomp.models.devices import divide_cores, gpu_count
from pytest_vlmcomp.plugin.collection import Collection
from pytest_vlmcomp.plugin.console import as_usage_error, quieten
from pytest_vlmcomp.plugin.exchange import Exchange, Selection
from pytest_vlmcomp.plugin.invocation import model_lookup, read_request
from pytest_vlmcomp.plugin.options import option
from pytest_vlmcomp.plugin.vlm import Vlm
from pytest_vlmcomp.runs.request import Request
from pytest_vlmcomp.runs.signals import handling_sigterm


@as_usage_error()
def activate(config: pytest.Config) -> None:
    # This plugin lets --lf skip whole files, whose metrics would look left out and not partial.
    config.pluginmanager.set_blocked("lfplugin-collwrapper")
    quieten(config)
    if hasattr(config, "workerinput"):
        _activate_worker(config, config.workerinput)
    else:
        _activate_controller(config)


@as_usage_error()
def auto_workers(config: pytest.Config) -> int:
    """One worker per GPU. On a CPU, one worker already uses every core."""
    if option(config, "device") not in (None, "auto", "cuda") or gpu_count() < 2:
        return 1
    specs = model_lookup(config).specs(*option(config, "model"))
    return gpu_count() if all(spec.takes_one_gpu for spec in specs) else 1


def _activate_worker(config: pytest.Config, given: dict[str, Any]) -> None:
    divide_cores(given["vlmcomp_workers_here"])
    exchange = Exchange(Path(given["vlmcomp_exchange"]))
    # The controller made the request, so that every worker scores the same models.
    request: Request = exchange.read("request")
    if given["vlmcomp_is_remote"] and request.settings.cache_dir:
        # SQLite's locks are not reliable between machines, so each gets a folder of its own.
        base = request.settings.cache_dir if option(config, "cache") else cache_home() / "scores"
        settings = replace(request.settings, cache_dir=base / socket.gethostname())
        request = replace(request, settings=settings)
    _register_scoring(config, request, exchange, lambda s: exchange.once("selection", lambda: s))


def _activate_controller(config: pytest.Config) -> None:
    from pytest_vlmcomp.plugin.controller import Controller

    cleanup = ExitStack()
    cleanup.enter_context(handling_sigterm())
    config.add_cleanup(cleanup.close)
    request = read_request(config)
    controller = Controller(config, request)
    config.pluginmanager.register(controller)
    if not config.getoption("newfirst", False):
        # This plugin stores every test id, which would slow all of the project's later runs.
        config.pluginmanager.set_blocked("nfplugin")
    has_workers = config.getoption("dist", "no") != "no" and config.getoption("tx", None)
    if has_workers and not config.option.collectonly:
        from pytest_vlmcomp.plugin.distribution import Distribution

        config.pluginmanager.register(Distribution(config, request, controller))
    else:
        _register_scoring(config, request, None, controller.begin)


def _register_scoring(
    config: pytest.Config,
    request: Request,
    exchange: Exchange | None,
    announce: Callable[[Selection], object],
) -> None:
    collection = Collection(config, request, exchange, announce)
    config.pluginmanager.register(collection)
    vlm = Vlm(config, request.settings, exchange, collection.selection)
    config.pluginmanager.register(vlm, "vlmcomp-vlm")
