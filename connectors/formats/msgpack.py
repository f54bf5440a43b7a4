"""MessagePack: a map in each message, or one map after another in a file."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa

from flowgraph.connectors.formats import Decoder, Encoder, Format, Mark, Part
from flowgraph.connectors.formats.json_rows import (
    MISFITS,
    TOO_DEEP,
    is_too_deep,
    row_maker,
    strict_type,
)
from flowgraph.connectors.formats.lines import LONGEST_ROW
from flowgraph.connectors.formats.messages import MessageFormat
from flowgraph.connectors.formats.records import RecordDecoder, RecordEncoder, load_each
from flowgraph.connectors.formats.survey import Speller
from flowgraph.connectors.formats.values import ValueSurvey
from flowgraph.connectors.options import Options, needs_extra
from flowgraph.connectors.pacing import ahead
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Chunk
from flowgraph.core.declared import columns_of
from flowgraph.core.errors import ConnectorError, PlanError
from flowgraph.core.types import NULL

_BLOCK = 128 << 10


def _map_in(payload: bytes) -> dict[str, Any]:
    try:
        value = msgspec.msgpack.decode(payload, type=dict[str, Any])
        if is_too_deep(value):
            raise RecursionError
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except (*MISFITS, ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"it is not a MessagePack map of columns ({error}).") from None
    return value


def _values(part: Part, offset: int = 0) -> Iterator[tuple[list[bytes], float | None]]:
    """The bytes of each value, a block at a time. msgspec cannot tell where one ends."""
    try:
        from msgpack import OutOfData, Unpacker, UnpackException
    except ImportError:
        raise PlanError(f"{part.name} {needs_extra('msgpack')}") from None
    unpacker, held, start = Unpacker(max_buffer_size=2 * LONGEST_ROW), b"", 0
    for data, progress in part.blocks(_BLOCK, offset):
        ends, problem = [0], ""
        held += data
        unpacker.feed(data)
        try:
            while True:
                unpacker.skip()
                ends.append(unpacker.tell() - start)
        except OutOfData:
            problem = f"is over {LONGEST_ROW >> 20} MB long" * (len(held) - ends[-1] > LONGEST_ROW)
        except (UnpackException, ValueError):
            problem = "is not MessagePack"
        yield [held[begin:end] for begin, end in pairwise(ends)], progress
        held, start = held[ends[-1] :], start + ends[-1]
        if problem:
            raise ConnectorError(f"{part.name}: the value at byte {offset + start:,} {problem}.")
    if held:
        yield [held], 1


class MsgpackDecoder(Decoder):
    def __init__(self, spec: Any, options: Options) -> None:
        self._spec, self._options = spec, options
        self._strays = Speller(options, decimals=False).strays

    def inspect(self, parts: Sequence[Part]) -> pa.Schema:
        spec = self._learn(parts) if self._spec is None else self._spec
        self._messages = MESSAGES.decoder(spec, self._options)
        return self._messages.schema

    async def read(self, part: Part, time: str | None, mark: Mark) -> AsyncGenerator[Chunk, None]:
        async with aclosing(ahead(_values(part, mark.offset), part.aside)) as blocks:
            async for values, progress in blocks:
                decoded = await self._messages.decode(values)
                locate = partial(_locate, part.name, mark.passed + 1, values)
                mark = Mark(mark.passed + len(values), mark.offset + sum(map(len, values)))
                yield replace(decoded.chunk(locate, progress), positions=[mark])

    def _learn(self, parts: Sequence[Part]) -> dict[str, pa.DataType]:
        survey = ValueSurvey(self._strays)
        for part in parts:
            part.open().close()  # A pipe cannot be read twice.
            for values, _ in _values(part):
                if survey.columns and _all_fit(values, survey.types(unknown=NULL)):
                    survey.repeat(len(values))
                else:
                    survey.add([*load_each(_map_in, values, range(len(values)))[0].values()])
        if not survey.columns:
            raise self._options.error("it has no rows to learn the columns from. Declare them.")
        self.notes = survey.notes()
        return survey.types()


def _all_fit(values: list[bytes], types: dict[str, pa.DataType]) -> bool:
    """Whether they have no new key or type, which is far quicker to tell than what they have."""
    try:
        list(map(msgspec.msgpack.Decoder(strict_type(columns_of(types))).decode, values))
    except (*MISFITS, ValueError, TypeError, OverflowError):
        return False
    return True


def _locate(name: str, start: int, values: list[bytes], place: int) -> tuple[str, Any]:
    return f"{name}:row {start + place}", values[place]


class MsgpackEncoder(Encoder):
    def open(self, stream: BinaryIO, schema: pa.Schema) -> None:
        self._stream, self._rows = stream, row_maker(schema)

    def write(self, data: pa.RecordBatch) -> None:
        for piece in Batch.from_arrow(data).pieces(1024):
            self._stream.write(b"".join(map(msgspec.msgpack.encode, self._rows(piece))))


FORMAT = Format(MsgpackDecoder, MsgpackEncoder)
MESSAGES = MessageFormat(
    partial(RecordDecoder, msgspec.msgpack.Decoder, _map_in),
    partial(RecordEncoder, msgspec.msgpack.encode),
)
