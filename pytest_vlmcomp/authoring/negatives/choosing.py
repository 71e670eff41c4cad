"""Choosing each caption's false one: it must pass the filters, and keep blind judges at chance."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import compress

from pytest_vlmcomp.authoring.negatives.language_models import CAUSAL, MASKED, LanguageModels
from pytest_vlmcomp.authoring.negatives.proposing import skeletons
from pytest_vlmcomp.examples.example import words_of
from pytest_vlmcomp.examples.picture import Picture

JUDGES = ("fewer letters", "fewer words", *(name.partition("/")[2] for name in (MASKED, CAUSAL)))
"""Ways to pick a caption without seeing the photo, cheapest first."""

_SLACK = (0.06, 0.09, 0.09, 0.06)
"""By judge, how far wins and losses may differ, as a share of all rows: 0.06 is 47 to 53%."""
_KIND_SLACK = 0.15
_MOST_NATS = 4.5
_LEAST_CONTRADICTION = 0.9

_UNGRAMMATICAL = "ungrammatical or implausible"
_COMPATIBLE = "not contradicted by the true caption"
_ENTAILED = "borne out by another caption of the photo"
_GUESSABLE = "would let a blind judge beat chance"


@dataclass(frozen=True, slots=True)
class Caption:
    id: str
    picture: Picture
    text: str
    siblings: tuple[str, ...]
    """Every true caption of its photo."""


@dataclass(frozen=True, slots=True)
class Candidate:
    true: Caption
    kind: str
    text: str
    leads: tuple[float, ...] = ()
    """How much each judge that has been asked prefers the true caption."""


class Balance:
    """Each judge's wins less its losses, within each kind and over all of them."""

    def __init__(self) -> None:
        self._rows: Counter[str] = Counter()
        self._leans: Counter[tuple[str, int]] = Counter()

    def admit(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Adds at most one for each caption, for as long as one leaves every judge near chance."""
        waiting = defaultdict(list)
        admitted: list[Candidate] = []
        for candidate in candidates:
            waiting[candidate.true].append(candidate)
        while True:
            before = len(admitted)
            for caption, own in list(waiting.items()):
                if fitting := [c for c in own if max(self._strains(c)) <= 1]:
                    admitted.append(min(fitting, key=self._cost))
                    self.add(admitted[-1])
                    del waiting[caption]
            if len(admitted) == before:
                return admitted

    def add(self, candidate: Candidate) -> None:
        for part in (candidate.kind, "all"):
            self._rows[part] += 1
            self._leans.update({(part, judge): win for judge, win in _wins(candidate)})

    def _cost(self, candidate: Candidate) -> float:
        """A rare kind first, and a likely caption, as few false ones beat their true one."""
        share = self._rows[candidate.kind] / (self._rows["all"] + 1)
        strain = sum(each**2 for each in self._strains(candidate))
        return 8 * share + max(candidate.leads[-1], -1) + strain

    def _strains(self, candidate: Candidate) -> list[float]:
        """Each lean as a share of its limit, were the candidate added."""
        return [
            abs(self._leans[part, judge] + win) / (3 + slack * self._rows[part])
            for judge, win in _wins(candidate)
            for part, slack in ((candidate.kind, _KIND_SLACK), ("all", _SLACK[judge]))
        ]


class Chooser:
    """Asks the cheap judges first, and a dear one only about candidates that there is room for."""

    def __init__(self, models: LanguageModels) -> None:
        self.dropped: Counter[str] = Counter()
        """Candidates, by the reason."""
        self._models = models
        self._balance = Balance()
        self._likelihoods: dict[str, float] = {}
        self._spare: list[Candidate] = []
        """Judged by all. A later row may make room for one."""
        self._sound: set[Candidate] = set()

    def choose(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """At most one row for each caption, which may be from an earlier call's candidates."""
        screened = self._screened(candidates)
        picked = deepcopy(self._balance).admit(screened)
        self._spare += self._weighed(picked)
        rows: list[Candidate] = []
        while fitting := deepcopy(self._balance).admit(self._spare):
            self._sound.update(self._false([c for c in fitting if c not in self._sound]))
            rows += self._balance.admit([c for c in fitting if c in self._sound])
            done, unsound = {row.true for row in rows}, set(fitting) - self._sound
            self._spare = [c for c in self._spare if c.true not in done and c not in unsound]
        tried = {candidate.true for candidate in picked}
        self.dropped[_GUESSABLE] += sum(candidate.true not in tried for candidate in screened)
        return rows

    def start_from(self, rows: Sequence[Candidate]) -> list[Candidate]:
        """Counts a table's rows into the balance, and returns them with the judges' leads."""
        judged = self._with_causal_leads(self._with_cheap_leads(rows))
        for row in judged:
            self._balance.add(row)
        return judged

    def forget(self) -> None:
        """Gives up on the captions seen so far."""
        self.dropped[_GUESSABLE] += len(self._spare)
        self._spare, self._sound, self._likelihoods = [], set(), {}

    def _screened(self, batch: Sequence[Candidate]) -> list[Candidate]:
        batch = self._with_cheap_leads(self._keep(_ENTAILED, batch, map(_is_new, batch)))
        batch = self._keep(_UNGRAMMATICAL, batch, map(_is_fluent, batch))
        shapes = skeletons({text for c in batch for text in (c.true.text, c.text)})
        return self._keep(
            _UNGRAMMATICAL, batch, (shapes[c.text] == shapes[c.true.text] for c in batch)
        )

    def _weighed(self, batch: Sequence[Candidate]) -> list[Candidate]:
        batch = self._with_causal_leads(batch)
        return self._keep(_UNGRAMMATICAL, batch, map(_is_fluent, batch))

    def _with_cheap_leads(self, batch: Sequence[Candidate]) -> list[Candidate]:
        leads = self._models.masked_leads([(c.true.text, c.text) for c in batch])
        return [
            replace(c, leads=(*_length_leads(c), lead))
            for c, lead in zip(batch, leads, strict=True)
        ]

    def _with_causal_leads(self, batch: Sequence[Candidate]) -> list[Candidate]:
        known = self._likelihoods
        texts = sorted({text for c in batch for text in (c.true.text, c.text)} - known.keys())
        known |= zip(texts, self._models.log_probs(texts), strict=True)
        return [replace(c, leads=(*c.leads, known[c.true.text] - known[c.text])) for c in batch]

    def _false(self, batch: Sequence[Candidate]) -> list[Candidate]:
        chances = self._models.inferences([(c.true.text, c.text) for c in batch])
        batch = self._keep(
            _COMPATIBLE, batch, (c["contradiction"] >= _LEAST_CONTRADICTION for c in chances)
        )
        others = {c: other for c in batch if (other := _nearest_sibling(c))}
        chances = self._models.inferences([(other, c.text) for c, other in others.items()])
        entailed = set(compress(others, (each["entailment"] > 0.5 for each in chances)))
        return self._keep(_ENTAILED, batch, (c not in entailed for c in batch))

    def _keep(
        self, reason: str, batch: Sequence[Candidate], passes: Iterable[bool]
    ) -> list[Candidate]:
        kept = list(compress(batch, passes))
        self.dropped[reason] += len(batch) - len(kept)
        return kept


def _is_new(candidate: Candidate) -> bool:
    """A replacement that any caption of the photo mentions is probably in the photo."""
    siblings = candidate.true.siblings
    if candidate.kind.startswith("swap"):
        return words_of(candidate.text) not in map(words_of, siblings)
    return not _stems(candidate.text) <= _stems(" ".join(siblings))


def _is_fluent(candidate: Candidate) -> bool:
    return candidate.leads[-1] <= _MOST_NATS


def _length_leads(candidate: Candidate) -> tuple[int, int]:
    true, false = candidate.true.text, candidate.text
    return len(false) - len(true), len(false.split()) - len(true.split())


def _nearest_sibling(candidate: Candidate) -> str:
    others = (text for text in candidate.true.siblings if text != candidate.true.text)
    return max(others, key=lambda text: len(_stems(text) & _stems(candidate.text)), default="")


def _wins(candidate: Candidate) -> list[tuple[int, int]]:
    """By judge: 1 for picking the true caption, -1 for the false one and 0 for a tie."""
    return [(judge, (lead > 0) - (lead < 0)) for judge, lead in enumerate(candidate.leads)]


def _stems(caption: str) -> set[str]:
    return {word.removesuffix("s") for word in words_of(caption)}
