"""A model behind an OpenAI-compatible chat completions route."""

from __future__ import annotations

import base64
import functools
import io
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pytest_vlmcomp.errors import ExampleError, UsageError, VlmcompError
from pytest_vlmcomp.examples.picture import BLANK, Picture
from pytest_vlmcomp.models.served.address import read_address
from pytest_vlmcomp.models.served.endpoint import Endpoint
from pytest_vlmcomp.models.served.faults import (
    COSTLY,
    ContextOverflow,
    Rejected,
    Setback,
    TokenLimitRenamed,
    Unanswered,
    no_log_probs,
)
from pytest_vlmcomp.models.served.replies import Completion, log_probs_of, read_completion
from pytest_vlmcomp.models.served.schedule import lanes_of, send_all
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.prompting.prompt import Part, Prompt, Reply

if TYPE_CHECKING:
    from openai import OpenAI
    from openai.types.chat import ChatCompletionContentPartParam as ContentPart

TOP_LOG_PROBS = 20
"""The most that the hosted API and vLLM give by default."""
REMEMBERED_PROMPTS = 4096
_REMEMBERED_DEMONSTRATIONS = 256
_OWN_FIELDS = {
    "model",
    "messages",
    "stream",
    "n",
    "logprobs",
    "max_tokens",
    "max_completion_tokens",
}


@dataclass(frozen=True, slots=True)
class _Question:
    max_tokens: int | None
    log_probs: bool = False


