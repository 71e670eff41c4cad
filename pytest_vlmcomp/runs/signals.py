"""SIGTERM, which CI and Slurm send to cancel a job, ends a run as Ctrl-C does."""

import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


def sigterm_as_interrupt() -> AbstractContextManager[None]:
    return _handling_sigterm(_interrupt)


@contextmanager
def sigterm_ignored() -> Iterator[None]:
    """For the moment in which a run is saved."""
    with _handling_sigterm(signal.SIG_IGN):
        yield


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt("terminated by SIGTERM")


@contextmanager
def _handling_sigterm(handler: Any) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # Only it may set a handler.
        yield
        return
    before = signal.signal(signal.SIGTERM, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
