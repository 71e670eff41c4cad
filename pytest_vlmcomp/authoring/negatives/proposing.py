"""Candidates for a false caption, from the rules and a masked language model."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pytest_vlmcomp.authoring.negatives import contrasts, language_models, replacing, swapping
from pytest_vlmcomp.authoring.negatives.candidates import Candidate, Caption
from pytest_vlmcomp.authoring.negatives.parsing import (
    edited,
    has_any,
    head_nouns,
    load_parser,
    range_of,
)
from pytest_vlmcomp.examples.example import words_of
from pytest_vlmcomp.files.storage import digest_of

_FILLERS = 8
_OF_EACH_KIND = 5
"""Candidates for a caption. Scoring them is most of a run's time."""
_LISTED_THINGS = contrasts.LISTED | contrasts.OBJECTS.keys()
_RULES = {
    "swap_attribute": swapping.swap_attribute,
    "swap_object": swapping.swap_object,
    "swap_count": swapping.swap_count,
    "replace_count": replacing.replace_count,
    "replace_relation": replacing.replace_relation,
    "replace_attribute": replacing.replace_attribute,
    "replace_object": replacing.replace_object,
}


class LocalProposer:
    def __init__(self, source: Iterable[Sequence[str]], seed: int) -> None:
        self._seed = seed
        # The source's own words name what its photos could show.
        self._known_words = {word for captions in source for word in words_of(" ".join(captions))}
        self._parses: dict[Caption, Any] = {}

    def candidates(self, captions: Sequence[Caption], kind: str) -> list[Candidate]:
        if not self._parses.keys() >= set(captions):
            parses = load_parser().pipe(caption.text for caption in captions)
            self._parses = dict(zip(captions, parses, strict=True))
        found = []
        for caption in captions:
            texts = {edited(caption.text, edits) for edits in _RULES[kind](self._parses[caption])}
            drawn = sorted(texts, key=lambda text: digest_of([self._seed, text]))[:_OF_EACH_KIND]
            found += [Candidate(caption, kind, text, is_by_rule=True) for text in drawn]
        if kind == "replace_object":
            unlisted = [c for c in captions if not has_any(self._parses[c], _LISTED_THINGS)]
            found += self._from_masked_model(unlisted)
        return found

    def _from_masked_model(self, captions: Sequence[Caption]) -> Iterator[Candidate]:
        """For captions of things that the word lists do not have."""
        places = [
            (caption, range_of(noun))
            for caption in captions
            for noun in head_nouns(self._parses[caption])
            if contrasts.is_specific(noun.lower_)
            and not any(child.dep_ == "compound" for child in noun.children)
        ]
        blanks = [(caption.text[:start], caption.text[end:]) for caption, (start, end) in places]
        for (caption, place), fillers in zip(places, language_models.fillers(blanks), strict=True):
            usable = filter(contrasts.is_specific, fillers)
            for word in sorted(usable, key=lambda word: word not in self._known_words)[:_FILLERS]:
                yield Candidate(caption, "replace_object", edited(caption.text, {place: word}))
