"""A model behind an OpenAI-compatible chat completions route."""

import functools
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from cachetools import LRUCache, cached

from pytest_vlmcomp.errors import ExampleError, UsageError, VlmcompError
from pytest_vlmcomp.examples.picture import BLANK, Picture
from pytest_vlmcomp.models.served import faults, replies
from pytest_vlmcomp.models.served.address import Address
from pytest_vlmcomp.models.served.endpoint import RETRIES, Endpoint
from pytest_vlmcomp.models.served.faults import Rejected, Unanswered, Unsupported
from pytest_vlmcomp.models.served.images import data_url
from pytest_vlmcomp.models.served.probe import Probe
from pytest_vlmcomp.models.served.replies import Completion, Decoding
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.prompting.prompt import Part, Prompt, Reply

TOP_LOG_PROBS = 20
"""The most that the hosted API and vLLM give by default."""
_IMAGE_CACHE_BYTES = 256 * 2**20
"""More than a server takes in one request, so that demonstrations are encoded only once."""
_RESERVED_FIELDS = {"model", "messages", "stream", "n", "logprobs"}
_TOKEN_LIMITS = {"max_tokens", "max_completion_tokens"}
_REASONING_FIELDS = {*_TOKEN_LIMITS, "reasoning_effort", "chat_template_kwargs"}
"""A preset that sets one of these has decided whether the model may reason."""
# Thinking is off from the start: if the chat template opens it, a short reply shows no sign of it.
_DEFAULT_FIELDS = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}


class ServedModel:
    """An AnsweringModel and a GeneratingModel. Making one sends no request."""

    def __init__(self, spec: ModelSpec) -> None:
        if spec.raw_paper_prompts:
            raise UsageError(
                f"{spec.name} cannot have raw_paper_prompts: a server applies its chat template."
            )
        if reserved := spec.load_options.keys() & _RESERVED_FIELDS:
            raise UsageError(f"The load_options of {spec.name} cannot set {min(reserved)!r}.")
        self._spec = spec
        self._endpoint = Endpoint(Address(spec.base_url, "--vlm-base-url"))
        self._data_url = cached(LRUCache(_IMAGE_CACHE_BYTES, len), lock=threading.Lock())(data_url)
        self._results = LRUCache[tuple[Prompt, Decoding], Completion | Exception](maxsize=8192)
        """After a failure the runner asks again in smaller batches, which must send no request."""
        self._failed_calls: set[object] = set()
        """A call that failed is repeated only by a test's rerun, which resends what failed."""
        self._probe = Probe(self._ask_for_probe, self._endpoint.address.url)
        self.notes = self._probe.notes
        self._last_prefix: tuple[Part, ...] | None = None
        self._adjustments: dict[str, Any] = {}
        """Changes to the requests that the server's errors have called for."""
        self._gives_log_probs = False
        self._last_answered: Prompt | None = None
        self._diagnosing = threading.Lock()

    def answer_log_probs(
        self, prompts: Sequence[Prompt], answers: Sequence[str]
    ) -> list[list[float] | None]:
        completions = self._complete_all(prompts, Decoding(max_tokens=1, log_probs=True))
        return [replies.log_probs_of(answers, each.top_tokens or ()) for each in completions]

    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[Reply]:
        completions = self._complete_all(prompts, Decoding(max_new_tokens))
        return [Reply(each.text, each.finished) for each in completions]

    def take_usage(self) -> Mapping[str, int]:
        return self._endpoint.take_usage()

    def _complete_all(self, prompts: Sequence[Prompt], decoding: Decoding) -> Iterator[Completion]:
        """Send the prompts that have no result yet. Raise the first prompt's error, if any."""
        call = (decoding, *prompts)
        results = {p: self._results[p, decoding] for p in prompts if (p, decoding) in self._results}
        if call in self._failed_calls:
            results = {p: result for p, result in results.items() if isinstance(result, Completion)}

        def send(prompt: Prompt) -> None:
            try:
                results[prompt] = self._complete(prompt, decoding)
            except VlmcompError:
                raise
            except Exception as error:
                # The traceback would keep the encoded pictures alive.
                results[prompt] = error.with_traceback(None)

        new = [prompt for prompt in dict.fromkeys(prompts) if prompt not in results]
        try:
            unsent = new
            if new and new[0].prefix != self._last_prefix:
                # The first goes alone, so that a wrong setting costs one request and the
                # demonstrations are in the server's cache before the rest arrive.
                _send_all(new[:1], send, 1, self._endpoint)
                self._last_prefix = new[0].prefix
                unsent = sorted(new[1:], key=lambda prompt: prompt.pictures != new[0].pictures)
            _send_all(unsent, send, self._spec.concurrency, self._endpoint)
        except VlmcompError as error:
            self._endpoint.stop(error)
            answered = any(isinstance(results.get(prompt), Completion) for prompt in new)
            if isinstance(error, UsageError) or not answered:
                raise
            # Stopping now would lose this batch's finished rows. The next batch stops the run.
            for prompt in new:
                results.setdefault(prompt, Unanswered(str(error)))
        finally:
            for prompt, result in results.copy().items():
                self._results[prompt, decoding] = result

        for prompt in prompts:
            result = results[prompt]
            if isinstance(result, Exception):
                self._failed_calls.add(call)
                raise result
            yield result

    def _complete(self, prompt: Prompt, decoding: Decoding) -> Completion:
        try:
            completion = self._ask(prompt, decoding)
        except (Rejected, Unanswered) as failure:
            self._stop_unless_serving(failure, decoding)
            raise
        self._last_answered = prompt
        self._probe.check(prompt, completion)
        return completion

    def _ask(self, prompt: Prompt, decoding: Decoding, retries: int = RETRIES) -> Completion:
        """Send a request, and again with other fields if the server's error suggests some."""
        tried = {*self._adjustments, *self._spec.load_options}
        read = functools.partial(self._read, decoding)
        try:
            body = self._body(prompt, decoding)
            return self._endpoint.post(replies.CHAT_ROUTE, body, read, retries)
        except Unsupported as fault:
            # A change after the first answer would score some rows in one way and some in another.
            # Only a minimum of output tokens is harmless.
            new = fault.instead.keys() - self._adjustments.keys() - {"least_tokens"}
            if fault.instead.keys() <= tried or (new and self._last_answered):
                raise
            self._adjustments = self._adjustments | fault.instead
        except faults.ContextOverflow:
            if decoding.max_tokens in (None, 1):
                raise
            # With no limit, a server gives the reply whatever room the prompt leaves.
            decoding = Decoding(max_tokens=None)
        return self._ask(prompt, decoding, retries)

    def _ask_for_probe(self, prompt: Prompt, decoding: Decoding) -> Completion | None:
        with suppress(ExampleError, Unsupported):
            return self._ask(prompt, decoding)
        return None

    def _body(self, prompt: Prompt, decoding: Decoding) -> dict[str, Any]:
        """The preset's options override the others, and a null option leaves its field out."""
        fields = {**_DEFAULT_FIELDS, **self._adjustments, **self._spec.load_options}
        top, least = fields.pop("top_logprobs", TOP_LOG_PROBS), fields.pop("least_tokens", 1)
        if decoding.log_probs:
            fields = {name: fields[name] for name in fields.keys() - _TOKEN_LIMITS}
            fields |= {"logprobs": True, "top_logprobs": top}
        if decoding.log_probs or not self._spec.load_options.keys() & _TOKEN_LIMITS:
            limit = "max_completion_tokens" if "max_tokens" in self._adjustments else "max_tokens"
            fields[limit] = decoding.max_tokens and max(decoding.max_tokens, least)
        system = [{"role": "system", "content": prompt.system}] if prompt.system else []
        user = {"role": "user", "content": _content(prompt.parts, self._data_url)}
        fields |= {"model": self._spec.source, "messages": [*system, user]}
        return {name: value for name, value in fields.items() if value is not None}

    def _read(self, decoding: Decoding, content: bytes) -> Completion:
        completion = replies.read_completion(self._endpoint, content)
        if completion.reasoned:
            if decoding.log_probs or not self._spec.load_options.keys() & _REASONING_FIELDS:
                raise faults.reasons_first(self._endpoint.address)
            if not completion.finished:
                raise Rejected(
                    f"{self._spec.name} spent its tokens on reasoning. Give it more in its preset, "
                    f"as in `{faults.ROOM_TO_REASON}`."
                )
        if decoding.log_probs and completion.top_tokens is None:
            if self._gives_log_probs:
                raise faults.BadReply(self._endpoint.address, "left out the log-probabilities")
            raise faults.no_log_probs(self._endpoint.address)
        if decoding.log_probs:
            self._gives_log_probs = True
        return completion

    def _stop_unless_serving(self, failure: ExampleError, decoding: Decoding) -> None:
        """Stop the run if the server also fails a prompt that it answered, or a trivial one."""
        if isinstance(failure, Rejected) and self._last_answered:
            return
        failed = time.monotonic()
        with self._diagnosing:
            if self._endpoint.last_reply > failed:
                return
            prompt = self._last_answered or Prompt((), (BLANK, "Describe the image."))
            try:
                self._ask(prompt, Decoding(1, decoding.log_probs), retries=1)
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


