"""Choosing rows: dropping bad candidates, and keeping three blind judges near chance on the rest.

The judges guess the caption with fewer letters, the one with fewer words, and the likelier one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pytest_vlmcomp.authoring.negatives import contrasts, language_models
from pytest_vlmcomp.authoring.negatives.candidates import Candidate, Caption
from pytest_vlmcomp.authoring.negatives.parsing import grammar_tags
from pytest_vlmcomp.examples.example import words_of

_IMPLAUSIBLE = "ungrammatical or implausible"
_COMPATIBLE = "not contradicted by the true caption"
_SUPPORTED = "supported by another caption of the photo"

_BIAS_PER_ROW = 0.06
"""A judge's bias is its wins less its losses. This much for each row is a score of 47 to 53%."""
_FREE_BIAS = 3
"""Allowed on top of that, so that a small table has rows."""
_PASSES = 5


def filtered(batch: Sequence[Candidate], dropped: Counter[str]) -> list[Candidate]:
    """The usable candidates, with their leads. The others are counted in `dropped`, by reason.

    The cheap tests come first, so that the slow models see fewer candidates.
    """
    kept = list(batch)

    def keep(passes: Callable[[Candidate], bool], reason: str) -> None:
        dropped.update(reason for candidate in kept if not passes(candidate))
        kept[:] = filter(passes, kept)

    keep(_is_new, _SUPPORTED)
    keep(lambda c: c.is_by_rule or _keeps_grammar(c), _IMPLAUSIBLE)
    chances = language_models.inferences([c.pair for c in kept if not c.is_by_rule])
    keep(lambda c: c.is_by_rule or _is_contradicted(c, chances[c.pair]), _COMPATIBLE)
    kept = with_leads(kept)
    keep(_is_plausible, _IMPLAUSIBLE)
    # A replacement that follows from another caption of the photo is true.
    pairs = {c: (other, c.text) for c in kept if not c.is_swap and (other := _nearest_sibling(c))}
    chances = language_models.inferences(list(pairs.values()))
    keep(lambda c: c not in pairs or chances[pairs[c]]["entailment"] <= 0.5, _SUPPORTED)
    return kept


def with_leads(batch: Sequence[Candidate]) -> list[Candidate]:
    judged = []
    for c, lead in zip(batch, language_models.leads([c.pair for c in batch]), strict=True):
        true, false = c.pair
        letters, words = len(false) - len(true), len(false.split()) - len(true.split())
        judged.append(replace(c, leads=(letters, words, lead)))
    return judged


def balanced(candidates: Sequence[Candidate], earlier: Sequence[Candidate]) -> list[Candidate]:
    """At most one candidate for each caption, such that no judge's bias passes the limit.

    All are of one kind, so that no subset is pushed below chance to make up for another.
    """
    options = defaultdict(list)
    for candidate in candidates:
        options[candidate.true].append(candidate)
    chosen: dict[Caption, Candidate] = {}
    bias = sum((np.sign(row.leads) for row in earlier), start=np.zeros(3))

    def harm(candidate: Candidate) -> int:
        """How many judges it would take past the limit, or further past it."""
        limit = _FREE_BIAS + _BIAS_PER_ROW * (len(earlier) + len(chosen))
        return int(sum(abs(bias + np.sign(candidate.leads)) > np.maximum(limit, abs(bias))))

    for _ in range(_PASSES):  # Each choice is reconsidered, since later ones may have made room.
        for caption, own in options.items():
            if caption in chosen:
                bias -= np.sign(chosen.pop(caption).leads)
            best = min(own, key=lambda c: (harm(c), c.leads[-1]))
            # Swaps are too scarce to drop. Their blind score is reported instead.
            if best.is_swap or not harm(best):
                chosen[caption] = best
                bias += np.sign(best.leads)
    return list(chosen.values())


def _is_new(candidate: Candidate) -> bool:
    """A replacement that a caption of the photo mentions, by any name, is probably in the photo."""
    siblings = candidate.true.siblings
    if candidate.is_swap:
        return words_of(candidate.text) not in map(words_of, siblings)
    new = set(words_of(candidate.text)) - set(words_of(candidate.true.text)) - {"a", "an"}
    synonyms = " ".join(other for word in new for other in contrasts.SYNONYMS.get(word, []))
    mentioned = _stems(" ".join(siblings))
    return not _stems(candidate.text) <= mentioned and not _stems(synonyms) & mentioned


def _keeps_grammar(candidate: Candidate) -> bool:
    true, false = candidate.pair
    return candidate.kind == "swap_count" or grammar_tags(false) == grammar_tags(true)


def _is_contradicted(candidate: Candidate, chances: dict[str, float]) -> bool:
    # The entailment model is seldom sure of a swap, and often takes one for a paraphrase.
    return chances["entailment"] < 0.4 if candidate.is_swap else chances["contradiction"] >= 0.9


def _is_plausible(candidate: Candidate) -> bool:
    """It may be 4 nats less likely than the true caption, for each place that it changes."""
    return candidate.leads[-1] <= (8 if candidate.is_swap else 4)


def _nearest_sibling(candidate: Candidate) -> str:
    others = (text for text in candidate.true.siblings if text != candidate.true.text)
    return max(others, key=lambda text: len(_stems(text) & _stems(candidate.text)), default="")


def _stems(caption: str) -> set[str]:
    return {word.removesuffix("s") for word in words_of(caption)}
