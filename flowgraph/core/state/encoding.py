"""Rows of any type as 64-bit words and a run of bytes, so that one hash table serves all keys."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import Batch, Column, Scattered
from flowgraph.core.kernel import Bytes, Ints, copy_bytes, kernel, prefetch
from flowgraph.core.order import float_words
from flowgraph.core.types import BOOLEAN, BYTES, DATE, FLOAT, NULL, TEXT

_NO_OFFSETS, _NO_BYTES = np.zeros(0, np.int64), np.zeros(0, np.uint8)
_NOTHING = pa.scalar(b"", BYTES)


class Encoded(NamedTuple):
    """Row i is `words[:, i]` and `text[offsets[i]:offsets[i + 1]]`. Equal rows encode equally."""

    words: Indices
    offsets: Indices
    text: NDArray[np.uint8]


class RowCodec:
    """The first words flag NULLs. Then each column has a word: its value, or the length of its
    bytes. A list or a struct is the bytes of its own encoding.
    """

    def __init__(self, types: Sequence[pa.DataType]) -> None:
        self.types = types
        self._flag_words = max(1, -(-len(types) // 63))
        self.width = self._flag_words + len(types)
        self.text_words = [self._flag_words + i for i, each in enumerate(types) if _is_long(each)]

    def encode(self, columns: Sequence[pa.Array], size: int) -> Encoded:
        words = np.empty((self.width, size), np.int64)
        words[: self._flag_words] = 0
        texts = []
        for index, column in enumerate(columns):
            word = words[self._flag_words + index]
            if self._flag_words + index in self.text_words:
                texts.append(_to_bytes(column))
                word[:] = np.diff(arrays.buffer(texts[-1], np.int32, extra=1))
            elif column.type == FLOAT:
                word[:] = float_words(arrays.values(column))
            elif column.type != NULL:
                word[:] = arrays.values(column)
            if (valid := arrays.validity(column)) is not None:
                word *= valid
                words[index // 63] |= (~valid).astype(np.int64) << (index % 63)
        if not texts:
            return Encoded(words, _NO_OFFSETS, _NO_BYTES)
        text = texts[0] if len(texts) == 1 else pc.binary_join_element_wise(*texts, _NOTHING)
        return Encoded(words, *_parts(text))

    def decode(self, words: Indices, starts: Indices, text: NDArray[np.uint8]) -> Batch:
        """The rows whose bytes begin at `starts` in `text`. Those are copied only when they are
        read, so they must never be overwritten.
        """
        columns: list[Column] = []
        any_null = words[: self._flag_words].any()
        for index, type_ in enumerate(self.types):
            word = np.ascontiguousarray(words[self._flag_words + index])
            valid = (words[index // 63] >> (index % 63)) & 1 == 0 if any_null else None
            if self._flag_words + index in self.text_words:
                columns.append(Scattered(partial(_from_bytes, type_, starts, word, text, valid)))
                starts = starts + word
            elif type_ == NULL:
                columns.append(pa.nulls(len(word)))
            else:
                narrow = word.astype(np.int32) if type_ == DATE else word
                columns.append(
                    arrays.column(narrow != 0 if type_ == BOOLEAN else narrow, type_, valid)
                )
        return Batch(columns, words.shape[1])

    def pack(self, columns: Sequence[pa.Array], size: int) -> pa.Array:
        """Each row as one run of bytes: its words, then its text."""
        words, offsets, text = self.encode(columns, size)
        flat = np.ascontiguousarray(words.T).view(np.uint8).ravel()
        head = _binary(np.arange(size + 1) * 8 * self.width, flat)
        if not self.text_words:
            return head
        return pc.binary_join_element_wise(head, _binary(offsets, text), _NOTHING)

    def unpack(self, starts: Indices, data: NDArray[np.uint8]) -> list[pa.Array]:
        _, flat = gather_bytes(starts, np.full(len(starts), 8 * self.width), data)
        words = flat.view(np.int64).reshape(len(starts), self.width).T
        return self.decode(words, starts + 8 * self.width, data).columns()


def _is_long(type_: pa.DataType) -> bool:
    return type_ in (TEXT, BYTES) or pa.types.is_nested(type_) or pa.types.is_decimal(type_)


def _to_bytes(column: pa.Array) -> pa.Array:
    """The column as bytes, which are empty for a NULL."""
    type_ = column.type
    if pa.types.is_struct(type_):
        data = RowCodec([each.type for each in type_]).pack(column.flatten(), len(column))
    elif pa.types.is_list(type_):
        items = column.flatten()
        packed = RowCodec([type_.value_type]).pack([items], len(items))
        counts = arrays.values(pc.list_value_length(column).fill_null(0).cast(pa.int64()))
        offsets, text = _parts(packed)
        data = _binary(offsets[np.concatenate([[0], counts.cumsum()])], text)
    else:
        data = column.view(BYTES if type_ in (TEXT, BYTES) else pa.binary(16)).cast(BYTES)
    return pc.if_else(column.is_valid(), data, _NOTHING) if column.null_count else data


def _from_bytes(
    type_: pa.DataType,
    starts: Indices,
    sizes: Indices,
    text: NDArray[np.uint8],
    valid: Mask | None,
    rows: Indices | slice,
) -> pa.Array:
    starts, sizes, valid = starts[rows], sizes[rows], None if valid is None else valid[rows]
    nulls = None if valid is None else arrays.column(~valid, BOOLEAN)
    if pa.types.is_struct(type_):
        present = sizes > 0
        fields = RowCodec([each.type for each in type_]).unpack(starts[present], text)
        spread = arrays.column(present.cumsum() - 1, valid=present)
        return pa.StructArray.from_arrays(fields, fields=list(type_)).take(spread)
    if pa.types.is_list(type_):
        codec = RowCodec([type_.value_type])
        offsets, items = _list_items(starts, sizes, text, bool(codec.text_words))
        [column] = codec.unpack(items, text)
        return pa.ListArray.from_arrays(offsets.astype(np.int32), column, type_, mask=nulls)
    offsets, data = gather_bytes(starts, sizes, text)
    column = _binary(offsets, data, valid)
    return (column if type_ in (TEXT, BYTES) else column.cast(pa.binary(16))).view(type_)


def _binary(offsets: Indices, data: NDArray[np.uint8], valid: Mask | None = None) -> pa.Array:
    if offsets[-1] >= 2**31:
        raise OverflowError("more than 2 GB of text in one column of a batch")
    buffers = [arrays.bitmap(valid), pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(BYTES, len(offsets) - 1, buffers)


def _parts(binary: pa.Array) -> tuple[Indices, NDArray[np.uint8]]:
    offsets = arrays.buffer(binary, np.int32, extra=1).astype(np.int64)
    return offsets, np.frombuffer(binary.buffers()[2] or b"", np.uint8)


@kernel
def gather_bytes(starts: Ints, sizes: Ints, text: Bytes) -> tuple[Indices, NDArray[np.uint8]]:
    """The given runs of `text`, end to end, with their offsets."""
    offsets = np.empty(len(starts) + 1, np.int64)
    offsets[0] = 0
    for i in range(len(starts)):
        offsets[i + 1] = offsets[i] + sizes[i]
    data = np.empty(offsets[len(starts)], np.uint8)
    for i in range(len(starts)):
        prefetch(text, starts[min(i + 16, len(starts) - 1)])
        copy_bytes(data, offsets[i], text, starts[i], sizes[i])
    return offsets, data


@kernel
def _list_items(starts: Ints, sizes: Ints, text: Bytes, long: bool) -> tuple[Indices, Indices]:
    """Each list's offset among the items, and where each packed item (two words, text) starts."""
    offsets = np.empty(len(starts) + 1, np.int64)
    most = 0
    for size in sizes:
        most += size // 16
    items, count = np.empty(most, np.int64), 0
    for i in range(len(starts)):
        offsets[i], at = count, starts[i]
        while at < starts[i] + sizes[i]:
            items[count], length = at, 0
            for byte in range(4 if long else 0):
                length |= int(np.int64(text[at + 8 + byte])) << 8 * byte
            count += 1
            at += 16 + length
    offsets[len(starts)] = count
    return offsets, items[:count]
