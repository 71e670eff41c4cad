"""The controller's side of an xdist run: workers' devices, units and crashes."""

import tempfile
from collections import Counter
from itertools import count
from pathlib import Path
from typing import Any

import execnet
import pytest
from xdist.workermanage import parse_tx_spec_config

from pytest_vlmcomp.models.devices import check_capacity
from pytest_vlmcomp.plugin.controller import Controller
from pytest_vlmcomp.plugin.exchange import Exchange, RowKey, Selection
from pytest_vlmcomp.plugin.out_folder import work_folder
from pytest_vlmcomp.plugin.remote import RemoteWorkers, machine_of
from pytest_vlmcomp.plugin.scheduler import UnitScheduling
from pytest_vlmcomp.runs.request import Request

MOST_KILLING_ROWS = 10
"""After this many deaths with nothing scored between them, they count against xdist's limit."""


class Distribution:
    def __init__(self, config: pytest.Config, request: Request, controller: Controller) -> None:
        if config.getoption("dist") != "load":
            raise pytest.UsageError("Evals are spread with plain -n or --dist load, and no other.")
        specs = map(execnet.XSpec, parse_tx_spec_config(config))
        self._workers = Counter(map(machine_of, specs))
        is_remote = self._workers.keys() != {""}
        settings = request.settings
        for spec in request.specs if self._workers[""] else ():
            check_capacity(spec, settings.device, settings.dtype_of(spec), self._workers[""])
        parent = work_folder(config) if is_remote else None
        folder = tempfile.TemporaryDirectory(prefix="vlmcomp-", dir=parent)
        if is_remote:
            controller.machines = list(self._workers)
            config.pluginmanager.register(
                RemoteWorkers(config, Path(folder.name)), "vlmcomp-remote"
            )
        config.add_cleanup(folder.cleanup)
        self._config = config
        self._controller = controller
        self._exchange = Exchange(Path(folder.name))
        self._exchange.write("request", request)
        self._selection: Selection | None = None
        self._slots: dict[object, tuple[str, int]] = {}
        """Each worker's machine, and its number there, which picks its GPU."""
        self._suspects: set[RowKey] = set()
        self._killing_rows = 0
        self._scored_at_last_kill = 0

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        # A replacement takes the slot, and so the GPU, of the worker that died.
        machine = machine_of(node.gateway.spec)
        slot = next(slot for slot in count() if (machine, slot) not in self._slots.values())
        self._slots[node] = machine, slot
        node.workerinput.update(
            vlmcomp_slot=slot,
            vlmcomp_workers_here=self._workers[machine],
            vlmcomp_is_remote=bool(machine),
            vlmcomp_exchange=str(self._exchange.folder),
        )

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
        return UnitScheduling(
            config, log, lambda: self._selected.unit_sizes, self._should_retry, self._drops
        )

    @property
    def _session(self) -> Any:
        return self._config.pluginmanager.get_plugin("dsession")

    @property
    def _selected(self) -> Selection:
        assert self._selection is not None
        return self._selection

    def _drops(self, items: list[int]) -> bool:
        return self._controller.drops(self._selected.rows[items[0]], len(items))

    def _should_retry(self, items: list[int]) -> bool:
        """After a first death a unit's rows are scored one by one, so a second names the row."""
        key = self._selected.rows[items[0]]
        if key is None:
            return False
        if key not in self._suspects:
            self._suspects.update(filter(None, (self._selected.rows[item] for item in items)))
            self._exchange.write("suspects", self._suspects)
            self._discount_restart()
            return True
        self._controller.record_failure(key, "Its worker process died while scoring it alone.")
        self._discount_restart()
        return False

    def _discount_restart(self) -> None:
        if self._controller.scored > self._scored_at_last_kill:
            self._killing_rows, self._scored_at_last_kill = 0, self._controller.scored
        self._killing_rows += 1
        # xdist's default limit has no hook. A limit that the user set is left alone.
        if self._killing_rows <= MOST_KILLING_ROWS and self._config.option.maxworkerrestart is None:
            self._session._failed_nodes_count -= 1
