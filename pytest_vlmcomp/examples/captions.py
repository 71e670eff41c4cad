"""The standard protocol's rules for captions."""

import re
from dataclasses import replace

from pytest_vlmcomp.examples.example import Example

# Symbols such as + and < are words here, and so is a mark before a digit: -5 is not 5.
_PUNCTUATION = re.compile(
    r"""[.,;:!?'"`()\-\u2013\u2014\u2018\u2019\u201c\u201d\u2026\u3001\u3002](?!\d)"""
)


def words_of(caption: str) -> list[str]:
    return _PUNCTUATION.sub(" ", caption.casefold()).split()


def standardise(example: Example) -> Example:
    """Collapse white space, and drop false captions that have a true one's words in its order."""
    captions = [" ".join(caption.split()) for caption in example.captions]
    owned = example.true_captions + len(example.images) - 1
    true_words = [words_of(caption) for caption in captions[:owned]]
    kept = (*captions[:owned], *(c for c in captions[owned:] if words_of(c) not in true_words))
    return example if kept == example.captions else replace(example, captions=kept)
