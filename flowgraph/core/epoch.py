"""Numbers as times since 1970, in a unit that is given as its length in nanoseconds."""

from typing import Any

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.types import TIMESTAMP

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_START_OF_1980, _END_OF_2200 = 315_532_800 * 10**9, 7_289_654_400 * 10**9


def plausible(numbers: Any, unit: int) -> Mask:
    """Which are times from 1980 to 2200. No number is one in two of the units."""
    fitting: Mask = (numbers >= _START_OF_1980 // unit) & (numbers < _END_OF_2200 // unit)
    return fitting


def micros_of(numbers: Any, unit: int) -> Indices:
    if numbers.dtype.kind == "f":
        numbers = np.rint(numbers * (unit / 1000)).astype(np.int64)
    elif unit != 1000:
        numbers = numbers * (unit // 1000) if unit > 1000 else numbers // 1000
    return np.asarray(numbers)


def from_epoch(numbers: pa.Array) -> pa.Array:
    """Each number in the unit that makes it plausible, or else NULL."""
    values, valid = arrays.values(numbers), arrays.validity(numbers)
    micros = np.zeros(len(numbers), np.int64)
    for unit in NANOSECONDS.values():
        fits = plausible(values, unit)
        micros[fits] = micros_of(values[fits], unit)
    return arrays.column(micros, TIMESTAMP, micros > 0 if valid is None else valid & (micros > 0))
