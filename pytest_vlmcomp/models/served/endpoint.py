"""Requests to one server through the official client, which retries and backs off."""

import logging
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.files.redaction import redact_log_record
from pytest_vlmcomp.models.served.address import Address
from pytest_vlmcomp.models.served.faults import BadReply, RateLimited, Unanswered, fault_of

T = TypeVar("T")

TIMEOUT_VARIABLE = "VLMCOMP_REQUEST_TIMEOUT"
RETRIES = 4
# The client's retries are over in 7 s, and most quotas are per minute.
QUOTA_WAITS = (30.0, 30.0, 30.0)
_CONNECT_TIMEOUT = 4.0


class Endpoint:
    """Safe to use from several threads."""

    def __init__(self, address: Address) -> None:
        import openai

        # The client and its transport log each URL, and pytest saves logs in its reports.
        for logger in ("openai._base_client", "httpx", "httpx2"):
            logging.getLogger(logger).addFilter(redact_log_record)
        self.address = address
        self._timeout = _timeout()
        self.silence = self._timeout / 15
        """Seconds without any reply after which `check_alive` is due."""
        self.last_reply = -math.inf
        """When a request last succeeded, on the monotonic clock."""
        self._stopped: VlmcompError | None = None
        self._usage: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._client = openai.OpenAI(
            base_url=address.url,
            # The client insists on a key, and a local server ignores it.
            api_key=address.key or "none",
            default_headers=address.headers,
            default_query=address.query,
            timeout=openai.Timeout(self._timeout, connect=min(self._timeout, _CONNECT_TIMEOUT)),
            http_client=openai.DefaultHttpxClient(event_hooks={"request": [self._before_sending]}),
        )

    def post(
        self, route: str, body: object, read: Callable[[bytes], T], retries: int = RETRIES
    ) -> T:
        """Return what `read` makes of the reply. Adds two retries that the client does not make."""
        waits, had_bad_reply = list(QUOTA_WAITS), False
        while True:
            try:
                reply = read(self._send(route, body, retries))
            except RateLimited:
                if not waits:
                    raise
                time.sleep(waits.pop())
            except BadReply:
                if had_bad_reply:
                    raise
                had_bad_reply = True
            else:
                self.last_reply = time.monotonic()
                return reply

    def stop(self, reason: VlmcompError) -> None:
        """Fail every later request, retries included, for the first reason given."""
        with self._lock:
            self._stopped = self._stopped or reason

    def check_alive(self) -> None:
        """Tell a frozen server from a slow one. Any answer will do, even "no such route"."""
        import openai

        asked = time.monotonic()
        try:
            client = self._client.with_options(max_retries=0, timeout=self.silence)
            client.models.with_raw_response.list()
        except openai.APIError as error:
            if isinstance(error, openai.APITimeoutError) and self.last_reply < asked:
                raise VlmcompError(
                    f"The server at {self.address.url} is down: it has answered nothing for "
                    f"{2 * self.silence:.0f} s. If it is only slow, raise {TIMEOUT_VARIABLE}."
                ) from None

    def count(self, **counts: int) -> None:
        with self._lock:
            self._usage.update(counts)

    def take_usage(self) -> dict[str, int]:
        with self._lock:
            usage, self._usage = self._usage, Counter()
        return dict(+usage)

    def _before_sending(self, request: Any) -> None:
        if self._stopped:
            raise self._stopped
        if request.method == "POST":
            self.count(requests=1)
        if request.headers.get("x-stainless-retry-count", "0") != "0":
            self.count(retries=1)

    def _send(self, route: str, body: object, retries: int) -> bytes:
        import openai

        server, client = f"The server at {self.address.url}", self._client
        try:
            return client.post(route, body=body, cast_to=bytes, options={"max_retries": retries})
        except openai.APIStatusError as error:
            fault = fault_of(error.status_code, error.body, error.response.headers, self.address)
        except openai.APITimeoutError:
            fault = Unanswered(f"{server} timed out ({TIMEOUT_VARIABLE} is {self._timeout:g} s).")
        except openai.APIConnectionError as error:
            cause = self.address.excerpt(str(error.__cause__ or error))
            fault = Unanswered(f"{server} could not be reached ({cause}).")
        # Raised out here so that the client's exception, which may hold a secret, is not chained.
        raise self._stopped or fault


def _timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or "300"
    with suppress(ValueError):
        if 0 < (seconds := float(text)) <= 86_400:
            return seconds
    raise UsageError(f"{TIMEOUT_VARIABLE} must be seconds, above 0 and up to 86400: {text!r}.")
