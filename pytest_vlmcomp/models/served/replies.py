"""Reading a chat completion. The client builds its reply objects without checking them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import AliasPath, BaseModel, Field, ValidationError

from pytest_vlmcomp.models.served.address import Address
from pytest_vlmcomp.models.served.endpoint import Endpoint
from pytest_vlmcomp.models.served.faults import BadReply, Refused

CHAT_ROUTE = "/chat/completions"
# Some servers give tokens as the vocabulary spells them, with a sign for the leading space.
_SPACE_SIGNS = " \u2581\u0120"
_LEAST_PROBABILITY = 1e-12
_IMPOSSIBLE = -9999
"""Stands for minus infinity, which JSON lacks. So does null."""
_THINKING = re.compile(r"\s*<think>(?!\s*</think>)")

TopTokens = tuple[tuple[str, float], ...]


@dataclass(frozen=True, slots=True)
class Decoding:
    """What a request asks for, besides its prompt."""

    max_tokens: int | None
    log_probs: bool = False


@dataclass(frozen=True, slots=True)
class Completion:
    text: str
    finished: bool
    top_tokens: TopTokens | None
    """The likeliest first tokens and their log-probabilities, or None if the server gave none."""
    prompt_tokens: int = 0
    reasoned: bool = False


class _Token(BaseModel):
    token: str = ""
    logprob: float | None = None
    top_logprobs: list["_Token"] | None = None


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


def _at(key: str, *path: str | int, default: object = None) -> Any:
    return Field(default, validation_alias=AliasPath(key, *path))


class _Body(BaseModel):
    message: _Message = _at("choices", 0, "message", default=...)
    finish_reason: str | None = _at("choices", 0, "finish_reason")
    logprobs: object = _at("choices", 0, "logprobs")
    first_token: _Token | None = _at("choices", 0, "logprobs", "content", 0)
    prompt_tokens: int | None = _at("usage", "prompt_tokens")
    completion_tokens: int | None = _at("usage", "completion_tokens")
    total_tokens: int | None = _at("usage", "total_tokens")
    reasoning_tokens: int | None = _at("usage", "completion_tokens_details", "reasoning_tokens")


def read_completion(endpoint: Endpoint, content: bytes) -> Completion:
    """Count the reply's tokens, and refuse anything that is not an answer."""
    address = endpoint.address
    try:
        body = _Body.model_validate_json(content)
    except ValidationError:
        said = address.excerpt(content.decode(errors="replace"))
        raise BadReply(address, f"sent something other than a chat completion ({said})") from None
    message, read, written = body.message, body.prompt_tokens or 0, body.completion_tokens or 0
    # Gemini's reasoning shows only as a total that is larger than its parts.
    unlisted = max((body.total_tokens or 0) - read - written, 0) if read else 0
    endpoint.count(prompt_tokens=read, completion_tokens=written + unlisted)
    if message.refusal or body.finish_reason == "content_filter":
        said = address.excerpt(message.refusal or "content filter")
        raise Refused(f"The model at {address.url} refused: {said}")
    if body.finish_reason in ("abort", "error"):
        raise BadReply(address, "broke off its reply")
    text, top = message.content or "", _top_tokens(body, address)
    reasoned = bool(
        (message.reasoning or message.reasoning_content or "").strip()
        or body.reasoning_tokens
        or unlisted
        or _THINKING.match(text or (top[0][0] if top else ""))
    )
    if message.content is None and not reasoned:
        raise BadReply(address, "sent a reply with null content")
    finished = body.finish_reason != "length"
    return Completion(address.hide_in_reply(text), finished, top, read, reasoned)


def _top_tokens(body: _Body, address: Address) -> TopTokens | None:
    if (chosen := body.first_token) is None:
        # A model that ends its turn at once has no first token to report.
        return () if body.logprobs is not None and not body.message.content else None
    if not (listed := chosen.top_logprobs):
        return None
    if chosen.token and all(other.token != chosen.token for other in listed):
        listed = [chosen, *listed]  # LMDeploy lists only the tokens that it did not choose.
    top = [(each.token, each.logprob) for each in listed if each.logprob is not None]
    if not top or not all(value < math.inf for _, value in top):
        raise BadReply(address, "sent log-probabilities that are not numbers")
    return tuple((token, value) for token, value in top if value > _IMPOSSIBLE)


def log_probs_of(answers: Sequence[str], top: TopTokens) -> list[float] | None:
    """Sum each answer's spellings. An absent answer gets an upper bound. None if all are absent."""
    found = [
        [value for token, value in top if token.lstrip(_SPACE_SIGNS) == answer.strip()]
        for answer in answers
    ]
    if not any(found):
        return None
    bound = min(value for _, value in top)
    if len(top) == 1:
        # With one token listed, that bound would be a tie. Use the probability that it leaves.
        bound = min(bound, math.log(max(-math.expm1(min(bound, 0.0)), _LEAST_PROBABILITY)))
    return [float(np.logaddexp.reduce(values)) if values else bound for values in found]
