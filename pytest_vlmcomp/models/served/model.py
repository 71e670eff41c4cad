"""A model behind an OpenAI-compatible chat completions route."""

import functools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from cachetools import LRUCache

from pytest_vlmcomp.errors import ExampleError, UsageError, VlmcompError
from pytest_vlmcomp.examples.picture import BLANK, Picture
from pytest_vlmcomp.models.served import faults
from pytest_vlmcomp.models.served.address import read_address
from pytest_vlmcomp.models.served.endpoint import RETRIES, Endpoint
from pytest_vlmcomp.models.served.faults import Rejected, Unanswered, Unsupported
from pytest_vlmcomp.models.served.images import data_url
from pytest_vlmcomp.models.served.probe import Probe
from pytest_vlmcomp.models.served.replies import (
    CHAT_ROUTE,
    Completion,
    Query,
    log_probs_of,
    read_completion,
)
from pytest_vlmcomp.models.served.schedule import send_all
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
# Thinking is off from the start: if the chat template opens it, a short reply shows no sign of it.
_DEFAULT_FIELDS: dict[str, Any] = {
    "temperature": 0,
    "chat_template_kwargs": {"enable_thinking": False},
}

_Messages = list[Any]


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
        # After a failure the runner asks again in smaller batches, which must send no request.
        self._remembered: LRUCache[tuple[Prompt, Query], Completion | Exception]
        self._remembered = LRUCache(_REMEMBERED_PROMPTS)
        self._failed_calls: set[object] = set()
        """The same call comes again only when a test is rerun, and then its failures are resent."""
        self._probe = Probe(self._ask_for_probe, self._endpoint.address.url)
        self.notes = self._probe.notes
        self._cached_prefix: tuple[Part, ...] | None = None
        self._adjustments: dict[str, Any] = {}
        """Changes to the requests that the server's errors have called for."""
        self._gives_log_probs = False
        self._answered: _Messages | None = None
        self._diagnosing = threading.Lock()

    def answer_log_probs(
        self, prompts: Sequence[Prompt], answers: Sequence[str]
    ) -> list[list[float] | None]:
        completions = self._complete_all(prompts, Query(max_tokens=1, log_probs=True))
        return [log_probs_of(answers, completion.top_tokens or ()) for completion in completions]

    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[Reply]:
        completions = self._complete_all(prompts, Query(max_new_tokens))
        return [Reply(completion.text, completion.finished) for completion in completions]

    def take_usage(self) -> Mapping[str, int]:
        return self._endpoint.take_usage()

    def _complete_all(self, prompts: Sequence[Prompt], query: Query) -> list[Completion]:
        is_rerun = (query, *prompts) in self._failed_calls
        results = {
            prompt: result
            for prompt in prompts
            if (result := self._remembered.get((prompt, query))) is not None
            and not (is_rerun and isinstance(result, Exception))
        }
        url_of = functools.cache(data_url)

        def send(prompt: Prompt) -> None:
            try:
                completion = self._complete(self._messages(prompt, url_of), query)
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
                self._remembered[prompt, query] = result

        completions = []
        for prompt in prompts:
            result = results[prompt]
            if isinstance(result, Exception):
                self._failed_calls.add((query, *prompts))
                raise result
            completions.append(result)
        return completions

    def _send_all(self, prompts: list[Prompt], send: Callable[[Prompt], None]) -> None:
        if not prompts:
            return
        try:
            if prompts[0].prefix != self._cached_prefix:
                # Alone, so that a wrong setting costs one request and the demonstrations are
                # in the server's cache before the rest arrive.
                send_all(prompts[:1], send, 1, self._endpoint)
                first, *rest = prompts
                self._cached_prefix = first.prefix
                prompts = sorted(rest, key=lambda prompt: prompt.pictures != first.pictures)
            send_all(prompts, send, self._spec.concurrency, self._endpoint)
        except VlmcompError as error:
            self._endpoint.stop(error)
            raise

    def _messages(self, prompt: Prompt, url_of: Callable[[Picture], str]) -> _Messages:
        content = _content(prompt.prefix, self._demonstration_url)
        user = {"role": "user", "content": content + _content(prompt.query, url_of)}
        return [{"role": "system", "content": prompt.system}, user] if prompt.system else [user]

    def _complete(self, messages: _Messages, query: Query) -> Completion:
        try:
            completion = self._ask(messages, query)
        except (Rejected, Unanswered) as failure:
            self._stop_unless_serving(failure, query)
            raise
        self._answered = messages
        return completion

    def _ask(self, messages: _Messages, query: Query, retries: int = RETRIES) -> Completion:
        """Send a request, and again with other fields if the server's error suggests some."""
        tried = {*self._adjustments, *self._spec.load_options}
        body = {"model": self._spec.source, "messages": messages, **self._fields(query)}
        read = functools.partial(self._read, query)
        try:
            return self._endpoint.post(CHAT_ROUTE, body, read, retries)
        except Unsupported as fault:
            # A change after the first answer would score some rows in one way and some in another.
            new = fault.instead.keys() - self._adjustments.keys() - {"least_tokens"}
            if fault.instead.keys() <= tried or (new and self._answered):
                raise
            self._adjustments = self._adjustments | fault.instead
        except faults.ContextOverflow:
            if query.max_tokens in (None, 1):
                raise
            # With no limit, a server gives the reply whatever room the prompt leaves.
            query = Query(max_tokens=None)
        return self._ask(messages, query, retries)

    def _ask_for_probe(self, prompt: Prompt, query: Query) -> Completion | None:
        with suppress(ExampleError, Unsupported):
            return self._ask(self._messages(prompt, data_url), query)
        return None

    def _fields(self, query: Query) -> dict[str, Any]:
        """The preset's options win, and null leaves a field out."""
        fields = _DEFAULT_FIELDS | self._adjustments | dict(self._spec.load_options)
        top, least = fields.pop("top_logprobs", TOP_LOG_PROBS), fields.pop("least_tokens", 1)
        if query.log_probs:
            fields = {name: fields[name] for name in fields.keys() - _TOKEN_LIMITS}
            fields |= {"logprobs": True, "top_logprobs": top}
        if query.log_probs or not self._spec.load_options.keys() & _TOKEN_LIMITS:
            limit = "max_completion_tokens" if "max_tokens" in self._adjustments else "max_tokens"
            fields[limit] = query.max_tokens and max(query.max_tokens, least)
        return {name: value for name, value in fields.items() if value is not None}

    def _read(self, query: Query, content: bytes) -> Completion:
        completion = read_completion(self._endpoint, content)
        if completion.reasoned:
            if query.log_probs or not self._spec.load_options.keys() & _REASONING_FIELDS:
                raise faults.reasons_first(self._endpoint.address)
            if not completion.finished:
                raise Rejected(
                    f"{self._spec.name} spent its tokens on reasoning. Give it more in its preset, "
                    f"as in `{faults.ROOM_TO_REASON}`."
                )
        if query.log_probs:
            if completion.top_tokens is None and not self._gives_log_probs:
                raise faults.no_log_probs(self._endpoint.address)
            if completion.top_tokens is None:
                raise faults.BadReply(self._endpoint.address, "left out the log-probabilities")
            self._gives_log_probs = True
        return completion

    def _stop_unless_serving(self, failure: ExampleError, query: Query) -> None:
        """Stop the run if the server also fails a prompt that it answered, or a trivial one."""
        if isinstance(failure, Rejected) and self._answered:
            return
        failed = time.monotonic()
        with self._diagnosing:
            if self._endpoint.last_reply > failed:
                return
            trivial = Prompt((), (BLANK, "Describe the image."))
            messages = self._answered or self._messages(trivial, data_url)
            try:
                self._ask(messages, Query(1, query.log_probs), retries=1)
            except ExampleError:
                kind = UsageError if isinstance(failure, Rejected) else VlmcompError
                reason = kind(f"{failure} It fails other requests too, so the run stops.")
                self._endpoint.stop(reason)
                raise reason from None


def _content(parts: Sequence[Part], url_of: Callable[[Picture], str]) -> list[dict[str, Any]]:
    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": url_of(part)}}
        for part in parts
        if part != ""
    ]
