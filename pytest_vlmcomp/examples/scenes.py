"""Flat shapes on white, drawn from a description such as `red circle 96 192 80`.

The picture is a square, unless the description starts with a size, as in `768x384:`.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from PIL import Image, ImageDraw

SIDE = 384
_OVERSAMPLING = 2

_COLOURS = {
    "red": (225, 25, 25),
    "green": (20, 160, 45),
    "blue": (25, 70, 230),
    "yellow": (250, 220, 0),
    "purple": (135, 40, 180),
    "orange": (255, 135, 0),
    "black": (15, 15, 15),
    "pink": (255, 135, 190),
    "brown": (125, 75, 30),
}


def _turns(steps: int) -> list[float]:
    return [2 * math.pi * step / steps for step in range(steps)]


def _star() -> list[tuple[float, float]]:
    radii = (1.05, 0.45) * 5
    return [
        (r * math.sin(t), 0.1 - r * math.cos(t)) for r, t in zip(radii, _turns(10), strict=True)
    ]


def _heart() -> list[tuple[float, float]]:
    def height(t: float) -> float:
        return 13 * math.cos(t) - 5 * math.cos(2 * t) - 2 * math.cos(3 * t) - math.cos(4 * t)

    return [(math.sin(t) ** 3, -(height(t) + 2.5) / 16) for t in _turns(120)]


# Each outline fits the square from -1 to 1, with y pointing down.
_OUTLINES = {
    "circle": [(math.cos(t), math.sin(t)) for t in _turns(120)],
    "square": [(-0.88, -0.88), (0.88, -0.88), (0.88, 0.88), (-0.88, 0.88)],
    "triangle": [(0.0, -0.9), (1.0, 0.85), (-1.0, 0.85)],
    "star": _star(),
    "heart": _heart(),
}
SHAPES = tuple(_OUTLINES)


class Figure(NamedTuple):
    colour: str
    shape: str
    x: int
    y: int
    radius: int


def describe(figures: Iterable[Figure]) -> str:
    return ";".join(" ".join(map(str, figure)) for figure in figures)


def figures_of(description: str) -> list[Figure]:
    parts = (part.split() for part in description.rpartition(":")[2].split(";"))
    return [Figure(colour, shape, int(x), int(y), int(r)) for colour, shape, x, y, r in parts]


def draw(description: str) -> Image.Image:
    size = description.rpartition(":")[0] or f"{SIDE}x{SIDE}"
    width, height = map(int, size.split("x"))
    # Pillow does not smooth the edges of polygons, so draw large and scale down.
    canvas = Image.new("RGB", (width * _OVERSAMPLING, height * _OVERSAMPLING), "white")
    pen = ImageDraw.Draw(canvas)
    for colour, shape, cx, cy, radius in figures_of(description):
        points = [
            (round((cx + x * radius) * _OVERSAMPLING), round((cy + y * radius) * _OVERSAMPLING))
            for x, y in _OUTLINES[shape]
        ]
        pen.polygon(points, fill=_COLOURS[colour])
    return canvas.reduce(_OVERSAMPLING)
