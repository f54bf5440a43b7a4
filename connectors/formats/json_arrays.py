"""Rewrites a JSON array, or objects spread over several lines, as one value a line."""

from collections.abc import Generator

import numpy as np

from flowgraph.connectors.formats import Mark
from flowgraph.connectors.formats.lines import LONGEST_ROW, Blocks, Lines
from flowgraph.core.errors import PlanError

_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1


def one_value_a_line(
    name: str, blocks: Blocks, mark: Mark, *, array: bool
) -> Generator[Lines, None, None]:
    """Only finds where values end: whether they are valid is for the decoder to say."""
    rest, line, offset, outer = b"", mark.passed + 1, mark.offset, int(array)
    opened = not array or offset > 0
    for data, progress in blocks:
        data = rest + data
        if not opened and b"[" in data:
            data, opened = data.replace(b"[", b" ", 1), True
        text = np.frombuffer(data, np.uint8)
        unescaped = np.frombuffer(data.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
        outside = ~np.logical_xor.accumulate(unescaped == ord('"'))
        depth = np.cumsum(_STEP.take(text) * outside, dtype=np.int32) + outer
        if array:
            closing = (text == ord("]")) & (depth == 0)
            ends = np.flatnonzero(outside & (((text == ord(",")) & (depth == 1)) | closing))
        else:
            ends = np.flatnonzero(outside & (text == ord("\n")) & (depth <= 0))
        stop = int(ends[-1]) + 1 if len(ends) else 0
        flat = text[:stop].copy()
        breaks = np.flatnonzero(flat == ord("\n"))
        filled = np.append(np.flatnonzero(flat > ord(" ")), stop)
        starts = filled[np.searchsorted(filled, np.append(0, ends + 1)[:-1])]
        flat[breaks], flat[ends] = ord(" "), ord("\n")
        numbers = (line + np.searchsorted(breaks, starts)).tolist()
        yield Lines(name, flat.tobytes(), line, progress, (), numbers, offset, breaks)
        rest, line, offset = data[stop:], line + len(breaks), offset + stop
        if len(rest) > LONGEST_ROW:
            raise PlanError(
                f"{name}:{line}: a JSON value is over {LONGEST_ROW >> 20} MB long, or is never "
                "closed. The file must be an array of rows, or one object a row."
            )
    if rest.strip():
        line += rest[: len(rest) - len(rest.lstrip())].count(b"\n")
        yield Lines(name, rest.replace(b"\n", b" ") + b"\n", line, 1.0, offset=offset)
