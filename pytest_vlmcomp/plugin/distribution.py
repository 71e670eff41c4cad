"""The controller's side of an xdist run: workers' devices, units and crashes."""

import tempfile
from collections import Counter, deque
from itertools import count, groupby, pairwise
from pathlib import Path
from typing import Any

import execnet
import pytest
from xdist.scheduler import LoadScheduling
from xdist.workermanage import parse_tx_spec_config

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models.devices import check_capacity
from pytest_vlmcomp.plugin.controller import Controller
from pytest_vlmcomp.plugin.exchange import Exchange
from pytest_vlmcomp.plugin.out_folder import work_folder
from pytest_vlmcomp.plugin.remote import RemoteWorkers, machine_of
from pytest_vlmcomp.runs.request import Request

MOST_FREE_RESTARTS = 10
"""After this many deaths with nothing scored between them, they count against xdist's limit."""


class Distribution(LoadScheduling):  # type: ignore[misc]
    """Also xdist's scheduler. It hands out whole units, so workers batch as a serial run does."""

    def __init__(self, config: pytest.Config, request: Request, controller: Controller) -> None:
        if config.getoption("dist") != "load":
            raise UsageError("Evals are spread with plain -n or --dist load, and no other.")
        super().__init__(config)
        self.pending: deque[list[int]] = deque()
        self.collection: list[str] | None = None
        self._controller = controller
        self._workers = Counter(
            machine_of(execnet.XSpec(tx)) for tx in parse_tx_spec_config(config)
        )
        self._slots: dict[object, tuple[str, int]] = {}
        """Each worker's machine, and its number there, which picks its GPU."""
        self._suspects: set[int] = set()
        """The items of the units that a worker died in."""
        self._deaths: Counter[int] = Counter()
        """By how many rows had been scored at the time."""
        settings = request.settings
        if local_workers := self._workers[""]:
            for spec in request.specs:
                check_capacity(spec, settings.device, settings.dtype_of(spec), local_workers)
        is_remote = any(self._workers)
        parent = work_folder(config) if is_remote else None
        folder = tempfile.TemporaryDirectory(prefix="vlmcomp-", dir=parent)
        config.add_cleanup(folder.cleanup)
        self._exchange = Exchange(Path(folder.name))
        self._exchange.write("request", request)
        self._exchange.write("suspects", self._suspects)
        if is_remote:
            controller.machines = len(self._workers)
            config.pluginmanager.register(RemoteWorkers(config, self._exchange.folder))

    def pytest_xdist_make_scheduler(self, log: object) -> "Distribution":
        self.log = log
        return self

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

    def pytest_testnodedown(self, node: Any) -> None:
        self._slots.pop(node, None)

    def pytest_xdist_node_collection_finished(self) -> None:
        if not self._controller.has_begun:
            self._controller.begin(self._exchange.read("selection"))

    def schedule(self) -> None:
        if self.collection is None:
            if not self._check_nodes_have_same_collection():
                return
            self.collection = next(iter(self.node2collection.values()))
            for start, end in pairwise([0, *self._controller.selection.unit_ends]):
                self.pending.append(list(range(start, end)))
        for node in self.nodes:
            self.check_schedule(node)

    def check_schedule(self, node: Any, duration: float = 0) -> None:
        if node.shutting_down or node not in self.node2collection:
            return
        # A worker holds an item back until it has the next one, or is told that there is none.
        # xdist tells them only when no unit is left, so until then any can take a dead one's rows.
        while self.pending and len(self.node2pending[node]) < 2:
            unit = self.pending.popleft()
            if not self._controller.drop_if_decided(unit[0], len(unit)):
                self.node2pending[node] += unit
                node.send_runtest_some(unit)

    def mark_test_pending(self, item: str) -> None:
        assert self.collection is not None
        self.pending.appendleft([self.collection.index(item)])
        self.schedule()

    def remove_node(self, node: Any) -> str | None:
        """Queue a dead worker's items again. Returns the id of the one that fails, if any does."""
        unfinished = self.node2pending.pop(node)
        if not unfinished:
            return None
        assert self.collection is not None
        units = [list(own) for _, own in groupby(unfinished, self._controller.selection.unit_end)]
        failed = None if self._should_retry(units[0]) else self.collection[units[0].pop(0)]
        self.pending.extendleft(unit for unit in reversed(units) if unit)
        self.schedule()
        return failed

    def _should_retry(self, unit: list[int]) -> bool:
        """After a first death a unit's rows are scored one by one, so a second names the row."""
        row = self._controller.selection.rows[unit[0]]
        if row is None:
            return False
        self._deaths[self._controller.scored] += 1
        # xdist's default limit has no hook. A limit that the user set is left alone.
        is_free = self._deaths[self._controller.scored] <= MOST_FREE_RESTARTS
        if is_free and self.config.option.maxworkerrestart is None:
            self.config.pluginmanager.get_plugin("dsession")._failed_nodes_count -= 1
        if unit[0] in self._suspects:
            self._controller.add_failure(row, "Its worker process died while scoring it alone.")
            return False
        self._suspects.update(unit)
        self._exchange.write("suspects", self._suspects)
        return True
