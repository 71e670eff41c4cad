"""xdist's `--tx ssh=` and `--tx socket=` workers, which see the project at the same path."""

import os
from collections.abc import Generator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import execnet
import pytest

_UNREACHABLE = (OSError, EOFError, execnet.HostNotFound, execnet.RemoteError)
# A worker's environment is its own machine's. These decide what it collects, so they are sent.
_SENT_VARIABLES = ("PYTEST_ADDOPTS", "VLMCOMP_OFFLINE", "VLMCOMP_MIRROR", "HF_HUB_OFFLINE")
_CHECK = """
import importlib.util, os
is_installed = importlib.util.find_spec("pytest_vlmcomp") is not None
channel.send((os.path.isdir(channel.receive()), is_installed))
"""


def machine_of(spec: execnet.XSpec) -> str:
    """The host that a worker runs on, or "" for this one."""
    if spec.ssh:
        return spec.ssh.split()[-1].rpartition("@")[2]
    if spec.socket:
        return spec.installvia or spec.socket.rpartition(":")[0]
    return spec.via or ""


class RemoteWorkers:
    """xdist would copy files to each worker, and end the run if one cannot be restarted.

    It has no hooks for either, so this replaces three of its internals for the run.
    """

    def __init__(self, config: pytest.Config, shared_folder: Path) -> None:
        self._config = config
        self._shared_folder = shared_folder
        self._patch = pytest.MonkeyPatch()
        config.add_cleanup(self._patch.undo)

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None]:
        try:
            return (yield)
        except _UNREACHABLE as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise pytest.UsageError(
                f"A worker of --tx could not be started: {type(error).__name__}: {cause}. Each "
                f"must be reachable, and see this project at {self._config.invocation_params.dir}."
            ) from None

    def pytest_xdist_setupnodes(self, specs: Sequence[execnet.XSpec]) -> None:
        session: Any = self._config.pluginmanager.get_plugin("dsession")
        self._patch.setattr(session.nodemanager, "roots", [])
        self._patch.setattr("xdist.workermanage.make_reltoroot", lambda roots, args: args)
        self._patch.setattr(session, "_clone_node", partial(_restart, session, session._clone_node))
        sent = {name: os.environ[name] for name in _SENT_VARIABLES if name in os.environ}
        for spec in specs:
            spec.chdir = str(self._config.invocation_params.dir)
            spec.env = sent | spec.env

    def pytest_xdist_newgateway(self, gateway: execnet.Gateway) -> None:
        channel = gateway.remote_exec(_CHECK)
        channel.send(str(self._shared_folder))
        sees_project, is_installed = channel.receive()
        channel.waitclose()
        machine = machine_of(gateway.spec)
        if not sees_project:
            raise pytest.UsageError(
                f"{machine} does not see {self._shared_folder.parent}. Mount the project at the "
                "same path on every machine, or use --vlm-shard."
            )
        if not is_installed:
            raise pytest.UsageError(
                f"The Python on {machine} has no pytest-vlmcomp. Install it there, or name "
                "another, as in --tx ssh=HOST//python=/path/to/venv/bin/python."
            )


def _restart(session: Any, clone_node: Any, dead: Any) -> None:
    """If the dead worker's machine is gone too, the other workers take its rows."""
    try:
        clone_node(dead)
    except _UNREACHABLE:
        session.report_line(f"{machine_of(dead.gateway.spec)} does not answer: going on without it")
        scheduler = session.sched
        if dead not in scheduler.node2collection:  # The others would wait for it to collect.
            scheduler.numnodes -= 1
            if scheduler.node2collection and scheduler.collection_is_completed:
                scheduler.schedule()
        if all(node is dead or node.shutting_down for node in session._active_nodes):
            session.triggershutdown()
