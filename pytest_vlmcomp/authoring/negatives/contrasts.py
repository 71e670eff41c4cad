"""The word lists of `words.yaml`, as tables from a word to the words that exclude it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import yaml

Contrasts = dict[str, list[str]]

_LISTS = yaml.safe_load(Path(__file__).with_name("words.yaml").read_bytes())


def plural(noun: str) -> str:
    regular = noun + ("es" if noun.endswith(("s", "ch", "sh", "x", "ato")) else "s")
    spelt = re.sub("(?<![aeo])ys$", "ies", re.sub("mans$", "men", regular))
    return str(_LISTS["irregular_plurals"].get(noun, spelt))


def nouns(groups: str) -> frozenset[str]:
    """The singulars and plurals of the named groups."""
    found = [noun for group in groups.split() for noun in _words(_LISTS["nouns"][group])]
    return frozenset([*found, *map(plural, found)])


def _words(text: str) -> list[str]:
    return [word.replace("-", " ") for word in text.split()]


def _read(lines: Iterable[str]) -> Contrasts:
    contrasts: Contrasts = {}
    for line in lines:
        sides = [_words(side) for side in line.split("|")]
        for side in sides:
            offered = [w[1:] for other in sides if other is not side for w in other if w[0] == "*"]
            for word in side:
                for index, form in enumerate(word.lstrip("*").split("/")):
                    contrasts.setdefault(form, []).extend(w.split("/")[index] for w in offered)
    return contrasts


def _by_noun(lists: Mapping[str, list[str]]) -> dict[str, Contrasts]:
    """The contrasts that apply to each noun as an object."""
    lines: dict[str, list[str]] = {}
    for groups, own in lists.items():
        for noun in nouns(groups):
            lines.setdefault(noun, []).extend(own)
    return {noun: _read(own) for noun, own in lines.items()}


COLOURS = _read(_LISTS["colours"])
MATERIALS = _read([_LISTS["materials"]])
ATTRIBUTES = COLOURS | MATERIALS | _read(_LISTS["attributes"])
ATTRIBUTES_OF_PEOPLE = _read(_LISTS["attributes_of_people"])
COUNTS = _read([_LISTS["counts"]])
AMOUNTS = _read(_LISTS["amounts"])
PREPOSITIONS = _read(_LISTS["prepositions"].pop("anything"))
PREPOSITIONS_BY_OBJECT = _by_noun(_LISTS["prepositions"])
PREPOSITIONS_OF_ANIMATE = _by_noun(_LISTS["prepositions_of_animate"])
POSTURES = _read(_LISTS["postures"])
GAITS = _read([_LISTS["gaits"]])
MOTIONS = _read([_LISTS["motions_of_vehicles"]])
ACTIONS_BY_OBJECT = _by_noun(_LISTS["actions"])
OBJECTS = _read(_LISTS["objects"])
OBJECTS |= {plural(noun): [*map(plural, others)] for noun, others in OBJECTS.items()}

SYNONYMS = {
    word: [other for other, theirs in table.items() if theirs == own and " " not in other]
    for table in (OBJECTS, POSTURES)
    for word, own in table.items()
    if own
}
"""Words that the same words exclude, such as `lady` and `woman`."""

SINGULARS = {plural(noun): noun for group in _LISTS["nouns"].values() for noun in _words(group)}
PEOPLE = nouns("adults children")
LISTED = nouns(" ".join(_LISTS["nouns"]))
COUNTABLE = LISTED - nouns("clothes slopes surfaces") - {"sheep"}
CHILDREN = nouns("children")
ANIMATE = PEOPLE | nouns("mounts animals")
VAGUE = frozenset(_words(_LISTS["vague"]))
TOPICS = [frozenset(topic.split()) for topic in _LISTS["topics"]]
FIXED_PHRASES = frozenset(_words(_LISTS["fixed_phrases"]))
GENDERED = frozenset(_words(_LISTS["gendered_pronouns"]))
SHOW_NUMBER = frozenset(_words(_LISTS["show_number"]))
PATHS = frozenset(_words(_LISTS["paths"]))
UNSPECIFIC = VAGUE | PEOPLE | set(_words(_LISTS["backdrops"]))
