"""Which examples broke, and which were fixed, since the record."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from pytest_vlmcomp.gate.verdict import Judgement


@dataclass(frozen=True, slots=True)
class Flip:
    kind: Literal["broken", "fixed"]
    metric: str


def flips_of(judgement: Judgement | None) -> dict[tuple[str, str, str], list[Flip]]:
    """By benchmark, subset and id. With several images, an example can flip in several metrics."""
    flips: dict[tuple[str, str, str], list[Flip]] = defaultdict(list)
    verdicts = judgement.verdicts if judgement else ()
    # A total repeats its subsets' flips, so it comes last and adds only what they lack.
    for verdict in sorted(verdicts, key=lambda verdict: verdict.name.endswith("/all")):
        if verdict.change is None:
            continue
        benchmark, _, part = verdict.name.partition("/")
        for flip, examples in (
            (Flip("broken", verdict.name), verdict.change.broken),
            (Flip("fixed", verdict.name), verdict.change.fixed),
        ):
            for subset, example_id in examples:
                known = flips[benchmark, subset, example_id]
                if part != "all" or not known:
                    known.append(flip)
    return dict(flips)
