"""Rules that replace one word or phrase of a parsed caption with one that excludes it."""

from collections.abc import Iterator
from typing import Any

from pytest_vlmcomp.authoring.negatives import contrasts
from pytest_vlmcomp.authoring.negatives.parsing import (
    Edits,
    attributes,
    full_name,
    has_any,
    head_nouns,
    is_whole_word,
    range_of,
)

_WORN_OR_HELD = contrasts.nouns("clothes belongings bats boards umbrellas")
_VEHICLES = contrasts.nouns("vehicles bikes")


def replace_object(words: Any) -> Iterator[Edits]:
    for noun in head_nouns(words):
        name = full_name(noun)
        ties = [word for topic in contrasts.TOPICS if has_any(name, topic) for word in topic]
        ties += contrasts.GENDERED if noun.lower_ in contrasts.PEOPLE else ()
        if not has_any([*words[: name.start], *words[name.end :]], ties):
            for other in contrasts.OBJECTS.get(name.text.lower(), []):
                yield {range_of(name): other}


def replace_attribute(words: Any) -> Iterator[Edits]:
    for attribute in attributes(words):
        others = attribute.opposites
        if attribute.is_colour and attribute.noun.lower_ in contrasts.ANIMATE:
            others = [colour for colour in others if colour in ("white", "black", "brown")]
        is_tied = attribute.text in ("male", "female") and has_any(words, contrasts.GENDERED)
        if len(attribute.words) == 1 and not is_tied:
            yield from ({range_of(attribute.words): other} for other in others)


def replace_count(words: Any) -> Iterator[Edits]:
    if has_any(words, ("both", "one", "another")):
        return  # "Two dogs, one black and one white" gives the count twice.
    for word in filter(is_whole_word, words):
        counted = word.head
        if words[word.i + 1 :][:1].text == "of":
            # "A group of dogs", but not "two of the dogs".
            counted = _object_of(word.nbor()) if word.pos_ == "NOUN" else None
        if counted is not None and counted.tag_ == "NNS" and counted.i > word.i:
            table = contrasts.COUNTS
            if counted.lower_ in contrasts.COUNTABLE and word.n_lefts <= 1:  # No "large pair".
                table = contrasts.AMOUNTS | table
            yield from ({range_of(word): other} for other in table.get(word.lower_, []))


def replace_relation(words: Any) -> Iterator[Edits]:
    yield from _replace_preposition(words)
    for word in filter(is_whole_word, words):
        if word.lower_ in ("left", "right") and words[: word.i][-1:].text == "the":
            yield {range_of(word): "left" if word.lower_ == "right" else "right"}
        elif word.pos_ == "VERB" and word.dep_ not in ("amod", "compound"):
            yield from ({range_of(word): verb} for verb in _verbs_for(word).get(word.lower_, []))


def _replace_preposition(words: Any) -> Iterator[Edits]:
    taken = 0
    for word in words:
        for phrase in (words[word.i : word.i + length] for length in (3, 2, 1)):
            noun = _object_of(phrase[-1])
            if word.i < taken or noun is None or noun.pos_ != "NOUN":
                continue
            tables = [contrasts.PREPOSITIONS, contrasts.PREPOSITIONS_BY_OBJECT.get(noun.lower_, {})]
            if _has_animate_subject(word):
                tables.append(contrasts.PREPOSITIONS_OF_ANIMATE.get(noun.lower_, {}))
            for other in (w for table in tables for w in table.get(phrase.text.lower(), [])):
                taken = phrase.end
                yield {range_of(phrase): other}


def _verbs_for(verb: Any) -> contrasts.Contrasts:
    if any(child.dep_ == "prt" for child in verb.children):
        return {}  # "Lying down" cannot become "standing down".
    if has_any(verb.doc[verb.i + 1 : verb.i + 6], contrasts.PATHS):
        return contrasts.GAITS  # Nobody sits across a field.
    if (noun := _object_of(verb)) is not None:
        return contrasts.ACTIONS_BY_OBJECT.get(noun.lower_, {})
    if _has_animate_subject(verb):
        # Not of things: a cup that sits on a table also stands on it.
        return contrasts.POSTURES
    return contrasts.MOTIONS if has_any(_nouns_before(verb)[-1:], _VEHICLES) else {}


def _object_of(word: Any) -> Any:
    return next((child for child in word.children if child.dep_ in ("dobj", "pobj")), None)


def _has_animate_subject(word: Any) -> bool:
    """Goes by word order, since the parser often attaches `standing` to `a man in a hat`'s hat."""
    nouns = [noun for noun in _nouns_before(word) if noun.lower_ not in _WORN_OR_HELD]
    return has_any(nouns[-1:], contrasts.ANIMATE)


def _nouns_before(word: Any) -> list[Any]:
    return [w for w in word.doc[: word.i] if w.pos_ in ("NOUN", "PROPN") and w.dep_ != "compound"]
