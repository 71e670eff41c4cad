"""Sending prompts concurrently, in an order that hits the server's prefix cache."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from pytest_vlmcomp.models.served.endpoint import Endpoint
from pytest_vlmcomp.prompting.prompt import Prompt


def send_all(
    prompts: Sequence[Prompt], send: Callable[[Prompt], None], concurrency: int, endpoint: Endpoint
) -> None:
    """Call `send` on every prompt. The first exception ends the call, as does a frozen server.

    A thread keeps to one group of prompts with the same pictures, since some servers have a cache
    for each slot. Idle threads join a group only after its first reply, when its pictures are
    cached.
    """
    groups: dict[object, deque[Prompt]] = {}
    for prompt in prompts:
        groups.setdefault((prompt.prefix, prompt.pictures), deque()).append(prompt)
    jobs: SimpleQueue[tuple[deque[Prompt], bool] | None] = SimpleQueue()
    for group in groups.values():
        jobs.put((group, True))
    errors: SimpleQueue[BaseException | None] = SimpleQueue()

    def send_group(group: deque[Prompt], is_new: bool) -> None:
        while True:
            try:
                prompt = group.popleft()
            except IndexError:
                return
            send(prompt)
            errors.put(None)
            if is_new:
                is_new = False
                for _ in range(len(group)):
                    jobs.put((group, False))

    def work() -> None:
        try:
            while job := jobs.get():
                send_group(*job)
        except BaseException as error:
            errors.put(error)

    threads, unanswered = min(concurrency, len(prompts)), len(prompts)
    try:
        for _ in range(threads):
            # Daemons, unlike a pool's threads, let Ctrl-C end the process while a request hangs.
            threading.Thread(target=work, daemon=True).start()
        while unanswered:
            with suppress(Empty):
                if error := errors.get(timeout=endpoint.silence):
                    raise error
                unanswered -= 1
                continue
            endpoint.check_alive()
    finally:
        for group in groups.values():
            group.clear()
        for _ in range(threads):
            jobs.put(None)
