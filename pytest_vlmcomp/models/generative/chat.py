"""Writing a prompt, and an answer to it, as the model's chat template would."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from pytest_vlmcomp.errors import ExampleError, UsageError
from pytest_vlmcomp.examples.picture import BLANK
from pytest_vlmcomp.prompting.prompt import Part, Prompt

_BEFORE, _AFTER = "Xbefore", "Xafter"


class Chat:
    def __init__(self, processor: Any) -> None:
        self._processor = processor
        self.has_template = bool(getattr(processor, "chat_template", None))
        names = ("image_token", "boi_token")
        candidates = [str(token) for name in names if (token := getattr(processor, name, None))]
        self._marker, self._keeps_order = "".join(candidates[:1]), False
        if self.has_template:
            self._marker, self._keeps_order = self._find_marker()
        found = [token for token in candidates if token in self._marker]
        if not found:
            raise UsageError(f"{type(processor).__name__} has no place for an image in a prompt.")
        self.placeholder = found[0]
        """What the processor replaces with a picture's tokens."""
        added = processor.tokenizer.added_tokens_decoder.values()
        controls = sorted({token.content for token in added if token.special} | set(candidates))
        self._controls = re.compile("|".join(map(re.escape, controls)))
        self._opening = self._find_opening() if self.has_template else ("", "")

    def render(self, prompt: Prompt) -> str:
        self.refuse_controls(prompt.prefix, UsageError)
        self.refuse_controls(prompt.query)
        if prompt.raw:
            return _inline(prompt.parts, self._marker.strip())
        if not self.has_template:
            raise UsageError("The model's processor has no chat template to put prompts in.")
        if self._keeps_order:
            return self._apply(prompt.parts)
        return self._apply([_inline(prompt.parts, self._marker)])

    def opening(self, prompt: Prompt) -> tuple[str, str]:
        """Text that ends as the prompt does, and what stands between it and a reply."""
        if not prompt.raw:
            return self._opening
        ending = _inline(prompt.query, self._marker.strip())[-48:]
        return ending, _space_after(ending)

    def refuse_controls(self, parts: Sequence[Part], error: type[Exception] = ExampleError) -> None:
        if found := self._controls.search(_inline(parts, "\n")):
            raise error(f"A caption holds {found[0]!r}, which this model reads as a control token.")

    def _apply(self, parts: Sequence[Part], reply: str | None = None) -> str:
        content: list[dict[str, str]] = []
        # Templates trim or pad each piece of text, so neighbouring pieces go in as one.
        for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
            if is_text:
                content.append({"type": "text", "text": _inline(list(run), "")})
            else:
                content.extend({"type": "image"} for _ in run)
        turns = [{"role": "user", "content": content}]
        if reply is not None:
            turns.append({"role": "assistant", "content": [{"type": "text", "text": reply}]})
        return str(self._processor.apply_chat_template(turns, add_generation_prompt=reply is None))

    def _find_marker(self) -> tuple[str, bool]:
        """What the template writes for a picture, and whether it leaves it in its place."""
        between = self._apply([_BEFORE, BLANK, _AFTER]).partition(_BEFORE)[2].partition(_AFTER)[0]
        if between.strip():
            return between, True
        # LLaVA's templates move every picture to the front of the turn.
        shown, bare = self._apply([BLANK, _AFTER]), self._apply([_AFTER])
        start = next((at for at, letter in enumerate(bare) if shown[at] != letter), 0)
        return shown[start : start + len(shown) - len(bare)], False

    def _find_opening(self) -> tuple[str, str]:
        asked = self._apply([_BEFORE])
        answered = self._apply([_BEFORE], reply=_AFTER).partition(_AFTER)[0]
        gap = answered.removeprefix(asked)
        return asked, _space_after(asked) if gap.strip() else gap


def _inline(parts: Sequence[Part], marker: str) -> str:
    return "".join(part if isinstance(part, str) else marker for part in parts)


def _space_after(text: str) -> str:
    return "" if text[-1:].isspace() else " "
