"""True captions, and the false ones that are proposed for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_vlmcomp.examples.picture import Picture

KINDS = {
    "swap_attribute": "two of its objects exchange attributes",
    "swap_object": "two of its objects change places",
    "swap_count": "two of its objects exchange their numbers",
    "replace_count": "one number is replaced",
    "replace_relation": "one action or spatial relation is replaced",
    "replace_attribute": "one attribute is replaced",
    "replace_object": "one object is replaced",
}
"""The subsets of a made table. A served writer is given these descriptions."""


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
    is_by_rule: bool = False
    """A rule wrote it, so it is false. What a model writes may mean the same as the true one."""
    leads: tuple[float, ...] = ()
    """How much the true caption is preferred by its letters, its words and its likelihood."""

    @property
    def pair(self) -> tuple[str, str]:
        return self.true.text, self.text

    @property
    def is_swap(self) -> bool:
        return self.kind.startswith("swap")


Propose = Callable[[Sequence[Caption], str], list[Candidate]]
"""Gives the captions' candidates of one kind."""
