"""Prompts, answers and pictures as token ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pytest_vlmcomp.errors import ExampleError, UsageError
from pytest_vlmcomp.examples.decoding import source_digest
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.files.digests import digest_of
from pytest_vlmcomp.models.generative.chat import Chat
from pytest_vlmcomp.prompting.prompt import Prompt, Reply

Tokens = tuple[int, ...]
Sizes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True, slots=True)
class Question:
    """A prompt, ready for either path."""

    prompt: Prompt
    text: str
    tokens: Tokens
    """Each picture is one negative number, made from its bytes and crop."""
    forced: Tokens = ()
    """The start of the reply, fed to the model after the prompt."""

    @property
    def picture_ids(self) -> Tokens:
        return tuple(token for token in self.tokens if token < 0)


@dataclass(frozen=True, slots=True)
class Expansion:
    """What the processor puts in place of one picture."""

    inputs: Any
    """The model's inputs for a prompt that holds only the picture."""
    core: slice
    """From its first control token to its last."""
    edges: tuple[str, str]
    """Text on either side of the core, which can merge with the prompt's into other tokens."""

    @property
    def width(self) -> int:
        return int(self.core.stop - self.core.start)


@dataclass(frozen=True, slots=True)
class _Shape:
    """What is worth remembering of an Expansion, without its pixels."""

    width: int
    edges: tuple[str, str]
    sizes: Sizes


class Encoder:
    def __init__(self, processor: Any, context: int | None, stops: Iterable[int]) -> None:
        self.processor = processor
        self.chat = Chat(processor)
        self._tokenizer = processor.tokenizer
        self._context = context
        self.stops = frozenset(stops)
        self._placeholder = self._tokenizer.convert_tokens_to_ids(self.chat.placeholder)
        added = self._tokenizer.added_tokens_decoder
        self._controls = {self._placeholder, *(id_ for id_ in added if added[id_].special)}
        self._following = lru_cache(maxsize=1024)(self._find_following)
        self._shape = lru_cache(maxsize=1024)(self._find_shape)

    def questions(self, prompts: Sequence[Prompt]) -> list[Question]:
        pictures = dict.fromkeys(picture for prompt in prompts for picture in prompt.pictures)
        ids = {picture: _picture_id(picture) for picture in pictures}
        questions = []
        for prompt in prompts:
            text = self.chat.render(prompt)
            tokens = self._tokenise(text, [ids[picture] for picture in prompt.pictures])
            questions.append(Question(prompt, text, tokens))
        return questions

    def with_edges(self, question: Question, edges: Sequence[tuple[str, str]]) -> Tokens:
        """The question's tokens once the text round each of its pictures is in place."""
        if not any(before or after for before, after in edges):
            return question.tokens
        text, *pieces = question.text.split(self.chat.placeholder)
        for (before, after), piece in zip(edges, pieces, strict=True):
            text += before + self.chat.placeholder + after + piece
        return self._tokenise(text, question.picture_ids)

    def length(self, question: Question) -> int:
        """How many tokens the model would be given."""
        shapes = list(map(self._shape, question.picture_ids, question.prompt.pictures))
        tokens = self.with_edges(question, [shape.edges for shape in shapes])
        return len(tokens) + len(question.forced) + sum(shape.width - 1 for shape in shapes)

    def sizes(self, question: Question) -> list[Sizes]:
        """For each picture, the shapes of the tensors that the processor makes of it."""
        shapes = map(self._shape, question.picture_ids, question.prompt.pictures)
        return [shape.sizes for shape in shapes]

    def expand(self, picture: Picture) -> Expansion:
        inputs = self.processor(
            text=[self.chat.placeholder],
            images=[[picture.open()]],
            add_special_tokens=False,
            padding=False,
            return_tensors="pt",
        )
        ids = inputs["input_ids"][0].tolist()
        controls = [index for index, token in enumerate(ids) if token in self._controls]
        core = slice(controls[0], controls[-1] + 1)
        edges = self._tokenizer.decode(ids[: core.start]), self._tokenizer.decode(ids[core.stop :])
        return Expansion(inputs, core, edges)

    def reply_tokens(self, prompt: Prompt, reply: str) -> Tokens:
        """What follows the prompt's tokens when the reply is written after it."""
        self.chat.refuse_controls([reply])
        ending, gap = self.chat.opening(prompt)
        # A prompt that ends in a space has spent it, so the reply goes on without one.
        tokens = self._following(ending, gap + reply) or self._following("\n", reply)
        if not tokens:
            raise ExampleError(f"The model's tokenizer makes no tokens of {reply!r}.")
        return tokens

    def word_token(self, prompt: Prompt, word: str) -> int:
        """The first token of a word that starts a reply, whatever space the prompt ends in."""
        spaced = self._following(":", f" {word}") if prompt.raw else ()
        return (spaced or self.reply_tokens(prompt, word))[0]

    def adds_start_token(self, text: str) -> bool:
        start = self._tokenizer.bos_token
        return not (start and text.startswith(start))

    def require_fit(self, question: Question, length: int) -> None:
        if self._context is not None and length > self._context:
            raise UsageError(
                f"A prompt with {len(question.picture_ids)} image(s) takes {length:,} tokens, and "
                f"the model's context holds {self._context:,}. Use fewer shots or shorter captions."
            )

    def room(self, length: int, wanted: int) -> int:
        """How many tokens to generate. The first needs no position of its own."""
        return wanted if self._context is None else min(wanted, max(1, self._context - length))

    def reply(self, tokens: Sequence[int]) -> Reply:
        stop = next((index for index, token in enumerate(tokens) if token in self.stops), None)
        text = self._tokenizer.decode(tokens[:stop], skip_special_tokens=True)
        return Reply(text.strip(), finished=stop is not None)

    def _tokenise(self, text: str, picture_ids: Sequence[int]) -> Tokens:
        ids = self._tokenizer.encode(text, add_special_tokens=self.adds_start_token(text))
        if ids.count(self._placeholder) != len(picture_ids):
            raise UsageError(
                f"The model's chat template wrote {ids.count(self._placeholder)} image "
                f"placeholder(s) for {len(picture_ids)} image(s)."
            )
        pictures = iter(picture_ids)
        return tuple(next(pictures) if token == self._placeholder else token for token in ids)

    def _find_shape(self, _id: int, picture: Picture) -> _Shape:
        """The id is there for the cache, since it changes with the file."""
        expansion = self.expand(picture)
        sizes = tuple(value.shape for value in expansion.inputs.values() if hasattr(value, "shape"))
        return _Shape(expansion.width, expansion.edges, sizes)

    def _find_following(self, text: str, more: str) -> Tokens:
        """Empty where `more` changes the tokens of `text`."""
        before = self._tokenizer.encode(text, add_special_tokens=False)
        whole = self._tokenizer.encode(text + more, add_special_tokens=False)
        return tuple(whole[len(before) :]) if whole[: len(before)] == before else ()


def _picture_id(picture: Picture) -> int:
    return -1 - int(digest_of([source_digest(picture), picture.crop]), 16)
