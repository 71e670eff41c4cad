"""What a server's failure means: try again, fail one example, or stop the run."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from pytest_vlmcomp.errors import ExampleError, UsageError, VlmcompError
from pytest_vlmcomp.models.served.address import Address

_LONGEST_WAIT = 120
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|(unknown|invalid) model|pinned to"
    r"|model\b.{0,200}\b(not found|does not exist|not served)"
)
_OVERFLOW = re.compile(r"context[ _](length|size|window)|max_model_len|maximum model length")
# llama.cpp says this when concurrent requests fill their shared cache, though each would fit alone.
_CACHE_FULL = "context size has been exceeded"
_TOO_MANY_IMAGES = re.compile(r"at most \d+ image|too many images")
_LOG_PROBS = re.compile(r"log[ _-]?prob")
_REASONING = re.compile(r"reasoning[_.]effort|model output limit was reached|in thinking mode")
_MOST_LOG_PROBS = re.compile(r"(?:or equal to|<=|maximum of|max allowed:|\[0,|0 and) ?(\d+)")
_LEAST_TOKENS = re.compile(r"max_\w*tokens.{0,80}?(?:>=|at least) ?(\d+)")
ROOM_TO_REASON = "load_options: {max_completion_tokens: 4000}"


class ContextOverflow(UsageError):
    """The prompt and the reply's token budget do not fit together."""


class Unsupported(UsageError):
    """The server cannot do what the request's fields ask. `instead` has other fields to try."""

    def __init__(self, message: str, **instead: object) -> None:
        super().__init__(message)
        self.instead = instead


class Rejected(ExampleError):
    """The server would not take this request, and would say the same again."""


class Refused(Rejected):
    """The model, or a filter on its reply, declined to answer."""


class Unanswered(ExampleError):
    """Every try failed. The cause may be the request or the server."""


class BadReply(Unanswered):
    """The server reported success, but its reply cannot be used."""

    def __init__(self, address: Address, cause: str) -> None:
        super().__init__(f"The server at {address.url} {cause}.")


class RateLimited(VlmcompError):
    """A quota is used up for now."""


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
    """Classify an error reply. Servers agree on few status codes, so its wording counts too."""
    whole = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    message = _message_of(body) or whole
    wording = f"{message} {whole}"[:10_000].lower()
    detail = f" (HTTP {status}: {address.excerpt(message)})"
    failed = f"The server at {address.url} failed a request{detail}."

    wait = headers.get("retry-after", "0")
    # The client has followed any short wait. A header that is not a number is a date.
    if not re.fullmatch(r"\d+(\.\d*)?", wait) or float(wait) > _LONGEST_WAIT:
        return VlmcompError(f"{failed} It asks to wait (Retry-After: {wait[:40]!r}). Run later.")
    if status == 429 and "insufficient_quota" not in wording:
        return RateLimited(f"{failed} Lower the concurrency, or run later.")
    if status in (402, 429):
        return VlmcompError(f"{failed} The account has no credit left.")
    if _OVERFLOW.search(wording) and _CACHE_FULL not in wording:
        return ContextOverflow(
            f"{failed} A prompt does not fit. Use fewer shots, or give the server a longer context."
        )
    if status in (408, 409) or status >= 500:
        return Unanswered(f"{failed} Retries did not help.")
    if status != 401 and _LOG_PROBS.search(wording):
        if (most := _MOST_LOG_PROBS.search(wording)) and int(most[1]) > 1:
            return Unsupported(failed, top_logprobs=int(most[1]))
        return no_log_probs(address, detail)
    if status in (401, 403):
        advice = "Check" if address.key else "Set"
        return UsageError(f"{failed} It refused access. {advice} {address.key_variable}.")
    if status in (404, 405) or _UNKNOWN_MODEL.search(wording):
        return UsageError(
            f"{failed} It does not know the model or the route. "
            "Check the model's name, and the address, which usually ends in /v1."
        )
    if least := _LEAST_TOKENS.search(wording):
        return Unsupported(failed, least_tokens=int(least[1]))
    if "max_tokens" in wording and "max_completion_tokens" in wording:
        # The newer name is not sent from the start, because some servers ignore it and never stop.
        return Unsupported(failed, max_tokens=None)
    if "chat_template" in wording:
        return Unsupported(failed, chat_template_kwargs=None)
    if "temperature" in wording:
        return Unsupported(f"{failed} Set `load_options: {{temperature: null}}` in the preset.")
    if _REASONING.search(wording):
        return reasons_first(address, detail)
    if _TOO_MANY_IMAGES.search(wording):
        return UsageError(f"{failed} Use fewer shots, or declare max_images in the model's preset.")
    return Rejected(failed)


def _message_of(body: object) -> str:
    """Gemini wraps its error in a list, and OpenRouter has the provider's own in `metadata.raw`."""
    match body:
        case [inner] | {"error": dict(inner)}:
            return _message_of(inner)
        case {"message": message, "metadata": {"raw": raw}}:
            with suppress(TypeError, ValueError):
                raw = _message_of(json.loads(raw)) or raw
            return f"{message}: {raw}"
        case {"message": str(message)}:
            return message
    return ""
