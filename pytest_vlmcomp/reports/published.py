"""Figures that others published for a preset's weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import yaml

from pytest_vlmcomp.examples.example import ProtocolName

PAPER_COLUMNS = {
    "T": "winoground/text",
    "I": "winoground/image",
    "G": "winoground/group",
    "AO": "sugarcrepe/add_obj",
    "AA": "sugarcrepe/add_att",
    "RA": "sugarcrepe/replace_att",
    "RO": "sugarcrepe/replace_obj",
    "RR": "sugarcrepe/replace_rel",
    "SA": "sugarcrepe/swap_att",
    "SO": "sugarcrepe/swap_obj",
    "C": "aro/coco_order",
    "F": "aro/flickr_order",
    "VG-A": "aro/vg_attribution",
    "VG-R": "aro/vg_relation",
}


@dataclass(frozen=True, slots=True)
class Published:
    citation: str
    protocol: ProtocolName
    generative: bool
    scores: Mapping[str, float]
    """By metric name."""
    average: float | None
    caveat: str

    def scorer(self, benchmark: str) -> str:
        if not self.generative:
            return "cosine"
        return "mean-yes-logit" if benchmark == "winoground" else "generate"


@cache
def published_figures() -> Mapping[tuple[str, str], Published]:
    """By preset and mode name."""
    data = yaml.safe_load((files(__package__) / "published.yaml").read_bytes())
    return {
        (row["preset"], row.get("mode", "0-shot")): Published(
            **data["sources"][row["source"]],
            generative=row.get("generative", False),
            scores=dict(zip(PAPER_COLUMNS.values(), row["scores"], strict=True)),
            average=row.get("average"),
            caveat=row.get("caveat", ""),
        )
        for row in data["rows"]
    }
