"""What a server's failure means: try again, fail one example, or stop the run."""

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz

from pytest_vlmcomp.errors import ExampleError, UsageError, VlmcompError
from pytest_vlmcomp.models.served.address import Address

_LONGEST_QUOTE = 300
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|(unknown|invalid) model|pinned to"
    r"|model\b.{0,200}\b(not found|does not exist|not served)"
)
_OVERFLOW = re.compile(r"context[ _](length|size|window)|max_model_len|maximum model length")
# llama.cpp's words when concurrent requests fill the cache that they share. Each fits alone.
_CROWDED = "context size has been exceeded"
_TOO_MANY_IMAGES = re.compile(r"at most \d+ image|too many images")
_LOG_PROBS = re.compile(r"log[ _-]?prob")
_REASONING = re.compile(r"reasoning[_.]effort|model output limit was reached")
ROOM_TO_REASON = "load_options: {max_completion_tokens: 4000}"


class ContextOverflow(UsageError):
    """The prompt and the reply's token budget do not fit together."""


class Unsupported(UsageError):
    """The server cannot do what the request's fields ask. `cure` has other fields to try."""

    def __init__(self, message: str, **cure: object) -> None:
        super().__init__(message)
        self.cure = cure


class Rejected(ExampleError):
    """The server would not take this request, and would say the same again."""


class Refused(Rejected):
    """The model, or a filter on its reply, declined to answer."""


class Unanswered(ExampleError):
    """Every try failed. The cause may be the request or the server."""


@dataclass(frozen=True, slots=True)
class Patience:
    tries: int
    seconds: float
    """Most time spent waiting between the tries."""


OUTAGE = Patience(tries=5, seconds=30)
RATE_LIMIT = Patience(tries=10, seconds=120)
COSTLY = Patience(tries=2, seconds=30)
"""For a time-out or an unusable reply, which the server has worked on and may charge for."""


class Setback(Exception):
    """A failure that another try may cure. The text continues "The server ..."."""

    def __init__(self, cause: str, patience: Patience, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.patience = patience
        self.retry_after = retry_after


def no_log_probs(address: Address, detail: str = "") -> Unsupported:
    return Unsupported(
        f"The server at {address.url} returns no log-probabilities{detail}, which the choice "
        "and yes scorers need. Turn them on in the server, or use --vlm-scorer generate."
    )


def reasons_first(address: Address, detail: str = "") -> Unsupported:
    return Unsupported(
        f"The model at {address.url} reasons before it answers{detail}. Turn that off in the "
        f"server, or use --vlm-scorer generate with `{ROOM_TO_REASON}` in the model's preset.",
        reasoning_effort="none",
    )


def fault_of(status: int, body: object, headers: Mapping[str, str], address: Address) -> Exception:
    """Servers agree on few status codes, so the body's wording counts too."""
    whole = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    wording = whole[:10_000].lower()
    fields = body if isinstance(body, dict) else {}
    said = f"HTTP {status}: {excerpt(str(fields.get('message') or whole), address)}"
    server = f"The server at {address.url}"

    if status == 429 and "insufficient_quota" not in wording:
        return Setback(f"answered {said}", RATE_LIMIT, _retry_after(headers))
    if status in (402, 429):
        return VlmcompError(f"{server} says that the account has no credit left ({said}).")
    if _OVERFLOW.search(wording) and _CROWDED not in wording:
        return ContextOverflow(
            f"A prompt does not fit the context of the server at {address.url} ({said}). "
            "Use fewer shots, or start the server with a longer context."
        )
    if status in (408, 409) or status >= 500:
        return Setback(f"answered {said}", OUTAGE, _retry_after(headers))
    if status != 401 and _LOG_PROBS.search(wording):
        return no_log_probs(address, f" ({said})")
    if status in (401, 403):
        advice = "Check" if address.key else "Set"
        return UsageError(f"{server} refused access ({said}). {advice} {address.key_variable}.")
    if status in (404, 405) or _UNKNOWN_MODEL.search(wording):
        return UsageError(
            f"{server} does not know the model or the route ({said}). "
            "Check the model's name, and the address, which usually ends in /v1."
        )
    if "max_tokens" in wording and "max_completion_tokens" in wording:
        # Not the first choice, because some servers ignore the newer name and never stop.
        return Unsupported(f"{server} does not take the token limit ({said}).", max_tokens=None)
    if "chat_template" in wording:
        return Unsupported(f"{server} rejected the request ({said}).", chat_template_kwargs=None)
    if "temperature" in wording:
        return Unsupported(
            f"{server} does not take the temperature ({said}). Leave it out with "
            "`load_options: {temperature: null}` in the model's preset."
        )
    if _REASONING.search(wording):
        return reasons_first(address, f" ({said})")
    if _TOO_MANY_IMAGES.search(wording):
        return UsageError(
            f"{server} takes fewer images in one prompt ({said}). "
            "Use fewer shots, or declare max_images in the model's preset."
        )
    return Rejected(f"{server} rejected the request ({said}).")


def excerpt(text: str, address: Address) -> str:
    """A server's words as one short line, without secrets or terminal control codes."""
    line = " ".join(address.hide_in_message(text).split())
    shown = "".join(char if char.isprintable() else "?" for char in line[:_LONGEST_QUOTE])
    return shown + ("..." if len(line) > _LONGEST_QUOTE else "")


def _retry_after(headers: Mapping[str, str]) -> float:
    value = headers.get("retry-after", "")
    try:
        date = parsedate_tz(value)
        seconds = mktime_tz(date) - time.time() if date else float(value)
    except (ValueError, OverflowError):
        return 0.0
    return 0.0 if math.isnan(seconds) else max(seconds, 0.0)
