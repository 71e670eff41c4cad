"""Rules that edit a parsed caption so that it is false. Each is named after its kind of row."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import combinations, pairwise, product
from typing import Any

from pytest_vlmcomp.authoring.negatives import contrasts
from pytest_vlmcomp.authoring.negatives.parsing import (
    Attribute,
    Edits,
    article_for,
    attributes,
    full_name,
    has_any,
    head_nouns,
    is_whole_word,
    range_of,
)

_OFTEN_PLAIN = contrasts.nouns("dishes balls devices buildings surfaces fixtures vehicles bats")
"""Too often white or black for either to be false, if the caption does not give the colour."""
_MADE_THINGS = _OFTEN_PLAIN | contrasts.nouns(
    "seats tables containers boards bikes discs kites umbrellas belongings clothes"
)
_VESSELS, _FURNITURE = contrasts.nouns("dishes containers"), contrasts.nouns("seats tables")
_CLOTHES = contrasts.nouns("clothes")
_ALIKE = (
    contrasts.nouns("seats mounts bikes vehicles tables"),
    _VESSELS,
    contrasts.nouns("food balls discs devices belongings umbrellas kites"),
)
"""Within each of these, one noun makes sense in another's place."""
_SYMMETRIC = ("and", "or", ",", "next", "near", "beside", "by", "with", "adjacent", "alongside")
_REVERSIBLE = re.compile(r"\b(behind|in front of|chas|follow|watch|look|away from)")
"""What an animal can do to a person, as a person can to it."""
_AHEAD_OR_BEHIND = re.compile(
    "(?P<verb>is |are )?((standing|sitting|parked|positioned) )?(in front of|behind)"
)
_GROUP = re.compile("an? (group|couple|pair|herd|bunch|crowd|number) of")
_ONE_AT_A_TIME = ("on", "in", "into", "of", "at", "atop", "around", "riding", "rides", "ride")
"""Nobody sits on two benches."""
_WORN_OR_HELD = contrasts.nouns("clothes belongings bats boards umbrellas")
_VEHICLES = contrasts.nouns("vehicles bikes")


def swap_attribute(words: Any) -> Iterator[Edits]:
    found = attributes(words)
    described = Counter(attribute.noun.lower_ for attribute in found)
    for first, second in combinations(found, 2):
        nouns = {first.noun.lower_, second.noun.lower_}
        if len(nouns) == 1 or len(nouns & contrasts.PEOPLE) == 1:
            continue
        # "A red bench and a wooden boat", for "a wooden bench and a red boat".
        one_has_colour = first.is_colour != second.is_colour and nouns <= _MADE_THINGS
        if _are_opposites(first, second) or (one_has_colour and described.total() == 2):
            yield _exchange(first.words, second.words)
    # One attribute moves: "a man in a shirt on a red bike", for "in a red shirt on a bike".
    for attribute, noun in product(filter(_can_leave, found), head_nouns(words)):
        is_free = noun.lower_ not in described and not has_any(noun.lefts, ["no", "other"])
        if is_free and noun.lower_ in _takers_of(attribute):
            following, target = words[attribute.words.end], full_name(noun)[0]
            yield {
                range_of(words[attribute.words.start : following.i + 1]): following.text,
                range_of(target): f"{attribute.text} {target.text}",
            }


def _are_opposites(first: Attribute, second: Attribute) -> bool:
    if first.is_colour and second.is_colour:
        return first.opposites != second.opposites and not has_any(first.words, second.text.split())
    return second.text in first.opposites or first.text in second.opposites


def _can_leave(attribute: Attribute) -> bool:
    """`In red shirt` reads as a caption, but `in shirt` does not."""
    before = attribute.words.doc[: attribute.words.start][-1:]
    is_plural = attribute.noun.lower_ in contrasts.SINGULARS
    is_bare = not is_plural and any(word.pos_ in ("ADP", "VERB") for word in before)
    return not is_bare and not has_any(before, [",", "and"])


def _takers_of(attribute: Attribute) -> frozenset[str]:
    """The nouns that could have the attribute, and are unlikely to unless a caption says so."""
    if attribute.text in contrasts.MATERIALS:
        return _VESSELS if attribute.text.startswith("wood") else _VESSELS | _FURNITURE
    if attribute.text in ("white", "black", "brown", "gray", "grey", "silver", "tan"):
        return _MADE_THINGS - _OFTEN_PLAIN
    return _MADE_THINGS if attribute.is_colour or attribute.text == "striped" else frozenset()


def swap_object(words: Any) -> Iterator[Edits]:
    nouns = head_nouns(words)
    for first, second in combinations(nouns, 2):
        if first.tag_ == second.tag_ and _have_distinct_roles(first, second):
            yield _exchange(full_name(first), full_name(second))
    for one, other in pairwise([p for p in words.noun_chunks if p.text != "front"][:2]):
        link = _AHEAD_OR_BEHIND.fullmatch(words[one.end : other.start].text)
        is_safe = link and (not link["verb"] or one.root.tag_ == other.root.tag_)
        if is_safe and one.root in nouns and other.root in nouns:
            yield _exchange(one, other)


