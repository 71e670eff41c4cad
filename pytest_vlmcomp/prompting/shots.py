"""Drawing a run's demonstrations and their letters, once, so that all queries share a prefix."""

from dataclasses import dataclass

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.prompting.demonstration import Demonstration, DemonstrationSet


@dataclass(frozen=True, slots=True)
class Shot:
    demonstration: Demonstration
    true_first: bool


def draw_shots(
    demos: DemonstrationSet, count: int, seed: int, *, keep_order: bool = False
) -> tuple[Shot, ...]:
    available = len(demos.demonstrations)
    if count > available:
        raise UsageError(
            f"{count} shots were asked for, but the {demos.name!r} set has {available} "
            "demonstrations. Lower --shots or give a larger set with --vlm-demos."
        )
    chosen = list(range(available)) if keep_order else _shuffled(available, seed, "order")
    # Alternating before the shuffle balances the letters; the seed gives the odd one out.
    odd = _shuffled(2, seed, "odd")[0]
    return tuple(
        Shot(demos.demonstrations[index], true_first=(place + odd) % 2 == 0)
        for index, place in zip(chosen, _shuffled(count, seed, "letters"), strict=False)
    )


def _shuffled(count: int, seed: int, purpose: str) -> list[int]:
    # Hashes, unlike `random`, promise the same order in every Python version.
    return sorted(range(count), key=lambda index: digest_of([seed, purpose, index]))
