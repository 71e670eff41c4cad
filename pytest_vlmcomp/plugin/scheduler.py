"""An xdist scheduler that hands out whole units, so that workers batch as a serial run does."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import accumulate, groupby
from typing import Any

from xdist.scheduler import LoadScheduling

Node = Any


class UnitScheduling(LoadScheduling):  # type: ignore[misc]
    def __init__(
        self,
        config: object,
        log: object,
        unit_sizes: Callable[[], Sequence[int]],
        should_retry: Callable[[list[int]], bool],
        drops: Callable[[list[int]], bool],
    ) -> None:
        """`should_retry` is given the unfinished items of the unit that a worker died in.

        `drops` is given each unit before it is sent, and says that it is no longer needed.
        """
        super().__init__(config, log)
        self.pending: deque[list[int]] = deque()
        self.collection: list[str] | None = None
        self._unit_sizes = unit_sizes
        self._should_retry = should_retry
        self._drops = drops
        self._unit_of: list[int] = []

    def schedule(self) -> None:
        if self.collection is None:
            if not self._check_nodes_have_same_collection():
                return
            self.collection = next(iter(self.node2collection.values()))
            sizes = self._unit_sizes()
            for unit, (size, end) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
                self.pending.append(list(range(end - size, end)))
                self._unit_of += [unit] * size
        self._feed_all()

    def check_schedule(self, node: Node, duration: float = 0) -> None:
        if node.shutting_down or node not in self.node2collection:
            return
        # A worker holds an item back until it has the next one, or is told that there is none.
        # xdist tells them all once each is at its last, so until then any can stand in for another.
        while self.pending and len(self.node2pending[node]) < 2:
            unit = self.pending.popleft()
            if self._drops(unit):
                continue
            self.node2pending[node] += unit
            node.send_runtest_some(unit)

    def mark_test_pending(self, item: str) -> None:
        assert self.collection is not None
        self.pending.appendleft([self.collection.index(item)])
        self._feed_all()

    def remove_node(self, node: Node) -> str | None:
        unfinished = self.node2pending.pop(node)
        if not unfinished:
            return None
        assert self.collection is not None
        units = [list(items) for _, items in groupby(unfinished, self._unit_of.__getitem__)]
        blamed = None if self._should_retry(units[0]) else self.collection[units[0].pop(0)]
        self.pending.extendleft(unit for unit in reversed(units) if unit)
        self._feed_all()
        return blamed

    def _feed_all(self) -> None:
        for node in self.nodes:
            self.check_schedule(node)
