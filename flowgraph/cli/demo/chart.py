"""A map of towns and trucks, drawn with the 2 by 4 dots of Braille characters."""

import numpy as np
import shapely
from numpy.typing import NDArray
from rich.text import Text

from flowgraph.cli.demo.fleet import KM_PER_DEGREE

_BLANK = 0x2800
_DOTS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])


class Chart:
    def __init__(self, towns: NDArray[np.object_]) -> None:
        self._borders = shapely.get_coordinates(shapely.segmentize(towns, 0.002))
        low, high = shapely.total_bounds(towns).reshape(2, 2)
        self._centre, self._km = (low + high) / 2, (high - low) * KM_PER_DEGREE

    def draw(self, trucks: NDArray[np.float64], width: int, height: int) -> Text:
        borders, moving = (self._plot(each, width, height) for each in (self._borders, trucks))
        codes = np.where(moving, ord("•"), np.where(borders, _BLANK + borders, ord(" ")))
        text = Text("\n".join("".join(map(chr, line)) for line in codes), "grey42", no_wrap=True)
        text.highlight_regex("•+", "bright_yellow")
        return text

    def _plot(self, places: NDArray[np.float64], width: int, height: int) -> NDArray[np.int64]:
        size = np.array([2 * width, 4 * height])
        scale = (size / self._km).min() * KM_PER_DEGREE * [1, -1]
        dots = ((places - self._centre) * scale + size / 2).astype(np.int64)
        x, y = dots[((dots >= 0) & (dots < size)).all(axis=1)].T
        cells = np.zeros((height, width), np.int64)
        np.bitwise_or.at(cells, (y // 4, x // 2), _DOTS[y % 4, x % 2])
        return cells
