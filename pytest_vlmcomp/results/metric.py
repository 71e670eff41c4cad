"""One accuracy, with what is needed to read it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Metric:
    """Figures are in percent."""

    name: str
    accuracy: float
    """Over the `n` rows that were tried. A row that could not be scored counts as wrong."""
    n: int
    expected: int
    """Rows of the data in use, after the limit."""
    unscored: int
    interval: tuple[float, float]
    """95%, with rows that share an image as one cluster."""
    chance: float
    is_total: bool
    is_sample: bool
    true_first: float | None = None
    """Accuracy with the true caption as A, for scorers that try both orders."""
    true_second: float | None = None
    unreadable: int = 0
    shorter_caption: float | None = None
    """The score of choosing the shortest caption, where that beats chance."""
    blind: float | None = None
    """Accuracy with a blank image, under `--vlm-blind`."""
    blind_gap: tuple[float, float] | None = None
    """95% interval of the paired difference, accuracy minus blind."""

    @property
    def is_whole(self) -> bool:
        return self.n == self.expected and not self.unscored
