"""A JSON object in each message."""

from functools import partial

import msgspec

from flowgraph.connectors.formats.json_rows import JSON, object_in
from flowgraph.connectors.formats.messages import MessageFormat
from flowgraph.connectors.formats.records import RecordDecoder, RecordEncoder

MESSAGES = MessageFormat(
    partial(RecordDecoder, msgspec.json.Decoder, object_in), partial(RecordEncoder, JSON.encode)
)
