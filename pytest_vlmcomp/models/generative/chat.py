"""Writing a prompt, and an answer to it, as the model's chat template would."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import Any

from jinja2 import TemplateError

from pytest_vlmcomp.errors import ExampleError, UsageError
from pytest_vlmcomp.examples.picture import BLANK
from pytest_vlmcomp.prompting.prompt import Part, Prompt

_BEFORE, _AFTER = "Xbefore", "Xafter"
_THINKING_SWITCH = re.compile(r"\benable_thinking\b|\bthinking(?= is )")
_OPEN_THOUGHT = re.compile(r"(?i)[<\[◁](?!\W*end)[\w|:]*(think|thought|reason)[\w|]*[>\]▷]\s*$")


class Chat:
    def __init__(self, processor: Any) -> None:
        self._processor = processor
        template = getattr(processor, "chat_template", None)
        self.has_template = bool(template)
        self._thinking_off = dict.fromkeys(_THINKING_SWITCH.findall(str(template)), False)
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
        self.refuse_controls((prompt.system or "", *prompt.prefix), UsageError)
        self.refuse_controls(prompt.query)
        if not (prompt.raw or self.has_template):
            raise UsageError("The model's processor has no chat template to put prompts in.")
        parts, system = prompt.parts, prompt.system
        if system and (prompt.raw or not self._keeps_system):
            parts, system = (f"{system}\n\n", *parts), None
        if prompt.raw:
            return _inline(parts, self._marker.strip())
        if not self._keeps_order:
            # The template would move every picture to the front, so it gets only those there.
            leading = tuple(takewhile(lambda part: not isinstance(part, str), parts))
            parts = (*leading, _inline(parts[len(leading) :], self._marker))
        return self._apply(parts, system)

    def opening(self, prompt: Prompt) -> tuple[str, str]:
        """Return a short text with the prompt's ending, and what goes between it and a reply."""
        if not prompt.raw:
            return self._opening
        ending = _inline(prompt.query, self._marker.strip())[-48:]
        return ending, _space_after(ending)

    def refuse_controls(self, parts: Sequence[Part], error: type[Exception] = ExampleError) -> None:
        if found := self._controls.search(_inline(parts, "\n")):
            raise error(f"A prompt holds {found[0]!r}, which this model reads as a control token.")

    def _apply(self, parts: Sequence[Part], system: str | None = None, reply: str = "") -> str:
        said = {"system": [system] if system else [], "user": parts, "assistant": [reply]}
        turns = [
            {"role": role, "content": _content(said[role])} for role in said if any(said[role])
        ]
        apply = self._processor.apply_chat_template
        return str(apply(turns, add_generation_prompt=not reply, **self._thinking_off))

    @cached_property
    def _keeps_system(self) -> bool:
        """True if the template writes a system message as text, and not as a printed list."""
        with suppress(TemplateError, TypeError):
            return f"{_BEFORE}\n." in self._apply([BLANK, _AFTER], f"{_BEFORE}\n.")
        return False

    def _find_marker(self) -> tuple[str, bool]:
        """What the template writes for a picture, and whether it leaves it in its place."""
        between = self._apply([_BEFORE, BLANK, _AFTER]).partition(_BEFORE)[2].partition(_AFTER)[0]
        if between.strip():
            return between, True
        shown, bare = self._apply([BLANK, _AFTER]), self._apply([_AFTER])
        start = next((at for at, letter in enumerate(bare) if shown[at] != letter), 0)
        return shown[start : shown.find(_AFTER)], False

    def _find_opening(self) -> tuple[str, str]:
        asked = self._apply([_BEFORE])
        if thought := _OPEN_THOUGHT.search(asked):
            raise UsageError(
                f"The model's chat template starts every reply with {thought[0].strip()} and has "
                "no switch for it, so its reasoning would be read as its answer. Use the model's "
                "Instruct version, or a copy whose chat_template.jinja closes that block."
            )
        gap = self._apply([_BEFORE], reply=_AFTER).partition(_AFTER)[0].removeprefix(asked)
        if not gap.strip():
            return asked, gap
        # The template writes a past reply differently, as Gemma 4's does without its empty thought.
        added = tuple(self._processor.tokenizer.get_added_vocab())
        return asked, "" if asked.endswith(added) else _space_after(asked)


def _content(parts: Sequence[Part]) -> list[dict[str, str]]:
    """Templates trim or pad each piece of text, so neighbouring pieces go in as one."""
    content: list[dict[str, str]] = []
    for part in parts:
        if not isinstance(part, str):
            content.append({"type": "image"})
        elif content and "text" in content[-1]:
            content[-1]["text"] += part
        else:
            content.append({"type": "text", "text": part})
    return content


def _inline(parts: Sequence[Part], marker: str) -> str:
    return "".join(part if isinstance(part, str) else marker for part in parts)


def _space_after(text: str) -> str:
    return "" if text[-1:].isspace() else " "
