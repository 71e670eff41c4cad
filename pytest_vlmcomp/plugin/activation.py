"""Registering the parts that this process needs, once a model has been given."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise

import pytest

from pytest_vlmcomp.models.devices import gpu_count
from pytest_vlmcomp.plugin.collection import Collection
from pytest_vlmcomp.plugin.console import Console, as_usage_error, quieten
from pytest_vlmcomp.plugin.exchange import Exchange, RowKey
from pytest_vlmcomp.plugin.invocation import model_lookup, read_request
from pytest_vlmcomp.plugin.options import option_or_ini
from pytest_vlmcomp.plugin.vlm import VLM_KEY, Vlm
from pytest_vlmcomp.plugin.worker import join_run
from pytest_vlmcomp.runs.signals import sigterm_as_interrupt


def activate(config: pytest.Config) -> None:
    # This plugin lets --lf skip whole files, whose metrics would look left out and not partial.
    _unregister(config, "lfplugin-collwrapper")
    quieten(config)
    with as_usage_error():
        if hasattr(config, "workerinput"):
            _activate_worker(config)
        else:
            _activate_controller(config)


def auto_workers(config: pytest.Config) -> int:
    """One worker per GPU. On a CPU, one worker already uses every core."""
    if option_or_ini(config, "device") not in (None, "auto", "cuda") or gpu_count() < 2:
        return 1
    with as_usage_error():
        specs = model_lookup(config).specs(*config.getoption("vlm_model"))
    if not all(spec.takes_one_gpu for spec in specs):
        return 1
    return gpu_count()


def _activate_worker(config: pytest.Config) -> None:
    exchange, request = join_run(config)
    _register_scoring(config, Collection(request, exchange), exchange)


def _activate_controller(config: pytest.Config) -> None:
    from pytest_vlmcomp.plugin.controller import Controller

    cleanup = ExitStack()
    cleanup.enter_context(sigterm_as_interrupt())
    config.add_cleanup(cleanup.close)
    request = read_request(config)
    console = Console()
    controller = Controller(config, request, console)
    config.pluginmanager.register(console, "vlmcomp-console")
    config.pluginmanager.register(controller, "vlmcomp-controller")
    if not config.getoption("newfirst", False):
        # This plugin stores every test id, which would slow all of the project's later runs.
        _unregister(config, "nfplugin")
    workers = config.getoption("tx", None) or ()
    if config.getoption("dist", "no") == "no" or not workers or config.option.collectonly:
        collection = Collection(request, None, controller.begin)
        _register_scoring(config, collection, None)
        if request.settings.stop_early:
            config.pluginmanager.register(_Dropping(collection, controller.drops), "vlmcomp-early")
        return

    from pytest_vlmcomp.plugin.distribution import Distribution

    config.pluginmanager.register(Distribution(config, request, controller), "vlmcomp-xdist")


@dataclass(eq=False)
class _Dropping:
    """Without xdist, passes over the items of a benchmark that is decided."""

    collection: Collection
    drops: Callable[[RowKey | None], bool]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed or session.config.option.collectonly:
            return None
        for item, following in pairwise([*session.items, None]):
            assert item is not None
            row = self.collection.row_of(item)
            if row and self.drops((row.task.key, row.index)):
                # The last item that ran left its fixtures set up for this one.
                session._setupstate.teardown_exact(following)
            else:
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
            if session.shouldstop:
                raise session.Interrupted(session.shouldstop)
        return True


def _register_scoring(
    config: pytest.Config, collection: Collection, exchange: Exchange | None
) -> None:
    config.stash[VLM_KEY] = Vlm(config, collection, exchange)
    config.pluginmanager.register(collection, "vlmcomp-collection")
    config.pluginmanager.register(config.stash[VLM_KEY], "vlmcomp-scoring")


def _unregister(config: pytest.Config, name: str) -> None:
    if config.pluginmanager.has_plugin(name):
        config.pluginmanager.unregister(name=name)
