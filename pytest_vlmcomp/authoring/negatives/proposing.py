"""Candidates for a false caption, from the rules and a masked language model."""

from collections.abc import Iterator, Sequence

from pytest_vlmcomp.authoring.negatives import contrasts, language_models, rules
from pytest_vlmcomp.authoring.negatives.candidates import Candidate, Caption
from pytest_vlmcomp.authoring.negatives.parsing import edited, has_any, head_nouns, parse, range_of
from pytest_vlmcomp.files.storage import digest_of

_FILLERS = 8
_OF_EACH_KIND = 5
"""Candidates for a caption. Scoring them is most of a run's time."""
_LISTED_THINGS = contrasts.LISTED | contrasts.OBJECTS.keys()


def propose_locally(
    known_words: set[str], seed: int, captions: Sequence[Caption], kind: str
) -> list[Candidate]:
    """`known_words` are the source's own. They name what its photos could show."""
    rule, found = getattr(rules, kind), []
    for caption in captions:
        texts = {edited(caption.text, edits) for edits in rule(parse(caption.text))}
        drawn = sorted(texts, key=lambda text: digest_of([seed, text]))[:_OF_EACH_KIND]
        found += [Candidate(caption, kind, text, is_by_rule=True) for text in drawn]
    if kind == "replace_object":
        found += _from_masked_model(captions, known_words)
    return found


def _from_masked_model(captions: Sequence[Caption], known_words: set[str]) -> Iterator[Candidate]:
    """Other objects, for the captions that have none of the listed ones."""
    places = [
        (caption, range_of(noun))
        for caption in captions
        if not has_any(parse(caption.text), _LISTED_THINGS)
        for noun in head_nouns(parse(caption.text))
        if noun.lower_ not in contrasts.UNSPECIFIC
        and not any(child.dep_ == "compound" for child in noun.children)
    ]
    blanks = [(caption.text[:start], caption.text[end:]) for caption, (start, end) in places]
    for (caption, place), fillers in zip(places, language_models.fillers(blanks), strict=True):
        usable = [word for word in fillers if word not in contrasts.UNSPECIFIC]
        for word in sorted(usable, key=lambda word: word not in known_words)[:_FILLERS]:
            yield Candidate(caption, "replace_object", edited(caption.text, {place: word}))
