"""Sending prompts concurrently, in an order that hits the server's prefix cache."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

from pytest_vlmcomp.models.served.endpoint import Endpoint
from pytest_vlmcomp.prompting.prompt import Prompt


def lanes_of(prompts: Iterable[Prompt]) -> list[list[Prompt]]:
    """Group prompts that show the same pictures. They keep their order, so rows finish early."""
    lanes: dict[object, list[Prompt]] = {}
    for prompt in prompts:
        lanes.setdefault((prompt.prefix, prompt.pictures), []).append(prompt)
    return list(lanes.values())


class _Schedule:
    """A worker keeps to one lane, since some servers have one cache for each slot.

    With no lane left to start it helps in another, but only once that lane's first reply is in:
    until then the server has nothing cached, and would encode the picture twice.
    """

    def __init__(self, lanes: Iterable[Iterable[Prompt]]) -> None:
        self._unstarted = deque(deque(lane) for lane in lanes if lane)
        self._warm: list[deque[Prompt]] = []
        self._changed = threading.Condition()
        self.error: BaseException | None = None
        self.ended = threading.Event()
        self._unanswered = sum(map(len, self._unstarted))

    def work(self, send: Callable[[Prompt], None]) -> None:
        lane: deque[Prompt] = deque()
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self.ended.is_set() or self._unstarted or any(self._warm)
                )
                if self.ended.is_set():
                    return
                is_first = not lane and bool(self._unstarted)
                if not lane:
                    lane = self._unstarted.popleft() if is_first else max(self._warm, key=len)
                prompt = lane.popleft()
            try:
                send(prompt)
            except BaseException as error:
                self.end(error)
                return
            with self._changed:
                self._warm = [other for other in self._warm if other]
                if is_first:
                    self._warm.append(lane)
                self._unanswered -= 1
                if not self._unanswered:
                    self.ended.set()
                self._changed.notify_all()

    def end(self, error: BaseException | None = None) -> None:
        with self._changed:
            self.error = self.error or error
            self.ended.set()
            self._changed.notify_all()


def send_all(
    send: Callable[[Prompt], None], concurrency: int, endpoint: Endpoint, lanes: list[list[Prompt]]
) -> None:
    """Call `send` on every prompt. The first exception ends the call, as does a frozen server."""
    workers = min(concurrency, sum(map(len, lanes)))
    if not workers:
        return
    schedule, began = _Schedule(lanes), time.monotonic()
    try:
        for _ in range(workers):
            # Daemons, unlike a pool's threads, let Ctrl-C end the process while a request hangs.
            threading.Thread(target=schedule.work, args=(send,), daemon=True).start()
        while not schedule.ended.wait(endpoint.silence / 10):
            endpoint.check_alive(began)
    finally:
        schedule.end()
    if schedule.error:
        raise schedule.error
