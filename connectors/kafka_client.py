"""What Kafka's reader and writer share: settings, and a view of the cluster's health."""

import logging
import re
from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from flowgraph.connectors.options import Options
from flowgraph.core.errors import ConnectorError

PATIENCE = 1.0
"""The seconds for which a call may block its thread, and so keep a cancelled flow from ending."""
_LOCATION = re.compile(r"\w+://(?:([^:]*):(.*)@)?([^/@\s]+)/([\w.-]{1,249})", re.ASCII)
_DEFAULTS = {
    "client.id": "flowgraph",
    "enable.metrics.push": False,
    "log_level": 2,  # What it would log comes as errors too, which the link tells of once.
    "reconnect.backoff.max.ms": 5000,
}
_REFUSALS = {
    KafkaError._AUTHENTICATION,
    KafkaError._FATAL,
    KafkaError._INVALID_ARG,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.TOPIC_EXCEPTION,
}


class Topic:
    """A topic and the way to it. Its methods that take a client block, so call them in a thread."""

    def __init__(self, location: str, options: Options, reserved: Collection[str]) -> None:
        """`reserved` are the settings on which the promises about delivery rest."""
        if not (found := _LOCATION.fullmatch(location)):
            raise options.error(
                "write it as kafka://HOST:PORT/TOPIC. A topic has letters, digits, ., _ and -."
            )
        user, password, servers, self.name = found.groups()
        self._where, self._given = options.where, options.dotted()
        for name in self._given.keys() & reserved:
            hint = {"group.id": "Use group=.", "auto.offset.reset": "Use start=."}.get(name)
            raise options.error(f"{name} is the flow's own to set. {hint or 'Remove it.'}")
        self._settings: dict[str, Any] = {**_DEFAULTS, "bootstrap.servers": servers}
        if user is not None:
            self._settings |= {"sasl.username": unquote(user), "sasl.password": unquote(password)}
            self._settings["security.protocol"] = "SASL_SSL"
            if "sasl.mechanisms" not in self._given:
                self._settings["sasl.mechanism"] = "PLAIN"
        self.trouble: KafkaError | None = None
        """What has gone wrong since the cluster last answered."""

    def settings(self, own: dict[str, Any]) -> dict[str, Any]:
        hooks = {"error_cb": self.note, "logger": logging.getLogger("flowgraph.kafka")}
        return self._settings | own | self._given | hooks

    def note(self, error: KafkaError) -> None:
        """Keeps the error that says most: that all brokers are down only follows from another."""
        vague = error.code() in (KafkaError._ALL_BROKERS_DOWN, KafkaError._TIMED_OUT)
        if self.trouble is None or not (vague or self.trouble.code() in _REFUSALS):
            self.trouble = error

    def failure(self, error: KafkaError) -> Exception:
        """An outage, unless another attempt could not help."""
        if error.code() in _REFUSALS or error.fatal():
            return ConnectorError(f"{self._where}: Kafka refuses: {error.str()}")
        return ConnectionError(error.str())

    def partitions(self, client: Consumer | Producer, is_new: bool = False) -> list[int]:
        """A client that `is_new` has no messages to lose, so it can be polled for its errors."""
        if self.trouble and self.trouble.code() in _REFUSALS:
            raise self.failure(self.trouble)
        try:
            about = client.list_topics(self.name, PATIENCE).topics[self.name]
        except KafkaException as error:
            if is_new:
                client.poll(0)
            raise self.failure(self.trouble or error.args[0]) from None
        self.trouble = None
        if about.error and about.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise ConnectorError(f"{self._where}: there is no topic {self.name}. Create it first.")
        if about.error:
            raise self.failure(about.error)
        return sorted(about.partitions)
