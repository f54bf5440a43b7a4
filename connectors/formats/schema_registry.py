"""A client of a Confluent schema registry."""

import json
from functools import partial
from typing import Any
from urllib.parse import quote

import fastavro
import httpx
from fastavro.schema import SchemaParseException

from flowgraph.connectors.options import Options
from flowgraph.connectors.urls import redact
from flowgraph.core.errors import ConnectorError
from flowgraph.core.threads import in_thread

_NO_SUCH_SCHEMA = 40403
_TIMEOUT = 10


class Registry:
    def __init__(self, options: Options) -> None:
        given = options.text("registry") or ""
        try:
            url = httpx.URL(given)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise options.error("Avro messages need a schema registry: registry=http://HOST:PORT.")
        self._name = f"the schema registry {redact(given)}"
        self._client = partial(
            httpx.AsyncClient,
            base_url=url.copy_with(userinfo=b""),  # httpx logs its URLs.
            auth=(url.username, url.password) if url.userinfo else None,
            timeout=_TIMEOUT,
        )
        self.link = options.link()

    async def schema(self, id_: int) -> Any:
        """The parsed schema, or a ValueError if the id has none that can be used."""
        entry = await self._ask("GET", f"schemas/ids/{id_}")
        if "schema" not in entry:
            raise ValueError(f"its schema id {id_} is unknown to {self._name}.")
        if (kind := entry.get("schemaType", "AVRO")) != "AVRO":
            raise ValueError(f"its schema {id_} is {kind}, not Avro.")
        try:
            return await self._parsed(entry, {})
        except (SchemaParseException, ValueError, KeyError, TypeError) as error:
            raise ValueError(f"its schema {id_} is not valid Avro ({error!r}).") from None

    async def register(self, subject: str, schema: Any) -> int:
        path = f"subjects/{quote(subject, safe='')}/versions"
        return int((await self._ask("POST", path, {"schema": json.dumps(schema)}))["id"])

    async def _parsed(self, entry: Any, named: dict[str, Any]) -> Any:
        for each in entry.get("references") or ():
            if each["name"] not in named:
                path = f"subjects/{quote(each['subject'], safe='')}/versions/{int(each['version'])}"
                await self._parsed(await self._ask("GET", path), named)
        return fastavro.parse_schema(json.loads(entry["schema"]), named)

    async def _ask(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        """An outage is waited out, and a refusal ends the flow: neither is a message's fault."""

        async def attempt() -> httpx.Response:
            try:
                async with await in_thread(self._client) as client:  # It loads certificates.
                    response = await client.request(method, path, json=body)
            except httpx.TransportError as error:
                raise ConnectionError(f"{self._name}: {error!r}") from None
            if response.is_server_error or response.status_code == 429:
                raise ConnectionError(f"{self._name} answers {response.status_code}")
            return response

        response = await self.link.persist(attempt)
        try:
            answer = dict(response.json())
        except (ValueError, TypeError):
            answer = {}
        found = response.is_success and answer.keys() & {"schema", "id"}
        if not found and (body or answer.get("error_code") != _NO_SUCH_SCHEMA):
            raise ConnectorError(
                f"{self._name} answers {method} /{path} with {response.status_code}: "
                f"{answer.get('message', response.text):.200}"
            )
        return answer
