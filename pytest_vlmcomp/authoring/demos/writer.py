"""Asking the chat model for a caption, and reading one out of its reply."""

import re
from dataclasses import dataclass
from functools import partial

from pytest_vlmcomp.authoring.demos.folder import Folder
from pytest_vlmcomp.authoring.demos.prompts import SYSTEM
from pytest_vlmcomp.errors import ExampleError
from pytest_vlmcomp.examples.example import words_of
from pytest_vlmcomp.models.served.endpoint import Endpoint
from pytest_vlmcomp.models.served.faults import Refused
from pytest_vlmcomp.models.served.replies import CHAT_ROUTE, read_completion
from pytest_vlmcomp.prompting.prompt import Reply
from pytest_vlmcomp.tables.cells import check_caption, tidy

TRIES = 3
MAX_LENGTH = 500

_REFUSAL = re.compile(
    r"(?i)^\W*(sorry|unfortunately|apologies|as an ai|as a language model|unable to)\b"
    r"|\b(this|that|your) request\b"
    # A caption does not speak of its writer. A bare "I" may be a numeral.
    r"|\bI(['\u2019][md]| (am|can|cannot|do|don|will|won|would|must|refuse|apologi[sz]e))\b"
)
_SMALL_TALK = re.compile(
    r"(?i)^((sure|certainly|of course|okay|absolutely|yes)([!,.]\s*|$))?"
    r"((here(['\u2019]s| is)|how about)\b[^:]*:\s*)?"
    r"((counter|negative)?[ -]?caption:\s*)?"
)
_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}


class Unusable(ExampleError):
    """A reply that cannot go in a set. Asking again may give one that can."""


@dataclass(frozen=True, slots=True)
class Writer:
    endpoint: Endpoint
    model: str
    folder: Folder

    def caption(self, prompt: str, *, unlike: str | None = None) -> str:
        request = {"model": self.model, "system": SYSTEM, "prompt": prompt}
        if saved := self.folder.saved_reply(request):
            return saved["caption"]
        for _ in range(TRIES):
            try:
                reply = ask(self.endpoint, self.model, SYSTEM, prompt)
                caption = read_caption(reply, unlike=unlike)
                self.folder.save_reply(request, {"caption": caption})
                return caption
            except (Unusable, Refused) as error:
                cause = str(error)
        kind = "caption" if unlike is None else "counter-caption"
        raise Unusable(f"No usable {kind} in {TRIES} tries; in the last, {cause}")


def ask(endpoint: Endpoint, model: str, system: str, prompt: str) -> Reply:
    # The server's own temperature stands, so that a second try can differ from the first.
    messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
    body = {"model": model, "messages": messages}
    completion = endpoint.post(CHAT_ROUTE, body, partial(read_completion, endpoint))
    return Reply(completion.text, completion.finished)


def read_caption(reply: Reply, *, unlike: str | None = None) -> str:
    """Raise Unusable unless it is clear which of the reply's words are the caption."""
    text = reply.text.rpartition("</think>")[2]
    shown = f"{tidy(text)!r:.120}"
    if not reply.finished:
        raise Unusable(f"the reply was cut off: {shown}")
    if _REFUSAL.search(text):
        raise Unusable(f"the model refused: {shown}")
    lines = [line for line in map(_unwrapped, text.splitlines()) if any(map(str.isalpha, line))]
    if not lines:
        raise Unusable("the caption is empty")
    if len(lines) > 1 or len(lines[0]) > MAX_LENGTH:
        raise Unusable(f"the reply is more than one caption: {shown}")
    try:
        caption = check_caption(lines[0])
    except ValueError as error:
        raise Unusable(str(error)) from error
    if unlike is not None and words_of(caption) == words_of(unlike):
        raise Unusable("it equals the true caption")
    return caption


def _unwrapped(line: str) -> str:
    """Without Markdown, small talk and quotation marks."""
    line = _SMALL_TALK.sub("", tidy(re.sub(r"[*`]", "", line)).lstrip("#> "))
    closing = _QUOTES.get(line[:1])
    if closing and (quoted := re.fullmatch(rf".(.*){closing}(\.?)", line)):
        inner = quoted[1].strip()
        # In `"Stop" is painted above "Go"` the outer marks are not a pair.
        if not re.search(rf"^[^{line[0]}]*{closing}\s.*\s{line[0]}", inner):
            return inner if inner.endswith((".", "!", "?")) else inner + quoted[2]
    return line
