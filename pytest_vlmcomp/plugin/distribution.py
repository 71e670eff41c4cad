"""The controller's side of an xdist run: workers' devices, units and crashes."""

import tempfile
from itertools import count
from pathlib import Path
from typing import Any

import pytest

from pytest_vlmcomp.models.devices import check_capacity
from pytest_vlmcomp.plugin.controller import Controller
from pytest_vlmcomp.plugin.exchange import Exchange, RowKey, Selection
from pytest_vlmcomp.plugin.scheduler import UnitScheduling
from pytest_vlmcomp.runs.request import Request

MOST_KILLING_ROWS = 10
"""After this many with nothing scored between them, it is not the rows: restarts count again."""


class Distribution:
    def __init__(self, config: pytest.Config, request: Request, controller: Controller) -> None:
        workers = config.getoption("tx")
        if config.getoption("dist") != "load" or not all("popen" in spec for spec in workers):
            raise pytest.UsageError(
                "Evals are spread with plain -n, not with --dist or remote workers. "
                "For several machines, use --vlm-shard."
            )
        for spec in request.specs:
            check_capacity(spec, request.settings.device, request.settings.dtype, len(workers))
        folder = tempfile.TemporaryDirectory(prefix="vlmcomp-")
        config.add_cleanup(folder.cleanup)
        self._config = config
        self._controller = controller
        self._exchange = Exchange(Path(folder.name))
        self._exchange.write("request", request)
        self._selection: Selection | None = None
        self._slots: dict[object, int] = {}
        self._suspects: set[RowKey] = set()
        self._killing_rows = 0
        self._scored_at_last_kill = 0

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        # A replacement takes the place, and so the GPU, of the worker that died.
        self._slots[node] = next(slot for slot in count() if slot not in self._slots.values())
        node.workerinput["vlmcomp_slot"] = self._slots[node]
        node.workerinput["vlmcomp_workers_here"] = node.workerinput["workercount"]
        node.workerinput["vlmcomp_is_remote"] = False
        node.workerinput["vlmcomp_exchange"] = str(self._exchange.folder)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._slots.pop(node, None)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        if self._selection is None:
            self._selection = selection = self._exchange.read("selection")
            self._controller.begin(selection)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: object) -> UnitScheduling:
        return UnitScheduling(config, log, lambda: self._selected.unit_sizes, self._should_retry)

    @property
    def _session(self) -> Any:
        return self._config.pluginmanager.get_plugin("dsession")

    @property
    def _selected(self) -> Selection:
        assert self._selection is not None
        return self._selection

    def _should_retry(self, items: list[int]) -> bool:
        """After a first death a unit's rows are scored one by one, so a second names the row."""
        key = self._selected.rows[items[0]]
        if key is None:
            return False
        if key not in self._suspects:
            self._suspects.update(filter(None, (self._selected.rows[item] for item in items)))
            self._exchange.write("suspects", self._suspects)
            self._give_back_restart()
            return True
        self._controller.record_failure(key, "Its worker process died while scoring it alone.")
        self._give_back_restart()
        return False

    def _give_back_restart(self) -> None:
        if self._controller.scored > self._scored_at_last_kill:
            self._killing_rows, self._scored_at_last_kill = 0, self._controller.scored
        self._killing_rows += 1
        # A limit that the user set stands. xdist has no hook for its own.
        if self._killing_rows <= MOST_KILLING_ROWS and self._config.option.maxworkerrestart is None:
            self._session._failed_nodes_count -= 1
