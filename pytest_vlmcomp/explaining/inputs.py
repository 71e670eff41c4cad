"""Finding faults in the input: which suspects make the base score as the candidate does."""

from collections.abc import Callable, Sequence
from functools import cache

from pytest_vlmcomp.explaining.suspects import Family, Suspect
from pytest_vlmcomp.explaining.trials import CannotScore, Scores, squared

FEWEST_SCORES = 16
"""Fewer could match a suspect's by chance."""
_LEAST_CORRELATION = 0.3  # With the change, for a family's other degrees to be replayed.
_PARTIAL_SHARE = 0.25  # Of the change, for a suspect to be tried together with a second one.
_NAMED_SHARE = 0.5  # For it to be named.
_CERTAIN_SHARE = 0.9  # For the search to stop at it.


def input_faults(
    replay: Callable[[Sequence[Suspect]], Scores],
    families: Sequence[Family],
    target: Scores,
    negligible: float,
) -> list[tuple[Suspect, float]]:
    """Up to two faults, each with how much it lowers the squared distance from the target."""
    suspects, base = [suspect for family in families for suspect in family], replay(())

    @cache
    def scores(*chosen: Suspect) -> Scores:
        try:
            return replay(sorted(chosen, key=suspects.index))
        except CannotScore:  # Such as an image size that the base does not take.
            return base

    def pattern(change: Scores) -> Scores:
        """Any heavy damage flattens the scores, so only the rest of a change is evidence."""
        return change - base * (change @ base) / (base @ base)

    def left(*chosen: Suspect) -> float:
        return squared(pattern(target - scores(*chosen)))

    def explains(share: float, suspect: Suspect, *known: Suspect) -> bool:
        return left(*known, suspect) <= (1 - share) * left(*known)

    def likeliest(*known: Suspect) -> Suspect:
        rest, tried = pattern(target - scores(*known)), []
        names = [suspect.name for suspect in known]
        for family in families:
            for suspect in (each for each in family if each.name not in names):
                tried.append(suspect)
                if explains(_CERTAIN_SHARE, suspect, *known):
                    return suspect
                effect = pattern(scores(*known, suspect) - scores(*known))
                by_chance = _LEAST_CORRELATION * (squared(effect) * squared(rest)) ** 0.5
                if suspect is family[0] and rest @ effect <= by_chance:
                    break
        return min(tried, key=lambda suspect: left(*known, suspect), default=suspects[0])

    if len(base) < FEWEST_SCORES or not explains(_PARTIAL_SHARE, first := likeliest()):
        return []
    rest = squared(target - scores(first))
    found = [(first, squared(target - base) - rest)]
    if rest > negligible and explains(_NAMED_SHARE, second := likeliest(first), first):
        return [*found, (second, rest - squared(target - scores(first, second)))]
    return found if explains(_NAMED_SHARE, first) else []
