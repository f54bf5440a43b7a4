"""Keeps other sites' pages from reading the dashboard through a visitor's browser."""

import ipaddress
from collections.abc import Container
from urllib.parse import urlsplit

from starlette.datastructures import Headers


def host_name(given: str) -> str:
    """People also write it with a port, or as a URL."""
    return urlsplit(given if "//" in given else f"//{given}").hostname or given


def refusal(headers: Headers, hosts: Container[str]) -> str | None:
    """Why a request is refused, if it is. `hosts` are the names that may be used, in lower case."""
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    try:
        name, page = urlsplit(f"//{host}").hostname or "", urlsplit((origin or "").lower())
    except ValueError:
        return "The Host or Origin header cannot be read."
    # A stranger can point a name at this machine, but not an address.
    if name != "localhost" and name not in hosts and not _is_address(name):
        return "This host name is not allowed. Add it with --ui-host, or dashboard(hosts=[...])."
    if origin is not None and page.netloc != host and not _is_proxy(page.hostname, name, hosts):
        return "A page from another origin may not read this."
    return None


def _is_proxy(origin: str | None, name: str, hosts: Container[str]) -> bool:
    """A proxy that is known by an allowed name may put its own Host in the request."""
    return origin != name and origin in hosts


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
