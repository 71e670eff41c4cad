"""Candidates for a false caption, from a parse of the true one and a masked language model."""

import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, pairwise
from typing import Any

from pytest_vlmcomp.authoring.negatives import contrasts
from pytest_vlmcomp.authoring.negatives.language_models import LanguageModels
from pytest_vlmcomp.errors import UsageError, needing
from pytest_vlmcomp.examples.example import words_of
from pytest_vlmcomp.examples.sampling import shuffled
from pytest_vlmcomp.files.storage import digest_of

_PARSER = "en_core_web_sm"
_FILLERS = 8
_ONE_WAY = {"on", "in", "under", "above", "below", "behind", "front", "inside", "over", "into"}
_BOTH_WAYS = {"and", "or", ",", "next", "near", "beside", "by", "with"}

Edits = Mapping[tuple[int, int], str]
"""New text for spans of the caption's characters."""
Places = Iterator[list[Edits]]
"""For each place where a caption can change, the ways to change it."""


class LocalProposer:
    def __init__(self, models: LanguageModels, source: Iterable[Sequence[str]], seed: int) -> None:
        self._models, self._seed = models, seed
        # The source's own words name what its photos could show.
        self._known_words = {word for captions in source for word in words_of(" ".join(captions))}
        self._parses: dict[str, Any] = {}

    def candidates(self, captions: Sequence[str], kind: str, attempt: int) -> list[list[str]]:
        """For each caption. Each attempt changes another place."""
        if not self._parses.keys() >= set(captions):
            self._parses = dict(zip(captions, load_parser().pipe(captions), strict=True))
        places = {}
        for caption in captions:
            generator = random.Random(digest_of([self._seed, caption]))
            words = self._parses[caption]
            found: list[Any] = shuffled(_RULES[kind](words), generator)
            if kind == "replace_object":
                found += shuffled(filter(_is_unlisted, _things(words)), generator)
            if found[attempt:]:
                places[caption] = found[attempt]
        unlisted = {
            text: _name(noun) for text, noun in places.items() if not isinstance(noun, list)
        }
        places |= zip(unlisted, self._filled([*unlisted.values()]), strict=True)
        return [[_edited(text, edits) for edits in places.get(text, ())] for text in captions]

    def _filled(self, names: Sequence[Any]) -> Places:
        blanks = [(n.doc.text[: n.start_char], n.doc.text[n.end_char :]) for n in names]
        for name, fillers in zip(names, self._models.fillers(blanks), strict=True):
            usable = sorted(
                filter(contrasts.is_specific, fillers),
                key=lambda word: word not in self._known_words,
            )
            yield [{(name.start_char, name.end_char): word} for word in usable[:_FILLERS]]


def skeletons(captions: Iterable[str]) -> dict[str, list[str]]:
    """The tags of the nouns and verbs. A slip of number or tense changes them."""
    return {
        words.text: [
            tag
            for tag, following in pairwise([*(word.tag_ for word in words), ""])
            if tag.startswith("VB") or (tag.startswith("NN") and not following.startswith("NN"))
        ]
        for words in load_parser().pipe(sorted(captions), disable=["parser"])
    }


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


def _things(words: Any) -> list[Any]:
    return [
        word
        for word in words
        if word.pos_ == "NOUN"
        and word.dep_ in ("ROOT", "nsubj", "nsubjpass", "dobj", "pobj", "conj", "attr")
        and word.lower_ not in contrasts.VAGUE
        and (word.lower_ == "building" or not word.lower_.endswith("ing"))
        and not any(child.lower_ in ("of", "double") for child in word.children)
        and not (word.tag_ == "NN" and any(child.lower_ == "some" for child in word.children))
        and not any(w.pos_ in ("NOUN", "PROPN") for w in words[: _name(word).start][-1:])
        and _stands_alone(words.text, *_span(word))
    ]


def _name(noun: Any) -> Any:
    """`tennis racket` for `racket`."""
    start = noun.i
    while start and (
        noun.doc[start - 1].dep_ == "compound"
        or noun.doc[start - 1 : noun.i + 1].text.lower() in contrasts.OBJECTS
    ):
        start -= 1
    return noun.doc[start : noun.i + 1]


def _span(word: Any) -> tuple[int, int]:
    return word.idx, word.idx + len(word)


def _stands_alone(text: str, start: int, end: int) -> bool:
    return not {text[start - 1 : start], text[end : end + 1]} & {"-", "'", "\u2019", "/"}


def _other_objects(noun: Any) -> list[str]:
    return contrasts.OBJECTS.get(_name(noun).text.lower()) or contrasts.OBJECTS.get(noun.lower_, [])


def _is_unlisted(noun: Any) -> bool:
    """The masked model proposes what replaces such a thing."""
    return contrasts.is_specific(noun.lower_) and not _other_objects(noun)


