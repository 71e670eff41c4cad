"""Finding out whether a server shows the model the demonstrations as they were sent."""

import threading
from collections.abc import Callable
from dataclasses import replace

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.picture import BLANK, Picture
from pytest_vlmcomp.models.served.replies import Completion
from pytest_vlmcomp.prompting.prompt import Prompt

_BEFORE, _AFTER = "Here is a picture.", "Name its colour in one word."
_BARE = Prompt((), (_BEFORE, _AFTER))
# One and the same prompt to a server that gathers the pictures in one place.
_BETWEEN = Prompt((), (_BEFORE, BLANK, _AFTER))
_LAST = Prompt((), (_BEFORE, _AFTER, BLANK))
_UNKNOWN = Completion("", finished=False, top_tokens=None)
_LEAST_NOISE = 0.01
_CLEAR_GAP = 0.25
"""More than rounding to 16 bits usually moves a log-probability."""


class Probe:
    """`ask` gets one token, with or without log-probabilities, or None if the server will not."""

    def __init__(self, ask: Callable[[Prompt, bool], Completion | None], url: str) -> None:
        self.notes: list[str] = []
        self._ask, self._url = ask, url
        self._counts_tokens: bool | None = None
        self._whole: dict[int, tuple[int, int]] = {}
        """By number of pictures, the most characters and tokens that were seen to arrive whole."""
        self._lock = threading.Lock()

    def check(self, prompt: Prompt, completion: Completion) -> None:
        """Raise UsageError if the prompt was changed. Only the longest so far costs requests."""
        if not prompt.prefix:
            return
        size = len(prompt.text), completion.prompt_tokens
        with self._lock:
            if self._counts_tokens is None:
                self._counts_tokens = self._calibrate()
            most = self._whole.get(len(prompt.pictures), (0, 0))
            record = max(size[0], most[0]), max(size[1], most[1])
            if record != most:
                self._check_whole(prompt, completion.prompt_tokens)
                self._whole[len(prompt.pictures)] = record

    def _calibrate(self) -> bool:
        """Check the order of the parts, and return whether the server's token counts mean much."""
        bare, first, last, again = (
            self._ask(prompt, True) or self._ask(prompt, False) or _UNKNOWN
            for prompt in (_BARE, _BETWEEN, _LAST, _BETWEEN)
        )
        noise, moved = max(_gap(first, again), _LEAST_NOISE), _gap(last, again)
        if moved <= noise < min(_gap(bare, again), _gap(bare, last)) / 10:
            raise UsageError(
                f"The server at {self._url} moves a prompt's images away from their text, so no "
                "demonstration stays whole. Use --shots 0, or give the server a chat template that "
                "keeps the order (vLLM: one for plain strings, with --interleave-mm-strings)."
            )
        if moved < max(3 * noise, _CLEAR_GAP):
            self._note("keeps each image beside its text", "log-probabilities")
        return 0 < bare.prompt_tokens < first.prompt_tokens == again.prompt_tokens

    def _check_whole(self, prompt: Prompt, tokens: int) -> None:
        """Servers drop from the front: its first part and first picture must add tokens."""
        parts = [part for part in prompt.prefix if part != ""]
        pictures = [place for place, part in enumerate(parts) if isinstance(part, Picture)]
        for place in {0, *pictures[:1]}:
            shorter = replace(prompt, prefix=(*parts[:place], *parts[place + 1 :]))
            reply = self._ask(shorter, False) if self._counts_tokens and tokens else None
            if not (reply and reply.prompt_tokens):
                self._note("keeps every demonstration", "token counts")
            elif reply.prompt_tokens >= tokens:
                raise UsageError(
                    f"The server at {self._url} drops demonstrations: it reads {tokens:,} tokens "
                    f"of a prompt, and {reply.prompt_tokens:,} of a shorter one. Use fewer shots, "
                    "or start the server with a longer context (Ollama: OLLAMA_CONTEXT_LENGTH)."
                )

    def _note(self, claim: str, evidence: str) -> None:
        note = f"Could not check that the server {claim}: it gave no usable {evidence}."
        if note not in self.notes:
            self.notes.append(note)


def _gap(one: Completion, other: Completion) -> float:
    """The most that a first token's log-probability is known to differ."""
    a, b = dict(one.top_tokens or ()), dict(other.top_tokens or ())
    if min(len(a), len(b)) < 2:
        return 0.0
    least_a, least_b = min(a.values()), min(b.values())
    return max(abs(a.get(token, least_a) - b.get(token, least_b)) for token in a | b)
