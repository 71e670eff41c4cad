"""Requests to one server through the official client, with bounded retries."""

import math
import os
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.models.served.address import Address
from pytest_vlmcomp.models.served.faults import (
    COSTLY,
    OUTAGE,
    RATE_LIMIT,
    Setback,
    Unanswered,
    excerpt,
    fault_of,
)

T = TypeVar("T")

TIMEOUT_VARIABLE = "VLMCOMP_REQUEST_TIMEOUT"
FIRST_DELAY = 0.5
_LONGEST_DELAY = 8.0
_DEFAULT_TIMEOUT = 300.0
_CONNECT_TIMEOUT = 4.0
_JITTER = random.Random()


class Endpoint:
    """Safe to use from several threads.

    The client's own retries are off: they cannot be counted, told apart by cause or called off.
    """

    def __init__(self, address: Address) -> None:
        import openai

        self.address = address
        self.timeout = _timeout()
        self.silence = self.timeout / 15
        """How long the server may say nothing before it is asked whether it is there."""
        self.last_reply = -math.inf
        """When a request last succeeded, on the monotonic clock."""
        self.stopped: VlmcompError | None = None
        self._last_check = -math.inf
        self._stopping = threading.Event()
        self._usage: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._client = openai.OpenAI(
            base_url=address.url,
            # The client insists on a key, and a local server ignores it.
            api_key=address.key or "none",
            default_headers=address.headers,
            default_query=address.query,
            timeout=openai.Timeout(self.timeout, connect=min(self.timeout, _CONNECT_TIMEOUT)),
            max_retries=0,
        )

    def post(
        self,
        route: str,
        body: object,
        read: Callable[[bytes], T],
        most_tries: int = RATE_LIMIT.tries,
    ) -> T:
        """Return what `read` makes of the reply. It raises Setback for one that it cannot use."""
        tries, waited = 0, 0.0
        failures: Counter[object] = Counter()
        while self.stopped is None:
            tries += 1
            try:
                return self._try(route, body, read)
            except Setback as setback:
                patience = setback.patience
                failures[patience] += 1
                delay = max(setback.retry_after, _backoff(tries))
                if (
                    tries >= most_tries
                    or failures[patience] >= patience.tries
                    or waited + delay > patience.seconds
                ):
                    raise self._given_up(setback, tries) from None
            self._stopping.wait(delay)
            waited += delay
            self.count(retries=1)
        raise self.stopped

    def stop(self, reason: VlmcompError) -> None:
        """End the waits between tries, and fail every later request for the first reason given."""
        with self._lock:
            self.stopped = self.stopped or reason
        self._stopping.set()

    def check_alive(self, waiting_since: float) -> None:
        """Tell a frozen server from a slow one. Any answer will do, even "no such route"."""
        import openai

        asked = time.monotonic()
        if asked - max(waiting_since, self.last_reply, self._last_check) < self.silence:
            return
        try:
            self._client.models.with_raw_response.list(timeout=self.silence)
        except openai.APITimeoutError:
            if self.last_reply < asked:
                raise VlmcompError(
                    f"The server at {self.address.url} is down: it has answered nothing for "
                    f"{2 * self.silence:.0f} s. If it is only slow, raise {TIMEOUT_VARIABLE}."
                ) from None
        except openai.APIError:
            pass
        self._last_check = time.monotonic()

    def count(self, **counts: int) -> None:
        with self._lock:
            self._usage.update(counts)

    def take_usage(self) -> dict[str, int]:
        with self._lock:
            usage, self._usage = self._usage, Counter()
        return dict(usage)

    def _try(self, route: str, body: object, read: Callable[[bytes], T]) -> T:
        import openai

        self.count(requests=1)
        fault: Exception
        try:
            reply = read(self._client.post(route, body=body, cast_to=bytes))
        except openai.APIStatusError as error:
            fault = fault_of(error.status_code, error.body, error.response.headers, self.address)
        except openai.APIConnectionError as error:
            cause = error.__cause__
            if type(cause).__name__ in ("ReadTimeout", "WriteTimeout"):
                limit = f"{self.timeout:g} s ({TIMEOUT_VARIABLE})"
                fault = Setback(f"timed out after {limit}", COSTLY)
            else:
                said = excerpt(str(cause or error), self.address)
                fault = Setback(f"could not be reached ({said})", OUTAGE)
        else:
            self.last_reply = time.monotonic()
            return reply
        # Raised out here so that the client's exception, which may hold a secret, is not chained.
        raise fault

    def _given_up(self, setback: Setback, tries: int) -> Exception:
        message = f"The server at {self.address.url} {setback}"
        if setback.retry_after:
            message += f", and asked for a wait of {math.ceil(min(setback.retry_after, 1e9)):,} s"
        message += f" (gave up after try {tries})."
        if setback.patience is RATE_LIMIT:
            return VlmcompError(f"{message} Lower the model's concurrency, or run later.")
        if setback.retry_after:
            # Another request, even one to see whether the server works, would ignore its wish.
            return VlmcompError(f"{message} Run later.")
        return Unanswered(message)


def _backoff(tries: int) -> float:
    # The jitter keeps requests that failed together from coming back together.
    return min(FIRST_DELAY * 2.0 ** (tries - 1), _LONGEST_DELAY) * _JITTER.uniform(0.75, 1.0)


def _timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE)
    try:
        seconds = float(text or _DEFAULT_TIMEOUT)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 86_400:
        raise UsageError(f"{TIMEOUT_VARIABLE} must be seconds, above 0 and up to 86400: {text!r}.")
    return seconds
