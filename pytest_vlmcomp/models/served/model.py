"""A model behind an OpenAI-compatible chat completions route."""

import base64
import functools
import io
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache

from pytest_vlmcomp.errors import ExampleError, UsageError, VlmcompError
from pytest_vlmcomp.examples.picture import BLANK, Picture
from pytest_vlmcomp.models.served import faults
from pytest_vlmcomp.models.served.address import read_address
from pytest_vlmcomp.models.served.endpoint import Endpoint
from pytest_vlmcomp.models.served.faults import Rejected, Unanswered, Unsupported
from pytest_vlmcomp.models.served.probe import Probe
from pytest_vlmcomp.models.served.replies import (
    CHAT_ROUTE,
    Completion,
    log_probs_of,
    read_completion,
)
from pytest_vlmcomp.models.served.schedule import lanes_of, send_all
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.prompting.prompt import Part, Prompt, Reply

TOP_LOG_PROBS = 20
"""The most that the hosted API and vLLM give by default."""
_REMEMBERED_PROMPTS = 8192
_REMEMBERED_DEMONSTRATIONS = 256
_OWN_FIELDS = {"model", "messages", "stream", "n", "logprobs"}
_TOKEN_LIMITS = {"max_tokens", "max_completion_tokens"}
_REASONING_FIELDS = {*_TOKEN_LIMITS, "reasoning_effort", "chat_template_kwargs"}
"""A preset that sets one of these has decided whether the model may reason."""
# Unasked, since a template that opens the reasoning itself leaves no sign of it in a short reply.
_DEFAULT_FIELDS = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}

_Messages = list[Any]


@dataclass(frozen=True, slots=True)
class _Question:
    max_tokens: int | None
    log_probs: bool = False


class ServedModel:
    """Meets AnsweringModel, GeneratingModel, HasNotes and CountsUsage. Making one sends nothing."""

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
        self._remembered: LRUCache[tuple[Prompt, _Question], Completion | Exception]
        self._remembered = LRUCache(_REMEMBERED_PROMPTS)
        self._probe = Probe(self._peek, self._endpoint.address.url)
        self.notes = self._probe.notes
        self._cached_prefix: tuple[Part, ...] | None = None
        self._cures: dict[str, object] = {}
        self._gives_log_probs = False
        self._answered: _Messages | None = None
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
                completion = self._complete(self._messages(prompt, query_url), question)
                self._probe.check(prompt, completion)
                results[prompt] = completion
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
        send_lanes = functools.partial(send_all, send, self._spec.concurrency, self._endpoint)
        lanes = lanes_of(prompts)
        try:
            if prompts[0].prefix != self._cached_prefix:
                # Alone, so that a wrong setting costs one request and the demonstrations are
                # in the server's cache before the rest arrive.
                send_lanes([[lanes[0].pop(0)]])
                self._cached_prefix = prompts[0].prefix
            send_lanes(lanes)
        except VlmcompError as error:
            self._endpoint.stop(error)
            raise

    def _messages(self, prompt: Prompt, query_url: Callable[[Picture], str]) -> _Messages:
        content = _content(prompt.prefix, self._demonstration_url)
        user = {"role": "user", "content": content + _content(prompt.query, query_url)}
        return [{"role": "system", "content": prompt.system}, user] if prompt.system else [user]

    def _complete(self, messages: _Messages, question: _Question) -> Completion:
        try:
            completion = self._ask(messages, question)
        except (Rejected, Unanswered) as failure:
            self._stop_unless_serving(failure, question)
            raise
        self._answered = messages
        return completion

    def _ask(self, messages: _Messages, question: _Question) -> Completion:
        tried = {*self._cures, *self._spec.load_options}
        try:
            return self._post(messages, question)
        except Unsupported as fault:
            # A cure after the first answer would score some rows in one way and some in another.
            is_late = self._answered and fault.cure.keys() - self._cures.keys()
            if fault.cure.keys() <= tried or is_late:
                raise
            self._cures = self._cures | fault.cure
        except faults.ContextOverflow:
            if question.max_tokens in (None, 1):
                raise
            # With no limit, a server gives the reply whatever room the prompt leaves.
            question = _Question(max_tokens=None)
        return self._ask(messages, question)

    def _peek(self, prompt: Prompt, log_probs: bool) -> Completion | None:
        messages = self._messages(prompt, data_url)
        with suppress(ExampleError, Unsupported):
            return self._post(messages, _Question(1, log_probs))
        return None

    def _fields(self, question: _Question) -> dict[str, Any]:
        """The preset's options win, and null leaves a field out."""
        own = dict(self._spec.load_options)
        top = own.pop("top_logprobs", TOP_LOG_PROBS)
        if question.log_probs:
            own = {name: own[name] for name in own.keys() - _TOKEN_LIMITS}
            own |= {"logprobs": True, "top_logprobs": top}
        if not own.keys() & _TOKEN_LIMITS:
            limit = "max_completion_tokens" if "max_tokens" in self._cures else "max_tokens"
            own[limit] = question.max_tokens
        fields = _DEFAULT_FIELDS | self._cures | own
        return {name: value for name, value in fields.items() if value is not None}

    def _post(self, messages: _Messages, question: _Question, **patience: int) -> Completion:
        body = {"model": self._spec.source, "messages": messages, **self._fields(question)}
        read = functools.partial(self._read, question)
        return self._endpoint.post(CHAT_ROUTE, body, read, **patience)

    def _read(self, question: _Question, content: bytes) -> Completion:
        completion = read_completion(self._endpoint, content)
        if completion.reasoned:
            if question.log_probs or not self._spec.load_options.keys() & _REASONING_FIELDS:
                raise faults.reasons_first(self._endpoint.address)
            if not completion.finished:
                raise Rejected(
                    f"{self._spec.name} spent its tokens on reasoning. Give it more in its preset, "
                    f"as in `{faults.ROOM_TO_REASON}`."
                )
        if question.log_probs:
            if completion.top_tokens is None and not self._gives_log_probs:
                raise faults.no_log_probs(self._endpoint.address)
            if completion.top_tokens is None:
                raise faults.Setback("left out the log-probabilities", faults.COSTLY)
            self._gives_log_probs = True
        return completion

    def _stop_unless_serving(self, failure: ExampleError, question: _Question) -> None:
        """Tell a bad prompt from a bad server, by asking for one token that it should give."""
        if isinstance(failure, Rejected) and self._answered:
            return
        failed = time.monotonic()
        with self._diagnosing:
            if self._endpoint.last_reply > failed:
                return
            trivial = Prompt((), (BLANK, "Describe the image."))
            messages = self._answered or self._messages(trivial, data_url)
            try:
                self._post(messages, _Question(1, question.log_probs), most_tries=2)
            except ExampleError:
                kind = UsageError if isinstance(failure, Rejected) else VlmcompError
                reason = kind(f"{failure} It fails other requests too, so the run stops.")
                self._endpoint.stop(reason)
                raise reason from None


def data_url(picture: Picture) -> str:
    """Lossless, so that the server gets the pixels that a local model would."""
    buffer = io.BytesIO()
    picture.open().save(buffer, "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _content(parts: Sequence[Part], url_of: Callable[[Picture], str]) -> list[dict[str, Any]]:
    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": url_of(part)}}
        for part in parts
        if part != ""
    ]
