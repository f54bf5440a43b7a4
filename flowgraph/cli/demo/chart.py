"""A map of towns and trucks, drawn with the 2 by 4 dots of Braille characters."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from rich.text import Text

from flowgraph.cli.demo.fleet import KM_PER_DEGREE

_BLANK = 0x2800
_DOTS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])


class Mark(NamedTuple):
    symbol: str
    style: str
    meaning: str


class Chart:
    def __init__(self, towns: NDArray[np.object_]) -> None:
        self._borders = shapely.get_coordinates(shapely.segmentize(towns, 0.002))
        low, high = shapely.total_bounds(towns).reshape(2, 2)
        self._centre, self._km = (low + high) / 2, (high - low) * KM_PER_DEGREE

    def draw(self, marks: Mapping[Mark, NDArray[np.float64]], width: int, height: int) -> Text:
        """The borders, each mark at its places over those before it, and a line of legend."""
        borders = self._plot(self._borders, width, height - 1)
        codes = np.where(borders, _BLANK + borders, ord(" "))
        for mark, places in marks.items():
            codes[self._plot(places, width, height - 1) > 0] = ord(mark.symbol)
        legend = "  ".join(f"{mark.symbol} {mark.meaning}" for mark in marks).center(width)
        text = Text("\n".join([*("".join(map(chr, line)) for line in codes), legend]), "grey50")
        for mark in marks:
            text.highlight_regex(f"{mark.symbol}+", mark.style)
        return text

    def _plot(self, places: NDArray[np.float64], width: int, height: int) -> NDArray[np.int64]:
        size = np.array([2 * width, 4 * height])
        scale = (size / self._km).min() * KM_PER_DEGREE * [1, -1]
        dots = ((places - self._centre) * scale + size / 2).astype(np.int64)
        x, y = dots[((dots >= 0) & (dots < size)).all(axis=1)].T
        cells = np.zeros((height, width), np.int64)
        np.bitwise_or.at(cells, (y // 4, x // 2), _DOTS[y % 4, x % 2])
        return cells