def _have_distinct_roles(first: Any, second: Any) -> bool:
    """False if the caption could mean the same, or nothing at all, with the two exchanged."""
    pair = {first.lower_, second.lower_}
    between = first.doc[first.i + 1 : full_name(second).start]
    if len(pair) == 2 and any(pair <= alike for alike in _ALIKE):
        # "On a bench near a bike" can change, but "a bench near a bike" cannot.
        are_objects = {first.dep_, second.dep_} <= {"pobj", "dobj"}
        return are_objects and first.head.lower_ not in (*_SYMMETRIC, "of", "to", second.head.text)
    if not pair <= contrasts.ANIMATE or has_any(first.doc, contrasts.GENDERED):
        return False
    if first.lower_ not in contrasts.CHILDREN and re.search("hold|carr", between.text):
        return False  # A baby does not hold a man.
    if len(pair & contrasts.PEOPLE) == 1:
        has_own_verb = any(child.pos_ == "VERB" for child in second.children)
        return bool(_REVERSIBLE.search(between.text)) and not has_own_verb
    # "A man in a hat and a woman" can change, but "a man and a woman" cannot.
    is_directed = not has_any(between, _SYMMETRIC) or any(word.pos_ == "NOUN" for word in between)
    return is_directed and _differ(first, second)


def _differ(first: Any, second: Any) -> bool:
    """`man` and `girl` do, but `player` and `woman` may be the same person."""
    one, other = first.lower_, second.lower_
    grown_up = {one, other} - contrasts.CHILDREN
    is_child_and_adult = len(grown_up) == 1 and grown_up <= contrasts.OBJECTS.keys()
    return is_child_and_adult or other in contrasts.OBJECTS.get(one, [])


def swap_count(words: Any) -> Iterator[Edits]:
    """`A man is next to two buses`, for `two men are next to a bus`."""
    verbs = [word for word in words if "Fin" in word.morph.get("VerbForm")]
    if len(verbs) > 1 or has_any(words, contrasts.GENDERED | contrasts.SHOW_NUMBER):
        return
    for first, second in combinations(head_nouns(words), 2):
        one, other = _amount_of(first), _amount_of(second)
        if one is None or other is None or first.lower_ in second.lower_:
            continue
        if len({one.text.lower(), other.text.lower()} & contrasts.COUNTS.keys()) == 2:
            yield _exchange(one, other)
        elif first.tag_ != second.tag_ and _can_change_number(first, other):
            edits = _renumbered(first, one, other) | _renumbered(second, other, one)
            if not verbs or verbs[0].i < first.i:
                yield edits
            elif one.start == 0 and not first.conjuncts:
                yield edits | {range_of(verbs[0]): _conjugated(verbs[0], first.tag_ == "NNS")}


def _can_change_number(first: Any, next_amount: Any) -> bool:
    between = first.doc[first.i + 1 : next_amount.start]
    if has_any(between, _CLOTHES):
        return False  # Two women do not wear one sweater.
    if first.tag_ == "NNS":
        on_several = any(w.tag_ == "NNS" and w.head.lower_ in _ONE_AT_A_TIME for w in between)
        return not (on_several or has_any(between[-1:], _ONE_AT_A_TIME))
    if first.head.lower_ in _ONE_AT_A_TIME:
        return False
    is_holder = first.lower_ not in contrasts.ANIMATE and has_any(between, ["with"])
    return not is_holder and not any(word.pos_ == "NOUN" for word in between)


def _amount_of(noun: Any) -> Any:
    """The words that say how many there are of a listed noun. None if it cannot be counted."""
    if noun.lower_ not in contrasts.COUNTABLE:
        return None
    words, start = noun.doc, noun.left_edge.i
    if words[start].lower_ in (*contrasts.COUNTS, "a", "an", "several", "many", "some"):
        is_one = words[start].lower_ in ("a", "an")
        return words[start : start + 1] if is_one == (noun.tag_ == "NN") else None
    group = words[max(start - 3, 0) : start]
    is_amount = _GROUP.fullmatch(group.text.lower()) or noun.i == 0  # "People", with no word.
    return group if is_amount and noun.tag_ == "NNS" else None


def _renumbered(noun: Any, old: Any, new: Any) -> dict[tuple[int, int], str]:
    """Gives a noun another amount, and with it the other grammatical number."""
    amount = new.text.lower()
    if amount != "a couple of" and (_GROUP.fullmatch(amount) or not amount):
        amount = "several"  # Suits any noun, as "a herd of" does not.
    form = contrasts.SINGULARS.get(noun.lower_) or contrasts.plural(noun.lower_)
    rest = f"{noun.doc[old.end : noun.i].text} {form}".strip()
    if amount in ("a", "an"):
        amount = article_for(rest)
    return {range_of(noun.doc[old.start : noun.i + 1]): f"{amount} {rest}"}


def _conjugated(verb: Any, is_singular: bool) -> str:
    text: str = verb.lower_
    if verb.tag_ == "VBD" or (verb.tag_ == "VBZ") == is_singular:
        return text
    if is_singular:
        return {"are": "is", "have": "has"}.get(text, contrasts.plural(text))
    stem = re.sub("(?<=ch|sh|ss)es$|s$", "", re.sub("(?<=rr|fl)ies$", "y", text))
    return {"is": "are", "has": "have"}.get(text, stem)


def _exchange(one: Any, other: Any) -> Edits:
    return {range_of(one): other.text, range_of(other): one.text}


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