def _replaced_objects(words: Any) -> Places:
    has_pronoun = any(word.lower_ in ("he", "she", "his", "her", "him") for word in words)
    for noun in _things(words):
        if _other_objects(noun) and not (has_pronoun and noun.lower_ in contrasts.PEOPLE):
            name = _name(noun)
            yield [{(name.start_char, name.end_char): other} for other in _other_objects(noun)]


def _swapped_objects(words: Any) -> Places:
    for first, second in combinations(_things(words), 2):
        between = {word.lower_ for word in words[first.i + 1 : second.i]}
        is_directed = (between & _ONE_WAY or second.dep_ == "dobj") and not between & _BOTH_WAYS
        if is_directed and first.tag_ == second.tag_ and first.lower_ != second.lower_:
            one, other = _name(first), _name(second)
            spans = (one.start_char, one.end_char), (other.start_char, other.end_char)
            yield [dict(zip(spans, (other.text, one.text), strict=True))]


def _other_attributes(word: Any) -> list[str]:
    is_of_person = word.head.lower_ in contrasts.PEOPLE
    table = contrasts.ATTRIBUTES_OF_PEOPLE if is_of_person else contrasts.ATTRIBUTES
    return table.get(word.lower_, [])


def _attributes(words: Any) -> list[Any]:
    """Not a shade (`lime green`) nor one of several: `black and white` may describe the photo."""
    return [
        word
        for word in words
        if _other_attributes(word)
        and word.dep_ in ("amod", "acomp", "compound")
        and not word.conjuncts
        and not (word.lower_ in contrasts.COLOURS and word.n_lefts)
        and _stands_alone(words.text, *_span(word))
    ]


def _swapped_attributes(words: Any) -> Places:
    for first, second in combinations(_attributes(words) + _counts(words), 2):
        options = contrasts.COUNTS.get(first.lower_) or _other_attributes(first)
        if first.head != second.head and second.lower_ in options:
            yield [{_span(first): second.text, _span(second): first.text}]


def _replaced_attributes(words: Any) -> Places:
    for word in _attributes(words):
        yield [{_span(word): other} for other in _other_attributes(word)]


def _counts(words: Any) -> list[Any]:
    return [
        word
        for word in words
        if word.lower_ in contrasts.COUNTS
        and word.dep_ == "nummod"
        and word.head.tag_ == "NNS"
        and _stands_alone(words.text, *_span(word))
    ]


def _replaced_counts(words: Any) -> Places:
    for word in _counts(words):
        yield [{_span(word): other} for other in contrasts.COUNTS[word.lower_]]


def _replaced_relations(words: Any) -> Places:
    end = 0
    for word in words:
        phrases = (words[word.i : word.i + length] for length in (3, 2, 1))
        phrase = next((p for p in phrases if p.text.lower() in contrasts.RELATIONS), None)
        if phrase is None or word.i < end:
            continue
        end, span = phrase.end, (phrase.start_char, phrase.end_char)
        if word.pos_ == "VERB":
            fits = word.dep_ not in ("amod", "compound") and not _has_object(word)
        elif word.pos_ in ("ADP", "ADV"):
            things = _things(words)
            fits = any(child in things for child in phrase[-1].children)
        else:
            fits = word.lower_ in ("left", "right")
        if fits and _stands_alone(words.text, *span):
            yield [{span: other} for other in contrasts.RELATIONS[phrase.text.lower()]]
    for verb in words:
        # A cup that sits on a table also stands on it.
        if verb.pos_ == "VERB" and any(w.lower_ in contrasts.ANIMATE for w in words[: verb.i]):
            others = (contrasts.ACTIONS if _has_object(verb) else contrasts.POSTURES).get(
                verb.lower_
            )
            if others and verb.dep_ != "amod" and not any(c.dep_ == "prt" for c in verb.children):
                yield [{_span(verb): other} for other in others]


def _has_object(verb: Any) -> bool:
    return any(child.dep_ == "dobj" for child in verb.children)


_RULES = {
    "replace_object": _replaced_objects,
    "swap_object": _swapped_objects,
    "swap_attribute": _swapped_attributes,
    "replace_count": _replaced_counts,
    "replace_attribute": _replaced_attributes,
    "replace_relation": _replaced_relations,
}


def _edited(caption: str, edits: Edits) -> str:
    """Capitals and `a` or `an` are made to fit, since a slip would give the false caption away."""
    for (start, end), new in sorted(edits.items(), reverse=True):
        old, before, new = caption[start:end], caption[:start], new.lower()
        new = new.upper() if old.isupper() else new.capitalize() if old[0].isupper() else new
        if article := re.search(r"\b([Aa])[Nn]? $", before):
            vowel = re.match(r"(?i)(?!uni|use|ute|eu|one)[aeiou]|hour", new)
            n = ("N" if new.isupper() else "n") if vowel else ""
            before = f"{before[: article.start()]}{article[1]}{n} "
        caption = before + new + caption[end:]
    return caption
