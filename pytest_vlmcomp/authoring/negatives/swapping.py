"""Rules that exchange two parts of a parsed caption, so that only the binding of words changes."""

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
