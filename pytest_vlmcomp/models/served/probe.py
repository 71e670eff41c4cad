"""Checking that a server shows the model its images, and the demonstrations as they were sent."""

import re
import threading
from collections.abc import Callable
from dataclasses import replace

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.picture import BLANK, SCENE_SCHEME, Picture
from pytest_vlmcomp.models.served.replies import Completion, Decoding
from pytest_vlmcomp.prompting.prompt import Prompt

_RED = Picture("red", f"{SCENE_SCHEME}red square 192 192 180")
_BLUE = Picture("blue", f"{SCENE_SCHEME}blue circle 192 192 180")
_BEFORE, _AFTER = "Here is a picture.", "Name its colour in one word."
_LOG_PROBS = Decoding(max_tokens=1, log_probs=True)
_IMAGE_TESTS = (
    (_AFTER, _LOG_PROBS),
    (_AFTER, Decoding(max_tokens=16)),
    # For a model that was tuned to reply with nothing but a letter.
    ("Which is it? Answer A or B.\nA. a red square\nB. a blue circle", Decoding(max_tokens=16)),
)
_TEXT_ONLY = Prompt((), (_BEFORE, _AFTER))
# These two are the same prompt to a server that gathers the pictures in one place.
_IMAGE_BETWEEN = Prompt((), (_BEFORE, BLANK, _AFTER))
_IMAGE_LAST = Prompt((), (_BEFORE, _AFTER, BLANK))
_NO_REPLY = Completion("", finished=False, top_tokens=None)
_LEAST_NOISE = 0.01
_CLEAR_GAP = 0.25
"""Rounding to 16 bits usually moves a log-probability by less than this."""


class Probe:
    """`ask` returns the server's completion, or None if it will not give one."""

    def __init__(self, ask: Callable[[Prompt, Decoding], Completion | None], url: str) -> None:
        self.notes: list[str] = []
        self._ask, self._url = ask, url
        self._has_checked_images = False
        self._counts_tokens: bool | None = None
        self._longest: dict[int, tuple[int, int]] = {}
        """For each number of pictures, the most characters and tokens known to arrive uncut."""
        self._lock = threading.Lock()

    def check(self, prompt: Prompt, completion: Completion) -> None:
        """Raise UsageError if the server changes prompts such as this one."""
        with self._lock:
            if not self._has_checked_images:
                self._check_images()
                self._has_checked_images = True
            if not prompt.prefix:
                return
            if self._counts_tokens is None:
                self._counts_tokens = self._check_order()
            characters, tokens = self._longest.get(len(prompt.pictures), (0, 0))
            longest = max(len(prompt.text), characters), max(completion.prompt_tokens, tokens)
            if longest != (characters, tokens):
                self._check_whole(prompt, completion.prompt_tokens)
                self._longest[len(prompt.pictures)] = longest

    def _check_images(self) -> None:
        """The replies to two images must differ by more than two replies to the same image do."""
        was_answered = False
        for question, decoding in _IMAGE_TESTS:
            red, blue = (Prompt((), (image, question)) for image in (_RED, _BLUE))
            if first := self._ask(red, decoding):
                others = [reply for p in (blue, red, blue) if (reply := self._ask(p, decoding))]
                if len(others) == 3 and _tells_apart(first, *others):
                    return
                was_answered = True
        if was_answered:
            raise UsageError(
                f"The model at {self._url} ignores images: its replies do not tell a red square "
                "from a blue circle. Serve a vision model, with its image encoder (llama.cpp: "
                "--mmproj) and a chat template that has a place for images."
            )
        self._note("uses the images", "replies")

    def _check_order(self) -> bool:
        """Check that images stay in place. Return whether the server's token counts are usable."""
        bare, first, last, again = (
            self._ask(prompt, _LOG_PROBS) or self._ask(prompt, Decoding(max_tokens=1)) or _NO_REPLY
            for prompt in (_TEXT_ONLY, _IMAGE_BETWEEN, _IMAGE_LAST, _IMAGE_BETWEEN)
        )
        # Moving the image has no effect beyond noise, although removing it has a clear one.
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
        """Servers drop from the front, so the first part and the first picture must add tokens."""
        parts = [part for part in prompt.prefix if part != ""]
        pictures = [place for place, part in enumerate(parts) if isinstance(part, Picture)]
        can_count = self._counts_tokens and tokens
        for place in {0, *pictures[:1]}:
            shorter = replace(prompt, prefix=(*parts[:place], *parts[place + 1 :]))
            reply = self._ask(shorter, Decoding(max_tokens=1)) if can_count else None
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


def _tells_apart(red: Completion, blue: Completion, red2: Completion, blue2: Completion) -> bool:
    noise = max(_gap(red, red2), _gap(blue, blue2))
    if min(_gap(red, blue), _gap(red2, blue2)) > 5 * noise + 1e-4:
        return True
    # A server that samples words its replies differently each time, so a colour is enough.
    said = [
        set(re.findall(r"\b(?:red|blue)\b", reply.text.lower())) or {reply.text.strip()}
        for reply in (red, blue, red2, blue2)
    ]
    return said[0] == said[2] != said[1] == said[3]


def _gap(one: Completion, other: Completion) -> float:
    """The largest difference in a token's log-probability that the two top lists prove."""
    a, b = dict(one.top_tokens or ()), dict(other.top_tokens or ())
    if min(len(a), len(b)) < 2:
        return 0.0
    least_a, least_b = min(a.values()), min(b.values())
    return max(abs(a.get(token, least_a) - b.get(token, least_b)) for token in a | b)
