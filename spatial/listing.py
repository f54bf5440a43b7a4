"""The results of an analysis as a file: a line a row, with tabs between the values."""

import itertools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowgraph.core.errors import PlanError
from flowgraph.core.types import TEXT, TIMESTAMP

Out = str | os.PathLike[str] | Callable[[pa.Table], object]

_ACTIVE = re.compile(r'[\\\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]|^(?!-[\d.]+$)[=+@"-]')
"""What would end a field or a line, steer a terminal, or begin a spreadsheet's formula."""
_ROWS = 2**16


def write_tables(tables: Iterable[pa.Table], out: Out) -> int:
    """Write one or more tables, as they come, to a function or a file. Returns the rows' number."""
    if callable(out):
        return sum((out(table), len(table))[1] for table in tables)
    path, rest = Path(out).expanduser(), iter(tables)
    if path.suffix.lower() in (".csv", ".json", ".jsonl"):
        raise PlanError(f"out={path}: name a .txt or a .parquet file, or give a function to call.")
    first = next(rest)  # Most mistakes show here, while the file is still as it was.
    tables = itertools.chain([first], rest)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".parquet":
        with pq.ParquetWriter(path, first.schema) as writer:
            return write_tables(tables, writer.write_table)
    with path.open("wb") as file:
        return write_tables(tables, lambda table: write_lines(table, file))


def write_lines(table: pa.Table, file: BinaryIO) -> None:
    for batch in table.to_batches(_ROWS):
        lines = pc.binary_join_element_wise(*map(_spelled, batch.columns), "\t")
        file.write("\n".join([*lines.to_pylist(), ""]).encode())


def _spelled(column: pa.Array) -> pa.Array:
    if column.type == TEXT:
        distinct = column.dictionary_encode()
        texts = [_ACTIVE.sub(_escape, text) for text in distinct.dictionary.to_pylist()]
        column = pa.array(texts, TEXT).take(distinct.indices)
    elif column.type == TIMESTAMP:
        column = pc.replace_substring(column.cast(TEXT), " ", "T")
    return column.cast(TEXT).fill_null("")


def _escape(found: re.Match[str]) -> str:
    return f"\\{found[0]}" if found[0].isprintable() else ascii(found[0])[1:-1]
