"""Finding the words of a caption that can change, in spaCy's parse, and editing them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

from pytest_vlmcomp.authoring.negatives import contrasts
from pytest_vlmcomp.errors import UsageError, needing

Edits = Mapping[tuple[int, int], str]
"""New text for ranges of the caption's characters."""

_PARSER = "en_core_web_sm"
_NOUN_ROLES = ("ROOT", "nsubj", "nsubjpass", "dobj", "pobj", "conj", "attr", "appos", "dative")
_COLOUR = f"((light|dark|bright|lime|neon) )?({'|'.join(contrasts.COLOURS)})"
_COLOUR_PHRASE = re.compile(rf"(?i){_COLOUR}(,? (and )?{_COLOUR})*\b")


@dataclass(frozen=True, slots=True)
class Attribute:
    words: Any
    text: str
    """The words, in lower case."""
    is_colour: bool
    noun: Any
    opposites: list[str]


@cache
def load_parser() -> Any:
    with needing("make", "Parsing captions"):
        import spacy
    try:
        return spacy.load(_PARSER, exclude=["ner", "lemmatizer"])
    except OSError as error:
        raise UsageError(
            f"Parsing captions needs spaCy's English model: python -m spacy download {_PARSER}"
        ) from error


@lru_cache(maxsize=1024)
def parse(caption: str) -> Any:
    return load_parser()(caption)


def grammar_tags(caption: str) -> list[str]:
    """The tags of its verbs and nouns. A slip of number or tense changes them."""
    return [
        tag
        for tag, following in pairwise([*(word.tag_ for word in parse(caption)), ""])
        if tag.startswith("VB") or (tag.startswith("NN") and not following.startswith("NN"))
    ]


def head_nouns(words: Any) -> list[Any]:
    """The nouns that name something, which leaves out `tennis` in `tennis racket`."""
    return [
        word
        for word in words
        if word.pos_ == "NOUN"
        and word.dep_ in _NOUN_ROLES
        and (word.lower_ == "building" or not word.lower_.endswith("ing"))
        and not any(child.lower_ in ("of", "double") for child in word.children)
        and not (word.tag_ == "NN" and any(child.lower_ == "some" for child in word.children))
        and not any(w.pos_ in ("NOUN", "PROPN") for w in words[: full_name(word).start][-1:])
        and is_whole_word(word)
    ]


def full_name(noun: Any) -> Any:
    """`tennis racket` for `racket`."""
    start = noun.i
    while start and (
        noun.doc[start - 1].dep_ == "compound"
        or noun.doc[start - 1 : noun.i + 1].text.lower() in contrasts.OBJECTS
    ):
        start -= 1
    return noun.doc[start : noun.i + 1]


def attributes(words: Any) -> list[Attribute]:
    """The listed adjectives, and phrases of colours such as `dark blue` or `red and white`."""
    found, start = [], 0
    while start < len(words):
        colours = _COLOUR_PHRASE.match(words.text, words[start].idx)
        phrase = (colours and words.char_span(*colours.span())) or words[start : start + 1]
        start, noun = phrase.end, _described_by(phrase)
        if noun is None or not (is_whole_word(phrase[0]) and is_whole_word(phrase[-1])):
            continue
        text, last = phrase.text.lower(), phrase[-1].lower_
        if noun.lower_ in contrasts.PEOPLE:
            opposites = contrasts.ATTRIBUTES_OF_PEOPLE.get(text, [])
        else:
            opposites = contrasts.ATTRIBUTES.get(last, [])
        if opposites and not (noun.lower_ in contrasts.CHILDREN and "elderly" in opposites):
            found.append(Attribute(phrase, text, last in contrasts.COLOURS, noun, opposites))
    return found


def _described_by(phrase: Any) -> Any:
    """The noun that follows: `racket` for the `red` of `a red tennis racket`. Or None."""
    noun = None
    for word in phrase.doc[phrase.end :]:
        if word.pos_ in ("NOUN", "PROPN") and not (noun and word.lower_.endswith("ing")):
            noun = word
        elif noun or word.pos_ != "ADJ":
            break
    if noun is None or f"{phrase.text} {noun.text}".lower() in contrasts.FIXED_PHRASES:
        return None
    return None if noun.lower_ in contrasts.VAGUE - contrasts.PEOPLE else noun


def has_any(words: Any, wanted: Iterable[str]) -> bool:
    return not {word.lower_ for word in words}.isdisjoint(wanted)


def range_of(words: Any) -> tuple[int, int]:
    """The characters of a word or a phrase."""
    start = words.idx if hasattr(words, "idx") else words.start_char
    return start, start + len(words.text)


def is_whole_word(word: Any) -> bool:
    text, (start, end) = word.doc.text, range_of(word)
    return not {text[start - 1 : start], text[end : end + 1]} & {"-", "'", "\u2019", "/"}


def article_for(phrase: str) -> str:
    return "an" if re.match(r"(?i)(?!uni|use|ute|eu|one)[aeiou]|hour", phrase) else "a"


def edited(caption: str, edits: Edits) -> str:
    """Capitals and `a` or `an` are made to fit, since a slip would give the false caption away."""
    text = caption
    for (start, end), new in sorted(edits.items(), reverse=True):
        before, new = text[:start], _cased_like(text[start:end], new.lower())
        if article := re.search(r"(?i)\ban? $", before):
            before = f"{before[: article.start()]}{_cased_like(article[0], article_for(new))} "
        text = before + new + text[end:]
    return text.upper() if caption.isupper() else text


def _cased_like(old: str, new: str) -> str:
    return new.capitalize() if old[0].isupper() else new
