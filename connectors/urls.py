"""A location and its options, written as one string."""

import os
import re
from collections.abc import Callable, Mapping
from urllib.parse import unquote

from flowgraph.core.errors import PlanError

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")  # Two letters at least: C: is a drive.
_OPTIONS = re.compile(r"\?(?=\s*[A-Za-z_][\w.-]*\s*=)")  # Any other ? belongs to a glob.
_LOGIN = re.compile(r"[\w+.-]+://[^/@?:\[]*:(?!\d+[?,])[^/@]*@")  # A password may hold a ?.
_MISTYPED = re.compile(r"(\w{2,})(?::/|//)[^/]*:[^/]*@")
_PASSWORD = re.compile(r"(://(?:[^:/@]*:|(?=[^:/@]+@)))(.*)@", re.DOTALL)  # Or a lone token.
_SECRET_NAME = re.compile(r"(?i)pass|pwd|secret|token|credential|jaas|key\.pem|api.?key|user.info")
_SECRET = re.compile(r"(?i)([?&][\w.-]*(?:pass|pwd|secret|token|key|credential)[\w.-]*=)[^&]*")


def parse_url(url: str | os.PathLike[str]) -> tuple[str, dict[str, str]]:
    """Split a path, a glob, `-` or `scheme://...` from the options after its `?`."""
    if not isinstance(url, str):
        return os.fspath(url), {}
    if found := _MISTYPED.match(url):  # As a path, it would be shown with its password.
        raise PlanError(f"a URL must start with {found[1]}://. Check its colon and slashes.")
    login = found[0] if (found := _LOGIN.match(url)) else ""
    location, *query = _OPTIONS.split(url.removeprefix(login), maxsplit=1)
    location = login + location
    options: dict[str, str] = {}
    for pair in filter(None, "".join(query).split("&")):
        written, equals, value = pair.partition("=")
        name = unquote(written).strip().lower()
        if not equals:
            raise PlanError(
                f"{redact(location)}: an option has no value. "
                "Write options as ?name=value&name=value, and an & within a value as %26."
            )
        if name in options:
            raise PlanError(f"{redact(location)}: option {name} is given twice. Keep one.")
        options[name] = unquote(value)
    return location, options


def scheme_of(location: str) -> str:
    return found[1].lower() if (found := _SCHEME.match(location)) else "file"


def redact(url: str) -> str:
    """The URL as it may be shown, without passwords or tokens."""
    return _PASSWORD.sub(r"\1***@", _SECRET.sub(r"\1***", url))


def concealer(location: str, options: Mapping[str, object]) -> Callable[[str], str]:
    """A function that takes the passwords of a source or a sink out of any text."""
    secrets = {str(value) for name, value in options.items() if _SECRET_NAME.search(name)}
    for url in (location, *map(str, options.values())):
        if found := _PASSWORD.search(url):
            secrets |= {found[2], unquote(found[2])}
    longest_first = sorted(filter(None, secrets), key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
    return lambda text: pattern.sub("***", text)
