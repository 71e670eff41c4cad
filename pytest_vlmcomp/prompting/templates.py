"""The prompts. The paper's are kept to the letter, stray punctuation and spacing included."""

from dataclasses import dataclass
from functools import cached_property

from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.prompting.prompt import Part, Prompt
from pytest_vlmcomp.prompting.shots import Shot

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


def _vqa_question(caption: str) -> str:
    return f'Does this figure show "{caption}"? Please answer yes or no.'


@dataclass(frozen=True)
class Templates:
    """Builds one mode's prompts."""

    shots: tuple[Shot, ...] = ()
    paper: bool = False
    raw: bool = False
    """Write the paper's `USER:` and `ASSISTANT:` markers in place of a chat template."""

    def choice(self, image: Picture, first: str, second: str) -> Prompt:
        if not self.shots:
            return self._zero_shot(image, f"{_CHOOSE}\nA. {first}\nB. {second}")
        query = f". The caption is: A. {first.strip()}\nB. {second.strip()}"
        return Prompt(self._choice_prefix, (image, query + self._marker("\nASSISTANT:")), self.raw)

    def yes_no(self, image: Picture, caption: str) -> Prompt:
        """VQAScore's question, under either protocol."""
        return Prompt(self._yes_no_prefix, (image, _vqa_question(caption)))

    def match(self, image: Picture, caption: str) -> Prompt:
        """The protocol's own one-caption question."""
        if not self.paper:
            return self.yes_no(image, caption)
        if not self.shots:
            return self._zero_shot(image, _PAPER_MATCH + caption)
        query = f". The caption is: {caption}." + self._marker(" ASSISTANT: ")
        return Prompt(self._paper_match_prefix, (image, query), self.raw)

    def describe(self, image: Picture) -> Prompt:
        return Prompt(self._describe_prefix, (image, _DESCRIBE))

    def _marker(self, text: str) -> str:
        return text if self.raw else ""

    def _zero_shot(self, image: Picture, question: str) -> Prompt:
        if self.raw:
            return Prompt((), ("USER: ", image, f"\n {question}\nASSISTANT:"), raw=True)
        return Prompt((), (image, question))

    @cached_property
    def _choice_prefix(self) -> tuple[Part, ...]:
        parts: list[Part] = [self._marker("USER: ") + (_PAPER_HEADER if self.paper else _HEADER)]
        for shot in self.shots:
            demo = shot.demonstration
            first, second = demo.caption, demo.negative_caption
            if not shot.true_first:
                first, second = second, first
            verdict = f". The correct caption is: {'A' if shot.true_first else 'B'}\n"
            parts += [f"A. {first}\nB. {second}\n", demo.image, verdict]
        return _joined([*parts, self._marker("USER: \n") + _CHOOSE_SIMILARLY])

    @cached_property
    def _yes_no_prefix(self) -> tuple[Part, ...]:
        parts: list[Part] = []
        for shot in self.shots:
            demo = shot.demonstration
            yes = f"{_vqa_question(demo.caption)} Yes\n"
            no = f"{_vqa_question(demo.negative_caption)} No\n"
            parts += [demo.image, yes + no if shot.true_first else no + yes]
        return tuple(parts)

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
        return _joined([*parts, self._marker("USER: \n") + _PAPER_MATCH_SIMILARLY])

    @cached_property
    def _describe_prefix(self) -> tuple[Part, ...]:
        return tuple(
            part
            for shot in self.shots
            for part in (shot.demonstration.image, f"{_DESCRIBE} {shot.demonstration.caption}\n")
        )


def _joined(parts: list[Part]) -> tuple[Part, ...]:
    """Merge neighbouring texts, which a chat template might trim or separate."""
    merged: list[Part] = []
    for part in parts:
        if merged and isinstance(part, str) and isinstance(merged[-1], str):
            merged[-1] += part
        else:
            merged.append(part)
    return tuple(merged)
