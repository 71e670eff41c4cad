"""An xdist worker's side of a run: its share of the machine, and its score cache."""

import socket
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_vlmcomp.files.storage import cache_home
from pytest_vlmcomp.models.devices import divide_cores
from pytest_vlmcomp.plugin.exchange import Exchange
from pytest_vlmcomp.plugin.options import option_or_ini
from pytest_vlmcomp.runs.request import Request


def join_run(config: pytest.Config) -> tuple[Exchange, Request]:
    """The controller made the request, so that every worker scores the same models."""
    given = config.workerinput  # type: ignore[attr-defined]
    divide_cores(given["vlmcomp_workers_here"])
    exchange = Exchange(Path(given["vlmcomp_exchange"]))
    request: Request = exchange.read("request")
    if given["vlmcomp_is_remote"] and (folder := request.settings.cache_dir):
        # SQLite's locks are not reliable between machines, so each gets a folder of its own.
        base = folder if option_or_ini(config, "cache") else cache_home() / "scores"
        settings = replace(request.settings, cache_dir=base / socket.gethostname())
        request = replace(request, settings=settings)
    return exchange, request
