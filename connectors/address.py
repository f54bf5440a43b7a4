"""The parts of a server's URL."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from flowgraph.connectors.options import Options

# Not `urlsplit`: a # is no fragment here, but MQTT's wildcard.
_URL = re.compile(
    r"(?P<scheme>[^:]+)://(?:(?P<user>[^:/@]*)(?::(?P<password>[^/]*))?@)?"
    r"(?P<host>\[[\da-fA-F:.]+\]|[\w.-]+)(?::(?P<port>\d{1,5}))?(?:/(?P<path>.*))?"
)


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int | None
    path: str
    user: str | None
    password: str | None = field(repr=False)


def address_of(location: str, options: Options, path: str) -> Address:
    """`path` is the word for what follows the port."""
    found, scheme = _URL.fullmatch(location), location.partition(":")[0].lower()
    if not (found and found["path"] and int(found["port"] or 0) < 2**16):
        raise options.error(
            f"write it as {scheme}://HOST:PORT/{path}, and a / in a password as %2F."
        )
    user, password = (unquote(found[part] or "") or None for part in ("user", "password"))
    port = int(found["port"]) if found["port"] else None
    return Address(scheme, found["host"].strip("[]"), port, unquote(found["path"]), user, password)
