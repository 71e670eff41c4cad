"""ARO's four ways to scramble a caption, seeded by the caption so that every process agrees."""

import random
import re
from collections.abc import Sequence

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.examples.sampling import shuffled
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.sources.downloads import announce, data_home, made_once

SPACY_MODEL = "en_core_web_sm"

_FORMAT = 1
"""Part of the cache key: raise it when a caption would get other candidates."""
_NOUNS = frozenset({"NN", "NNS", "NNP", "NNPS"})
_ADJECTIVES = frozenset({"JJ", "JJR", "JJS"})
_MAX_WORDS = 30


def candidates_of(captions: Sequence[str]) -> list[list[str]]:
    """Each caption and its four perturbations, normalised. They are drawn once and kept."""
    path = data_home() / "aro" / "perturbations" / f"{digest_of([_FORMAT, captions])}.json"
    return made_once(
        path, lambda: {"candidates": _draw(captions)}, lambda memo: list(memo["candidates"])
    )


def perturb(caption: str, tagged: Sequence[tuple[str, str]], tokens: Sequence[str]) -> list[str]:
    """`tagged` is spaCy's tokens with their tags, and `tokens` is NLTK's."""
    generator = random.Random(digest_of(caption))
    words = [word for word, _ in tagged]
    nouns = [i for i, (_, tag) in enumerate(tagged) if tag in _NOUNS]
    adjectives = [i for i, (_, tag) in enumerate(tagged) if tag in _ADJECTIVES]
    others = sorted(set(range(len(words))).difference(nouns, adjectives))
    trigrams = [tokens[start : start + 3] for start in range(0, len(tokens), 3)]
    scrambled = (
        _permute(_permute(words, nouns, generator), adjectives, generator),
        _permute(words, others, generator),
        [token for trigram in trigrams for token in shuffled(trigram, generator)],
        [token for trigram in shuffled(trigrams, generator) for token in trigram],
    )
    return [" ".join(candidate) for candidate in scrambled]


def normalise(caption: str) -> str:
    plain = re.sub(r'[.!"()*#:;~]', " ", caption.lower())
    plain = re.sub(r"\s{2,}", " ", plain).rstrip("\n").strip(" ")
    return " ".join(plain.split(" ")[:_MAX_WORDS])


def _permute(words: Sequence[str], places: Sequence[int], generator: random.Random) -> list[str]:
    origin = dict(zip(places, shuffled(places, generator), strict=True))
    return [words[origin.get(place, place)] for place in range(len(words))]


def _draw(captions: Sequence[str]) -> list[list[str]]:
    try:
        import spacy
        from nltk.tokenize import word_tokenize

        tagger = spacy.load(SPACY_MODEL, exclude=["parser", "ner", "lemmatizer"])
    except (ImportError, OSError, ValueError) as error:  # ValueError: mismatched versions.
        raise DataUnavailable(
            "Perturbing the Karpathy captions needs spaCy, its English model and NLTK: run "
            f"`pip install 'pytest-vlmcomp[order]'` and `python -m spacy download {SPACY_MODEL}` "
            f"(conda-forge has it as spacy-model-{SPACY_MODEL})."
        ) from error
    announce(f"Perturbing {len(captions):,} captions")
    candidates = []
    for caption, document in zip(captions, tagger.pipe(captions), strict=True):
        tagged = [(token.text, token.tag_) for token in document]
        # Splitting into sentences first would need NLTK's separately downloaded tables.
        tokens = word_tokenize(caption, preserve_line=True)
        candidates.append(
            [normalise(text) for text in (caption, *perturb(caption, tagged, tokens))]
        )
    return candidates
