"""Messages that hold one record each: many at once where they are as expected, else one by one."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa

from flowgraph.connectors.formats.coerce import check_loosely
from flowgraph.connectors.formats.json_rows import MISFITS, row_maker, strict_type
from flowgraph.connectors.formats.lines import LONGEST_ROW
from flowgraph.connectors.formats.messages import (
    Decoded,
    MessageDecoder,
    MessageEncoder,
    Payload,
    require_content,
)
from flowgraph.connectors.formats.values import MOST_KEYS
from flowgraph.connectors.options import Options
from flowgraph.connectors.pacing import Turns
from flowgraph.core.batch import Batch
from flowgraph.core.conform import fold

_AT_ONCE, _ONE_BY_ONE = 1024, 256
"""How many payloads take about a millisecond."""


def load_each(
    load: Callable[[bytes], Any], payloads: Sequence[Payload], span: Iterable[int]
) -> tuple[dict[int, Any], dict[int, str]]:
    """By place: what `load` makes of each payload, and its ValueError for the others."""
    loaded, bad = {}, {}
    for place in span:
        try:
            loaded[place] = load(require_content(payloads[place]))
        except ValueError as error:
            bad[place] = str(error)
    return loaded, bad


def spans(whole: range, size: int = _ONE_BY_ONE) -> Iterable[range]:
    return (whole[start : start + size] for start in range(0, len(whole), size))


class RecordDecoder(MessageDecoder):
    """For a format that msgspec reads. It learns how the sender spells its keys, and which it
    adds, so that such messages too are soon decoded at once.
    """

    def __init__(
        self,
        typed: Callable[[Any], Any],
        load: Callable[[bytes], dict[str, Any]],
        spec: Any,
        options: Options,
    ) -> None:
        super().__init__(spec, options)
        self._typed, self._load = typed, load
        self._keys: dict[str, str] = {}
        self._strict = typed(strict_type(self._reader.columns)).decode

    async def decode(self, payloads: Sequence[Payload]) -> Decoded:
        turns, rows, bad = Turns(), [], dict[int, str]()
        for whole in spans(range(len(payloads)), _AT_ONCE):
            if (made := self._at_once(payloads[whole.start : whole.stop])) is not None:
                rows += made
            else:
                for span in spans(whole):
                    made = self._at_once(payloads[span.start : span.stop])
                    rows += made or self._one_by_one(payloads, span, bad)
                    await turns.share()
            await turns.share()
        return Decoded.one_each(self._reader.to_batch(rows), bad)

    def _at_once(self, payloads: Sequence[Any]) -> list[Any] | None:
        try:
            if sum(map(len, payloads)) <= LONGEST_ROW:
                return list(map(self._strict, payloads))
        except (*MISFITS, TypeError):
            pass
        return None

    def _one_by_one(
        self, payloads: Sequence[Payload], span: range, bad: dict[int, str]
    ) -> list[Any]:
        objects, unread = load_each(self._load, payloads, span)
        rows, unfit = check_loosely(objects, self._reader, self._spelling)
        bad |= unread | unfit
        keys = set[str]().union(*(each for place, each in objects.items() if place not in unfit))
        new = {fold(key): key for key in keys if fold(key) not in self._keys}
        if new and len(self._keys) + len(new) <= len(self.schema) + MOST_KEYS:
            self._keys |= new
            type_ = strict_type(self._reader.columns, list(self._keys.values()))
            self._strict = self._typed(type_).decode
        return rows


class RecordEncoder(MessageEncoder):
    def __init__(self, dump: Callable[[Any], bytes], options: Options) -> None:
        self._dump, self._maker = dump, lru_cache(1)(row_maker)

    async def encode(self, schema: pa.Schema, batch: Batch) -> list[bytes]:
        turns, rows_of, payloads = Turns(), self._maker(schema), list[bytes]()
        for piece in batch.compact().pieces(_AT_ONCE):
            payloads += map(self._dump, rows_of(piece))
            await turns.share()
        return payloads
