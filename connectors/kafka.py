"""`kafka://HOST:PORT/TOPIC`. The client is imported only when it is used."""

from flowgraph.connectors.broker import Reader, Writer
from flowgraph.connectors.messages import KEY_OPTION, broker_connector
from flowgraph.connectors.options import Options


def _reader(location: str, options: Options) -> Reader:
    from flowgraph.connectors.kafka_reader import KafkaReader

    return KafkaReader(location, options)


def _writer(location: str, options: Options) -> Writer:
    from flowgraph.connectors.kafka_writer import KafkaWriter

    return KafkaWriter(location, options)


_SETTINGS = {"*.*": "a setting of librdkafka, such as security.protocol or ssl.ca.location"}
connector = broker_connector(
    _reader,
    _writer,
    summary="kafka://[USER:PASSWORD@]HOST:PORT[,HOST:PORT]/TOPIC: a Kafka topic",
    source_options={
        "group": "the consumer group, under which offsets are committed; without one, none are",
        "start": "earliest (the default) or latest, where the group has no offset",
        "stop": "latest, to end at what is the end now",
        **_SETTINGS,
    },
    sink_options=KEY_OPTION | _SETTINGS,
    exactly_once=True,
    requires="confluent_kafka",
    extra="kafka",
)