def _send_all(
    prompts: Sequence[Prompt], send: Callable[[Prompt], None], concurrency: int, endpoint: Endpoint
) -> None:
    """Call `send` on every prompt. The first exception ends the call, as does a frozen server.

    A thread keeps to one group of prompts with the same pictures, since some servers have a cache
    for each slot. Idle threads join a group only after its first reply, when its pictures are
    cached.
    """
    groups: dict[object, list[Prompt]] = {}
    for prompt in prompts:
        groups.setdefault((prompt.prefix, prompt.pictures), []).append(prompt)
    # A job is an iterator over a group, which threads share, and how many more threads it can use.
    jobs: SimpleQueue[tuple[Iterator[Prompt], int] | None] = SimpleQueue()
    for group in groups.values():
        jobs.put((iter(group), len(group) - 1))
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

    def work() -> None:
        try:
            while job := jobs.get():
                unsent, helpers = job
                for prompt in unsent:
                    send(prompt)
                    outcomes.put(None)
                    for _ in range(helpers):
                        jobs.put((unsent, 0))
                    helpers = 0
        except BaseException as error:
            outcomes.put(error)

    threads, unanswered = min(concurrency, len(prompts)), len(prompts)
    try:
        for _ in range(threads):
            # Daemons, unlike a pool's threads, let Ctrl-C end the process while a request hangs.
            threading.Thread(target=work, daemon=True).start()
        while unanswered:
            try:
                if error := outcomes.get(timeout=endpoint.silence):
                    raise error
                unanswered -= 1
            except Empty:
                endpoint.check_alive()
    finally:
        for group in groups.values():
            group.clear()
        for _ in range(threads):
            jobs.put(None)
