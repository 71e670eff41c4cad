"""Prompts, answers and pictures as token ids."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any

from pytest_vlmcomp.errors import ExampleError, UsageError
from pytest_vlmcomp.examples.picture import BLANK, Picture, source_digest
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.models.generative.chat import Chat
from pytest_vlmcomp.prompting.prompt import Prompt, Reply

Tokens = tuple[int, ...]
PER_TOKEN = {"input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids"}


@dataclass(frozen=True, slots=True)
class View:
    """A picture in a prompt."""

    id: int
    """Its stand-in among token ids: a negative hash of its bytes, crop and `among_several`."""
    picture: Picture
    among_several: bool
    """True if the prompt has other pictures, and the processor therefore sizes it differently."""


@dataclass(frozen=True, slots=True)
class Question:
    """A rendered and tokenised prompt. Those with equal tokens are equal, and so tie exactly."""

    prompt: Prompt = field(compare=False)
    text: str = field(compare=False)
    views: tuple[View, ...] = field(compare=False)
    tokens: Tokens
    """Each picture is one number: the id of its view."""
    forced: Tokens = ()
    """The start of the reply, fed to the model after the prompt."""


@dataclass(frozen=True, slots=True)
class Layout:
    """What the processor puts in place of one picture."""

    core: range
    """The places of its tokens, from the first control token to the last."""
    edges: tuple[str, str]
    """Text on either side of the core, which can merge with the prompt's into other tokens."""
    shapes: list[Any]
    """The shapes of the tensors that the processor makes."""


class PromptCodec:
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
        self.layout = lru_cache(maxsize=1024)(lambda view: self.expand(view)[0])

    def questions(self, prompts: Sequence[Prompt]) -> list[Question]:
        view = lru_cache(maxsize=None)(_view)
        texts, questions = list(map(self.chat.render, prompts)), []
        for prompt, text, ids in zip(prompts, texts, self._encode(texts), strict=True):
            among_several = len(prompt.pictures) > 1 and self._sizes_by_count
            views = tuple(view(picture, among_several) for picture in prompt.pictures)
            questions.append(Question(prompt, text, views, self._with_views(ids, views)))
        return questions

    def with_edges(self, question: Question, edges: Sequence[tuple[str, str]]) -> Tokens:
        """The question's tokens once the text around each of its pictures is in place."""
        if not any(before or after for before, after in edges):
            return question.tokens
        text, *pieces = question.text.split(self.chat.placeholder)
        for (before, after), piece in zip(edges, pieces, strict=True):
            text += before + self.chat.placeholder + after + piece
        return self._with_views(next(self._encode([text])), question.views)

    def length(self, question: Question) -> int:
        """How many tokens the model would be given. Raises UsageError if they do not fit."""
        layouts = list(map(self.layout, question.views))
        tokens = self.with_edges(question, [layout.edges for layout in layouts])
        length = len(tokens) + len(question.forced) + sum(len(x.core) - 1 for x in layouts)
        self.require_fit(question, length)
        return length

    def expand(self, view: View) -> tuple[Layout, Any]:
        """Also return the model's inputs for a prompt that holds only this picture."""
        inputs = self._process(view.picture, 1 + view.among_several)
        if view.among_several:
            # The second copy was there only to change the sizing, so drop it.
            half = inputs["input_ids"].shape[1] // 2
            inputs = {n: x[:, :half] if n in PER_TOKEN else x[:1] for n, x in inputs.items()}
        ids = inputs["input_ids"][0].tolist()
        controls = [index for index, token in enumerate(ids) if token in self._controls]
        core = range(controls[0], controls[-1] + 1)
        edges = self._tokenizer.decode(ids[: core.start]), self._tokenizer.decode(ids[core.stop :])
        shapes = [x.shape for x in inputs.values() if hasattr(x, "shape")]
        return Layout(core, edges, shapes), inputs

    def reply_tokens(self, prompt: Prompt, reply: str) -> Tokens:
        """The tokens that the reply gets when it is written after the prompt."""
        self.chat.refuse_controls([reply])
        ending, gap = self.chat.opening(prompt)
        # If the reply would merge with the prompt's last token, tokenise it as a new line.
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
                f"A prompt with {len(question.views)} image(s) takes {length:,} tokens, and "
                f"the model's context holds {self._context:,}. Use fewer shots or shorter captions."
            )

    def room(self, length: int, wanted: int) -> int:
        """Return how many tokens to generate. One always fits, as it is not fed back in."""
        return wanted if self._context is None else min(wanted, max(1, self._context - length))

    def reply(self, tokens: Sequence[int]) -> Reply:
        stop = next((index for index, token in enumerate(tokens) if token in self.stops), None)
        text = self._tokenizer.decode(tokens[:stop], skip_special_tokens=True)
        return Reply(text.strip(), finished=stop is not None)

    def _encode(self, texts: Sequence[str]) -> Iterator[list[int]]:
        """Tokenise in batches, which the tokenizer spreads over the cores."""
        for add_start, batch in groupby(texts, self.adds_start_token):
            yield from self._tokenizer(list(batch), add_special_tokens=add_start)["input_ids"]

    def _with_views(self, ids: list[int], views: Sequence[View]) -> Tokens:
        if ids.count(self._placeholder) != len(views):
            raise UsageError(
                f"The model's chat template wrote {ids.count(self._placeholder)} image "
                f"placeholder(s) for {len(views)} image(s)."
            )
        each = iter(views)
        return tuple(next(each).id if token == self._placeholder else token for token in ids)

    def _process(self, picture: Picture, copies: int) -> Any:
        text, images = [self.chat.placeholder * copies], [[picture.open()] * copies]
        return self.processor(
            text=text, images=images, add_special_tokens=False, padding=False, return_tensors="pt"
        )

    @cached_property
    def _sizes_by_count(self) -> bool:
        """LLaVA-OneVision, for one, cuts a picture into tiles only when it is alone."""
        one, two = (self._process(BLANK, n)["input_ids"].eq(self._placeholder) for n in (1, 2))
        return bool(2 * one.sum() != two.sum())

    def _find_following(self, text: str, more: str) -> Tokens:
        """Return the tokens of `more` after `text`, or none if it changes the tokens of `text`."""
        before = self._tokenizer.encode(text, add_special_tokens=False)
        whole = self._tokenizer.encode(text + more, add_special_tokens=False)
        return tuple(whole[len(before) :]) if whole[: len(before)] == before else ()


def _view(picture: Picture, among_several: bool) -> View:
    digest = digest_of([source_digest(picture), picture.crop, among_several])
    return View(-1 - int(digest, 16), picture, among_several)
