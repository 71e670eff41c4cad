"""Dropping candidates that are ungrammatical, implausible or perhaps true."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress

from pytest_vlmcomp.authoring.negatives import contrasts, language_models
from pytest_vlmcomp.authoring.negatives.candidates import Candidate
from pytest_vlmcomp.authoring.negatives.parsing import grammar_tags
from pytest_vlmcomp.examples.example import words_of

_MOST_NATS = 4.0
"""How much less likely than the true caption a false one may be."""
_MOST_NATS_OF_SWAP = 8.0
"""A swap changes two places."""

_IMPLAUSIBLE = "ungrammatical or implausible"
_COMPATIBLE = "not contradicted by the true caption"
_SUPPORTED = "supported by another caption of the photo"


class Filters:
    """Runs the cheap tests first, so that the slow models see fewer candidates."""

    def __init__(self) -> None:
        self.dropped: Counter[str] = Counter()
        """Candidates, by the reason."""

    def passing(self, batch: Sequence[Candidate]) -> list[Candidate]:
        """Takes candidates of one kind, and returns the usable ones with the judges' leads."""
        batch = self._keep(_SUPPORTED, batch, map(_is_new, batch))
        checked = self._checked([c for c in batch if not c.is_by_rule])
        batch = self.with_leads([c for c in batch if c.is_by_rule] + checked)
        return self._unsupported(self._keep(_IMPLAUSIBLE, batch, map(_is_plausible, batch)))

    def with_leads(self, batch: Sequence[Candidate]) -> list[Candidate]:
        judged = []
        for c, lead in zip(batch, language_models.leads([c.pair for c in batch]), strict=True):
            true, false = c.pair
            letters, words = len(false) - len(true), len(false.split()) - len(true.split())
            judged.append(replace(c, leads=(letters, words, lead)))
        return judged

    def _checked(self, batch: Sequence[Candidate]) -> list[Candidate]:
        """What a model wrote may have a slip of grammar, or mean the same as the true caption."""
        tags = grammar_tags({text for c in batch for text in c.pair})
        agrees = (c.kind == "swap_count" or tags[c.text] == tags[c.true.text] for c in batch)
        batch = self._keep(_IMPLAUSIBLE, batch, agrees)
        chances = language_models.inferences([c.pair for c in batch])
        return self._keep(_COMPATIBLE, batch, map(_is_contradicted, batch, chances))

    def _unsupported(self, batch: Sequence[Candidate]) -> list[Candidate]:
        others = {c: other for c in batch if not c.is_swap and (other := _nearest_sibling(c))}
        chances = language_models.inferences([(other, c.text) for c, other in others.items()])
        entailed = set(compress(others, (p["entailment"] > 0.5 for p in chances)))
        return self._keep(_SUPPORTED, batch, (c not in entailed for c in batch))

    def _keep(
        self, reason: str, batch: Sequence[Candidate], passes: Iterable[bool]
    ) -> list[Candidate]:
        kept = list(compress(batch, passes))
        self.dropped[reason] += len(batch) - len(kept)
        return kept


def _is_new(candidate: Candidate) -> bool:
    """A replacement that a caption of the photo mentions, by any name, is probably in the photo."""
    siblings = candidate.true.siblings
    if candidate.is_swap:
        return words_of(candidate.text) not in map(words_of, siblings)
    new = set(words_of(candidate.text)) - set(words_of(candidate.true.text)) - {"a", "an"}
    synonyms = " ".join(other for word in new for other in contrasts.SYNONYMS.get(word, []))
    mentioned = _stems(" ".join(siblings))
    return not _stems(candidate.text) <= mentioned and not _stems(synonyms) & mentioned


def _is_contradicted(candidate: Candidate, chances: dict[str, float]) -> bool:
    # The entailment model is seldom sure of a swap, and often takes one for a paraphrase.
    return chances["entailment"] < 0.4 if candidate.is_swap else chances["contradiction"] >= 0.9


def _is_plausible(candidate: Candidate) -> bool:
    return candidate.leads[-1] <= (_MOST_NATS_OF_SWAP if candidate.is_swap else _MOST_NATS)


def _nearest_sibling(candidate: Candidate) -> str:
    others = (text for text in candidate.true.siblings if text != candidate.true.text)
    return max(others, key=lambda text: len(_stems(text) & _stems(candidate.text)), default="")


def _stems(caption: str) -> set[str]:
    return {word.removesuffix("s") for word in words_of(caption)}