class ServedModel:
    """Meets AnsweringModel, GeneratingModel and CountsUsage. Making one sends nothing."""

    def __init__(self, spec: ModelSpec) -> None:
        if spec.concurrency < 1:
            raise UsageError(f"The concurrency of {spec.name} must be at least 1.")
        if spec.raw_paper_prompts:
            raise UsageError(
                f"{spec.name} cannot have raw_paper_prompts: a server applies its chat template."
            )
        if taken := sorted(spec.load_options.keys() & _OWN_FIELDS):
            raise UsageError(f"The load_options of {spec.name} cannot set {taken[0]!r}.")
        self._spec = spec
        self._endpoint = Endpoint(read_address(spec.base_url, "--vlm-base-url"))
        self._demonstration_url = functools.lru_cache(_REMEMBERED_DEMONSTRATIONS)(data_url)
        # After a failure the runner asks again in smaller groups, which must cost nothing.
        self._remembered: OrderedDict[tuple[Prompt, _Question], Completion | Exception]
        self._remembered = OrderedDict()
        self._cached_prefix: tuple[Part, ...] | None = None
        self._token_limit_name = "max_tokens"
        self._gives_log_probs = False
        self._answered_content: list[ContentPart] | None = None
        self._diagnosing = threading.Lock()

    def answer_log_probs(
        self, prompts: Sequence[Prompt], answers: Sequence[str]
    ) -> list[list[float] | None]:
        completions = self._complete_all(prompts, _Question(max_tokens=1, log_probs=True))
        return [log_probs_of(answers, completion.top_tokens or ()) for completion in completions]

    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[Reply]:
        completions = self._complete_all(prompts, _Question(max_new_tokens))
        return [Reply(completion.text, completion.finished) for completion in completions]

    def take_usage(self) -> Mapping[str, int]:
        return self._endpoint.take_usage()

    def _complete_all(self, prompts: Sequence[Prompt], question: _Question) -> list[Completion]:
        results = {
            prompt: self._remembered[prompt, question]
            for prompt in prompts
            if (prompt, question) in self._remembered
        }
        query_url = functools.cache(data_url)

        def send(prompt: Prompt) -> None:
            try:
                content = _content(prompt.prefix, self._demonstration_url)
                content += _content(prompt.query, query_url)
                results[prompt] = self._complete(content, question)
            except VlmcompError:
                raise
            except Exception as error:
                # The traceback would keep the encoded pictures alive.
                results[prompt] = error.with_traceback(None)

        new = [prompt for prompt in dict.fromkeys(prompts) if prompt not in results]
        try:
            self._send_all(new, send)
        except VlmcompError as error:
            answered = any(isinstance(results.get(prompt), Completion) for prompt in new)
            if isinstance(error, UsageError) or not answered:
                raise
            # Stopping now would lose this batch's finished rows. The next batch stops the run.
            for prompt in new:
                results.setdefault(prompt, Unanswered(str(error)))
        finally:
            for prompt, result in results.copy().items():
                self._remembered[prompt, question] = result
            while len(self._remembered) > max(REMEMBERED_PROMPTS, len(prompts)):
                self._remembered.popitem(last=False)

        completions = []
        for prompt in prompts:
            result = results[prompt]
            if isinstance(result, Exception):
                raise result
            completions.append(result)
        return completions

    def _send_all(self, prompts: list[Prompt], send: Callable[[Prompt], None]) -> None:
        if not prompts:
            return
        if self._endpoint.stopped:
            raise self._endpoint.stopped
        send_lanes = functools.partial(
            send_all,
            send=send,
            concurrency=self._spec.concurrency,
            watch=self._endpoint.check_alive,
            watch_every=self._endpoint.silence / 10,
        )
        lanes = lanes_of(prompts)
        try:
            if prompts[0].prefix != self._cached_prefix:
                # Alone, so that a wrong setting costs one request and the demonstrations are
                # in the server's cache before the rest arrive.
                send_lanes([[lanes[0].pop(0)]])
                self._cached_prefix = prompts[0].prefix
            send_lanes([lane for lane in lanes if lane])
        except VlmcompError as error:
            self._endpoint.stop(error)
            raise

    def _complete(self, content: list[ContentPart], question: _Question) -> Completion:
        try:
            completion = self._ask(content, question)
        except (Rejected, Unanswered) as failure:
            self._stop_unless_serving(failure, question)
            raise
        self._answered_content = content
        return completion

    def _ask(self, content: list[ContentPart], question: _Question) -> Completion:
        limit_name = self._token_limit_name
        try:
            return self._endpoint.send(functools.partial(self._request, content, question))
        except TokenLimitRenamed:
            if limit_name == "max_completion_tokens":
                raise
            # Not the first choice, because some servers ignore this name and never stop.
            self._token_limit_name = "max_completion_tokens"
        except ContextOverflow:
            if question.max_tokens in (None, 1):
                raise
            # With no limit, a server gives the reply whatever room the prompt leaves.
            question = _Question(max_tokens=None)
        return self._ask(content, question)

    def _request(
        self, content: list[ContentPart], question: _Question, client: OpenAI
    ) -> Completion:
        options: dict[str, Any] = {}
        if question.max_tokens is not None:
            options[self._token_limit_name] = question.max_tokens
        if question.log_probs:
            options |= {"logprobs": True, "top_logprobs": TOP_LOG_PROBS}
        extra = dict(self._spec.load_options)
        if not question.log_probs:
            extra.pop("top_logprobs", None)
        response = client.chat.completions.with_raw_response.create(
            model=self._spec.source,
            messages=[{"role": "user", "content": content}],
            temperature=0,
            extra_body=extra,
            **options,
        )
        completion = read_completion(response.content, self._endpoint)
        if question.log_probs:
            if completion.top_tokens is None and not self._gives_log_probs:
                raise no_log_probs(self._endpoint.address)
            if completion.top_tokens is None:
                raise Setback("left out the log-probabilities", COSTLY)
            self._gives_log_probs = True
        return completion

    def _stop_unless_serving(self, failure: ExampleError, question: _Question) -> None:
        """Tell a bad prompt from a bad server, by asking for one token that it should give."""
        if isinstance(failure, Rejected) and self._answered_content:
            return
        failed = time.monotonic()
        with self._diagnosing:
            if self._endpoint.last_reply > failed:
                return
            content = self._answered_content or _content((BLANK, "Describe the image."), data_url)
            request = functools.partial(self._request, content, _Question(1, question.log_probs))
            try:
                self._endpoint.send(request, most_tries=2)
            except ExampleError:
                kind = UsageError if isinstance(failure, Rejected) else VlmcompError
                reason = kind(f"{failure} It fails other requests too, so the run stops.")
                self._endpoint.stop(reason)
                raise reason from None


def data_url(picture: Picture) -> str:
    """Lossless, so that the server gets the pixels that a local model would."""
    image = picture.open().copy()
    # A server might apply a colour profile, a rotation or a transparent colour a second time.
    image.info = {}
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _content(parts: Sequence[Part], url_of: Callable[[Picture], str]) -> list[ContentPart]:
    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": url_of(part)}}
        for part in parts
        if part != ""
    ]
