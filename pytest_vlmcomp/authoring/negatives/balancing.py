"""Choosing among candidates so that judges who cannot see the photo stay near chance.

The three judges prefer the caption with fewer letters, the one with fewer words, and the one that
a language model finds likelier. A judge's bias is its wins less its losses. Each kind of row is
balanced by itself, so that no subset is pushed below chance to make up for another.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from pytest_vlmcomp.authoring.negatives.candidates import Candidate, Caption

_BIAS_PER_ROW = 0.06
"""The bias allowed: 0.06 is a score of 47 to 53%."""
_FREE_BIAS = 3
"""Allowed on top of that, so that a small table has rows."""
_PASSES = 5


class Balance:
    """The judges' bias over a table's rows of one kind."""

    def __init__(self, rows: Iterable[Candidate] = ()) -> None:
        self._rows = 0
        self._bias: Counter[int] = Counter()
        for row in rows:
            self._count(row, 1)

    def choose(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Adds at most one row for each caption, and returns the new rows.

        Each choice is reconsidered a few times, since later ones may have made room.
        """
        options = defaultdict(list)
        for candidate in candidates:
            options[candidate.true].append(candidate)
        chosen: dict[Caption, Candidate] = {}
        for _ in range(_PASSES):
            for caption, own in options.items():
                if caption in chosen:
                    self._count(chosen.pop(caption), -1)
                best = min(own, key=lambda c: (self._excess(c), c.leads[-1]))
                # Swaps are too scarce to drop. Their blind score is reported instead.
                if best.is_swap or not self._excess(best):
                    chosen[caption] = best
                    self._count(best, 1)
        return list(chosen.values())

    def _count(self, row: Candidate, times: int) -> None:
        self._rows += times
        self._bias.update({judge: times * win for judge, win in _wins(row)})

    def _excess(self, candidate: Candidate) -> int:
        """How many judges it would take past the limit, or further past it."""
        limit = _FREE_BIAS + _BIAS_PER_ROW * self._rows
        return sum(
            abs(self._bias[judge] + win) > max(limit, abs(self._bias[judge]))
            for judge, win in _wins(candidate)
        )


def _wins(candidate: Candidate) -> list[tuple[int, int]]:
    """By judge: 1 for picking the true caption, -1 for the false one and 0 for a tie."""
    return [(judge, (lead > 0) - (lead < 0)) for judge, lead in enumerate(candidate.leads)]
