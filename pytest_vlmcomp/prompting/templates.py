"""The prompts. The paper's are kept to the letter, stray punctuation and spacing included."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.prompting.prompt import Part, Prompt, Shot
from pytest_vlmcomp.prompting.prompt_file import Wording, filled

_CHOOSE = (
    "Given this image and two candidate captions (A and B), which caption is the better description"
    " of the given image? Clearly state your final answer only in a single character,"
    " either A or B."
)
_CHOOSE_SIMILARLY = (
    "Similarly, given an image and two captions choose the correct caption. Think step-by-step and"
    " analyze the captions against the image. Begin by describing the key elements visible in the"
    " image. Then, compare these elements with the details mentioned in the captions. Clearly state"
    " your final answer only in a single character, either A or B.\n"
)
_HEADER = "Does the image match the caption?\n"
_PAPER_HEADER = "Does the image match the caption?.\n"
_PAPER_MATCH = (
    "Select whether the image matches the caption. Pay close attention to the word order. Give the"
    ' final answer in the exact format of: "The answer is Yes/No."))\nCaption: '
)
_PAPER_MATCH_SIMILARLY = (
    "Given an image and a caption,does the caption accurately describe the given image? Analyze"
    " only the last caption against the last image. Think step-by-stepand analyze the caption"
    " against the image. Begin by describing the key elements visible in the image. Then, compare"
    " these elements with the details mentioned in the caption. After providing a brief explanation"
    " of your reasoning, clearly state your final answer as <Yes> or <No>.\n"
)
_DESCRIBE = "Describe this image in one sentence."
_VQA_QUESTION = 'Does this figure show "{caption}"? Please answer yes or no.'


@dataclass(frozen=True, eq=False)
class Templates:
    """Builds one mode's prompts."""

    shots: tuple[Shot, ...] = ()
    paper: bool = False
    raw: bool = False
    """Write the paper's `USER:` and `ASSISTANT:` markers in place of a chat template."""
    wording: Wording = field(default_factory=Wording)
    text_only: bool = False
    """Leave out the demonstrations' images."""
    by_row: Mapping[tuple[str, str], "Templates"] = field(default_factory=dict)
    """The templates of the rows that get other shots, by subset and id."""

    def of(self, example: Example) -> "Templates":
        return self.by_row.get((example.subset, example.id), self)

    def choice(self, image: Picture, first: str, second: str) -> Prompt:
        if self._is_custom(self.wording.choice):
            return self._prompt(self._custom_choice_prefix, image, self._choose(first, second))
        if not self.shots:
            return self._zero_shot(image, self._choose(first, second))
        query = f". The caption is: A. {first.strip()}\nB. {second.strip()}"
        query += self._marker("\nASSISTANT:")
        return self._prompt(self._choice_prefix, image, query, raw=self.raw)

    def yes_no(self, image: Picture, caption: str) -> Prompt:
        """VQAScore's question, under either protocol."""
        return self._prompt(self._yes_no_prefix, image, self._ask(caption))

    def match(self, image: Picture, caption: str) -> Prompt:
        """The question about one caption: the paper's under its protocol, or else VQAScore's."""
        if not self.paper or self._is_custom(self.wording.question):
            return self.yes_no(image, caption)
        if not self.shots:
            return self._zero_shot(image, _PAPER_MATCH + caption)
        query = f". The caption is: {caption}." + self._marker(" ASSISTANT: ")
        return self._prompt(self._paper_match_prefix, image, query, raw=self.raw)

    def describe(self, image: Picture) -> Prompt:
        return self._prompt(self._describe_prefix, image, _DESCRIBE)

    def _is_custom(self, question: str) -> bool:
        """Whether the user's wording applies. It replaces the paper's few-shot prompt whole."""
        return bool(question or (self.shots and self.wording.changes_demonstrations))

    def _prompt(self, prefix: tuple[Part, ...], *query: Part, raw: bool = False) -> Prompt:
        return Prompt(prefix, query, raw, self.wording.system or None)

    def _choose(self, first: str, second: str) -> str:
        return filled(self.wording.choice or _CHOOSE + "\nA. {a}\nB. {b}", a=first, b=second)

    def _ask(self, caption: str) -> str:
        return filled(self.wording.question or _VQA_QUESTION, caption=caption)

    def _marker(self, text: str) -> str:
        return text if self.raw else ""

    def _zero_shot(self, image: Picture, question: str) -> Prompt:
        if self.raw:
            return self._prompt((), "USER: ", image, f"\n {question}\nASSISTANT:", raw=True)
        return self._prompt((), image, question)

    @cached_property
    def _choice_prefix(self) -> tuple[Part, ...]:
        parts: list[Part] = [self._marker("USER: ") + (_PAPER_HEADER if self.paper else _HEADER)]
        for shot in self.shots:
            first, second = _captions(shot)
            verdict = f". The correct caption is: {_letter(shot)}\n"
            parts += [f"A. {first}\nB. {second}\n", shot.demonstration.image, verdict]
        return self._joined([*parts, self._marker("USER: \n") + _CHOOSE_SIMILARLY])

    @cached_property
    def _custom_choice_prefix(self) -> tuple[Part, ...]:
        return self._answered([(self._choose(*_captions(s)), _letter(s))] for s in self.shots)

    @cached_property
    def _yes_no_prefix(self) -> tuple[Part, ...]:
        return self._answered(
            zip(map(self._ask, _captions(shot)), answers, strict=True)
            for shot in self.shots
            for answers in [("Yes", "No") if shot.true_first else ("No", "Yes")]
        )

    @cached_property
    def _paper_match_prefix(self) -> tuple[Part, ...]:
        parts: list[Part] = [self._marker("USER: ") + _PAPER_HEADER]
        for shot in self.shots:
            demo = shot.demonstration
            parts += [
                demo.image,
                f". The caption is: {demo.caption}. The Caption matches the image, the answer is"
                f" <Yes>.\nThe caption is: {demo.negative_caption}. The Caption does not match the"
                " image, the answer is <No>.\n",
            ]
        return self._joined([*parts, self._marker("USER: \n") + _PAPER_MATCH_SIMILARLY])

    @cached_property
    def _describe_prefix(self) -> tuple[Part, ...]:
        return self._answered([(_DESCRIBE, shot.demonstration.caption)] for shot in self.shots)

    def _answered(self, by_shot: Iterable[Iterable[tuple[str, str]]]) -> tuple[Part, ...]:
        """Each shot's image, then a line for each of its questions and answers."""
        own = self.wording
        line = (own.demonstration or "{question} {answer}") + "\n"
        parts: list[Part] = [own.before_demonstrations + "\n"] if own.before_demonstrations else []
        for shot, asked in zip(self.shots, by_shot, strict=True):
            parts.append(shot.demonstration.image)
            parts += [filled(line, question=question, answer=answer) for question, answer in asked]
        parts += [own.after_demonstrations + "\n"] if own.after_demonstrations else []
        return self._joined(parts) if self.shots else ()

    def _joined(self, parts: list[Part]) -> tuple[Part, ...]:
        """Merge neighbouring texts, which a chat template might trim or separate."""
        merged: list[Part] = []
        for part in parts:
            if merged and isinstance(part, str) and isinstance(merged[-1], str):
                merged[-1] += part
            elif isinstance(part, str) or not self.text_only:
                merged.append(part)
        return tuple(merged)


def _captions(shot: Shot) -> tuple[str, str]:
    true, false = shot.demonstration.caption, shot.demonstration.negative_caption
    return (true, false) if shot.true_first else (false, true)


def _letter(shot: Shot) -> str:
    return "A" if shot.true_first else "B"
