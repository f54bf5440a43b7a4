"""`http://` and `https://`: each row is posted to a URL."""

import re
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from urllib.request import getproxies, proxy_bypass

import anyio
import httpx
import pyarrow as pa

from flowgraph.connectors.formats.json_rows import JSON, row_maker
from flowgraph.connectors.options import Options
from flowgraph.connectors.urls import concealer
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Sink
from flowgraph.core.errors import ConnectorError
from flowgraph.core.link import Link
from flowgraph.core.threads import in_thread
from flowgraph.core.time import parse_duration

_PASSING = (408, 425, 429)
_LONGEST_WAIT = 3600
_LONGEST_ANSWER = 1 << 16
_SHORTEST_SECRET = 8
_OUTAGES = (OSError, httpx.NetworkError, httpx.RemoteProtocolError, httpx.ProxyError)


class WebhookSink(Sink):
    """One request at a time, in order. It uses httpx's transport alone, since its client would log
    the URL, whose path is often the secret.
    """

    link: Link

    def __init__(self, location: str, options: Options) -> None:
        options.where = "/".join(options.where.split("/")[:3])
        url, query, token = (
            _parsed(location, options),
            options.text("query"),
            options.text("bearer_token"),
        )
        self._url = url.copy_with(userinfo=b"", **{"params": query} if query else {})
        self._auth = httpx.BasicAuth(url.username, url.password) if url.userinfo else httpx.Auth()
        given = {name.partition(".")[2]: text for name, text in options.dotted("header.").items()}
        given |= {"authorization": f"Bearer {token}"} if token else {}
        if not re.fullmatch("[ -~]*", "".join([*given, *given.values()])):
            raise options.error("a header may hold only printable ASCII characters.")
        self._headers = {"content-type": "application/json", "user-agent": "flowgraph"} | given
        secrets = [*given.values(), token or "", *self._url.params.values(), url.path[1:]]
        named = {f"secret {each}": each for each in secrets if len(each) >= _SHORTEST_SECRET}
        self._conceal = concealer(location, named)
        self.link = Link(f"{url.scheme}://{url.netloc.decode()}", _OUTAGES, self._conceal)
        self._batch, self._attempts = options.count("batch"), options.count("attempts")
        timeout = options.text("timeout") or "30s"
        self._timeout = parse_duration(timeout, f"{self.link.where}: timeout") / 1e6
        self._failures, self._not_before = 0, 0.0

    async def open(self, schema: pa.Schema) -> None:
        self._rows = row_maker(schema)
        proxy = None if proxy_bypass(self._url.host) else getproxies().get(self._url.scheme)
        self._transport = await in_thread(partial(httpx.AsyncHTTPTransport, proxy=proxy))

    async def write(self, batch: Batch) -> None:
        for piece in batch.compact().pieces(self._batch or 256):
            rows = self._rows(piece)
            for content in [rows] if self._batch else rows:
                headers = self._headers | {"idempotency-key": str(uuid.uuid4())}
                request = httpx.Request(
                    "POST", self._url, headers=headers, content=JSON.encode(content)
                )
                self._failures = 0
                await self.link.persist(partial(self._attempt, next(self._auth.auth_flow(request))))

    async def close(self, *, complete: bool) -> None:
        await self._transport.aclose()

    async def _attempt(self, request: httpx.Request) -> None:
        await anyio.sleep_until(self._not_before)
        try:
            with anyio.move_on_after(self._timeout):
                return await self._post(request)
            raise TimeoutError(f"no answer within {self._timeout:g} s")
        except _OUTAGES as error:
            self._failures += 1
            if self._failures == self._attempts or "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise ConnectorError(
                    f"{self.link.where} failed at attempt {self._failures}: {error}"
                ) from None
            raise

    async def _post(self, request: httpx.Request) -> None:
        response, answer = await self._transport.handle_async_request(request), b""
        try:
            with suppress(httpx.TransportError):  # The status has said all that matters.
                async for piece in response.aiter_raw():
                    if len(answer := answer + piece) > _LONGEST_ANSWER:
                        break
        finally:
            await response.aclose()
        if response.is_success:
            return
        status = f"{response.status_code} {response.reason_phrase}"
        if response.is_server_error or response.status_code in _PASSING:
            wait = _seconds_until(response.headers.get("retry-after", ""))
            self._not_before = anyio.current_time() + min(wait, _LONGEST_WAIT)
            raise ConnectionError(f"it answered {status}")
        advice = "Check the URL, the credentials and the view's columns."
        if response.is_redirect:
            advice = (
                "Redirects are not followed, as credentials would go along. Give the final URL."
            )
        said = self._conceal(answer.decode(errors="replace"))
        raise ConnectorError(f"{self.link.where} answered {status}: {said!r:.200}. {advice}")


def _parsed(location: str, options: Options) -> httpx.URL:
    with suppress(httpx.InvalidURL):  # Its message could repeat a part of the password.
        if (url := httpx.URL(location)).host and (url.port or 0) < 2**16:
            return url
    raise options.error("write it as https://HOST/PATH, with any password percent-encoded.")


def _seconds_until(retry_after: str) -> float:
    with suppress(ValueError, TypeError, OverflowError):
        if retry_after.isdecimal():
            return float(retry_after)
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    return 0
