"""Figures that others published for a preset's weights."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.resources import files

import yaml

from pytest_vlmcomp.examples.example import ProtocolName
from pytest_vlmcomp.results.run import Section

_DATA = yaml.safe_load((files(__package__) / "published.yaml").read_bytes())
PAPER_COLUMNS: Mapping[str, str] = _DATA["columns"]


@dataclass(frozen=True, slots=True)
class Published:
    citation: str
    protocol: ProtocolName
    scorers: Mapping[str, str]
    """By benchmark."""
    scores: Mapping[str, float]
    """By metric name."""
    average: float | None
    caveat: str

    def note(self, sections: Iterable[Section]) -> str:
        """Its source, and how its method differs from that of the sections."""
        differences = dict.fromkeys(
            f"The {what} differs: {theirs} there, {ours} here."
            for section in sections
            for what, theirs, ours in (
                ("protocol", self.protocol, section.method.protocol),
                ("scorer", self.scorers[section.benchmark], section.method.scorer),
            )
            if theirs != ours
        )
        sentences = [f"Published, not measured: {self.citation}.", *differences, self.caveat]
        return " ".join(sentences).rstrip()


PUBLISHED: Mapping[tuple[str | None, str], Published] = {
    (row["preset"], row.get("mode", "0-shot")): Published(
        **_DATA["sources"][row["source"]],
        scorers=_DATA["scorers"]["generative" if row.get("generative") else "contrastive"],
        scores=dict(zip(PAPER_COLUMNS.values(), row["scores"], strict=True)),
        average=row.get("average"),
        caveat=row.get("caveat", ""),
    )
    for row in _DATA["rows"]
}
"""By preset and mode name."""
