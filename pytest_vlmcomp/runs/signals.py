"""SIGTERM, which CI and Slurm send to cancel a job, ends a run as Ctrl-C does."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt("terminated by SIGTERM")


@contextmanager
def handling_sigterm(handler: Any = _interrupt) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # Only it may set a handler.
        yield
        return
    before = signal.signal(signal.SIGTERM, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
