"""The brokers, the databases and the webhook. Each client is imported only once it is used."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from flowgraph.connectors.messages import broker_connector
from flowgraph.connectors.registry import Connector


def _later(name: str) -> Callable[..., Any]:
    return lambda *arguments: resolve_name(f"flowgraph.connectors.{name}")(*arguments)


def _database(kind: str, **about: Any) -> Connector:
    connect = _later(f"databases.{kind}")
    source, sink = _later("databases.source:TableSource"), _later("databases.sink:TableSink")
    return Connector(
        source=lambda location, spec, options: source(connect(location, options), spec, options),
        sink=lambda location, options: sink(connect(location, options), options),
        source_options={
            "table": "the table or view to read",
            "refresh": "how often to read it again, as a live table with primary_key",
        },
        sink_options={
            "table": "the table to keep equal to the view; it is made if it is missing",
            "key": "the column, or columns with commas, by which a row is updated in place",
            "existing": "keep or replace, for the rows that are there already",
        },
        exactly_once=True,
        **about,
    )


_GROUP = {"group": "the name under which progress is kept, for the next flow to go on from"}
_LOG = _GROUP | {
    "start": "earliest (the default) or latest, where the group has no progress",
    "stop": "latest, to end at what is the end now",
    "lost": "skip, to go on when the stream has dropped unread messages",
}
_REDIS = {"field": "the field of each entry that is the message (data)", "db": "the database (0)"}
_NATS = {
    "stream": "the name of a stream to make, if none stores the subject",
    "tls": "true, to insist on TLS",
    "credentials": "the path of a .creds file",
}

redis = broker_connector(
    _later("redis_streams:RedisReader"),
    _later("redis_streams:RedisWriter"),
    summary="redis://HOST:PORT/STREAM: Redis Streams; rediss:// for TLS",
    source_options=_LOG | _REDIS,
    sink_options=_REDIS | {"maxlen": "trim the stream to about this many entries"},
    requires="redis",
    extra="redis",
)
nats = broker_connector(
    _later("jetstream:JetStreamReader"),
    _later("jetstream:JetStreamWriter"),
    summary="nats://HOST:PORT/SUBJECT: NATS JetStream",
    source_options=_LOG | _NATS,
    sink_options=_NATS,
    requires="nats",
    extra="nats",
)
mqtt = broker_connector(
    _later("mqtt:MqttReader"),
    _later("mqtt:MqttWriter"),
    summary="mqtt://HOST:PORT/TOPIC: MQTT 5; mqtts:// for TLS",
    source_options=_GROUP
    | {
        "max_unacknowledged": "the broker's limit on messages in flight, if below 65535",
        "when_full": "acknowledge, to go past that limit though a restart then lacks rows",
    },
    sink_options={"retain": "true, to have the broker keep the last message"},
    requires="paho",
    extra="mqtt",
)
postgres = _database(
    "postgres:Postgres",
    summary="postgresql://USER:PASSWORD@HOST:PORT/DATABASE?table=NAME: a PostgreSQL table",
    requires="psycopg",
    extra="postgres",
)
sqlite = _database("sqlite:Sqlite", summary="sqlite://PATH?table=NAME: a SQLite table")
webhook = Connector(
    sink=_later("webhook:WebhookSink"),
    summary="https://HOST/PATH: a webhook, to which each row is posted as JSON",
    sink_options={
        "batch": "post arrays of up to this many rows",
        "bearer_token": "sent in the Authorization header",
        "header.NAME": "a header to send",
        "query": "the URL's own query string",
        "timeout": "for each attempt (30s)",
        "attempts": "fail after this many for one request (no limit)",
    },
    requires="httpx",
    extra="webhook",
)
