"""A CSV record in each message, with no header: its values are the declared columns, in order."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from flowgraph.connectors.formats.csv import CsvEncoder, bare, conform_text, delimiter_option
from flowgraph.connectors.formats.csv_layout import Layout
from flowgraph.connectors.formats.csv_records import RecordReader
from flowgraph.connectors.formats.messages import (
    Decoded,
    MessageDecoder,
    MessageEncoder,
    MessageFormat,
    Payload,
)
from flowgraph.connectors.formats.records import load_each
from flowgraph.connectors.options import Options
from flowgraph.core.batch import Batch
from flowgraph.core.workers import in_worker


class CsvMessageDecoder(MessageDecoder):
    by_name, decimals = False, True

    def __init__(self, spec: Any, options: Options) -> None:
        super().__init__(spec, options)
        self._records = RecordReader(Layout(delimiter_option(options) or ",", self.schema.names, 1))

    async def decode(self, payloads: Sequence[Payload]) -> Decoded:
        return await in_worker(self._decode, payloads)

    def _decode(self, payloads: Sequence[Payload]) -> Decoded:
        records, bad = load_each(self._records.alone, payloads, range(len(payloads)))
        text, places = self._records.parse(b"".join(records.values())), list(records)
        text = pa.record_batch([bare(each, padded=False) for each in text.columns], text.schema)
        batch, unfit = conform_text(self._reader, text, self._spelling)
        bad |= {places[row]: reason for row, reason in unfit.items()}
        return Decoded.one_each(batch, bad)


class CsvMessageEncoder(MessageEncoder):
    def __init__(self, options: Options) -> None:
        self._encoder = CsvEncoder(options, "")

    async def encode(self, schema: pa.Schema, batch: Batch) -> list[bytes]:
        return await in_worker(self._encode, batch.to_arrow(schema))

    def _encode(self, data: pa.RecordBatch) -> list[bytes]:
        text = self._encoder.encoded(data).to_pybytes()
        codes = np.frombuffer(text, np.uint8)
        quoted = np.logical_xor.accumulate(codes == ord('"'))
        starts = [0, *(np.flatnonzero((codes == ord("\n")) & ~quoted) + 1).tolist()]
        return [text[start : stop - 1] for start, stop in pairwise(starts)]


MESSAGES = MessageFormat(CsvMessageDecoder, CsvMessageEncoder)
