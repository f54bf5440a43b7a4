"""The options of one source or sink, as text from a URL or as values from Python."""

from collections.abc import Collection, Mapping

from flowgraph.connectors.urls import concealer, redact
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.link import Link

FLOW_OPTIONS = ("time", "time_unit", "lateness", "in_order_per", "max_jump", "idle", "replay")
"""What the flow itself takes for every source. Known here only to be suggested."""

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def needs_extra(extra: str) -> str:
    return f"needs the {extra} extra. In flowgraph's folder, run: pip install '.[{extra}]'"


class Options:
    """A connector asks for each option that it knows, and `check` refuses whatever is left."""

    def __init__(self, where: str, given: Mapping[str, object], also: Collection[str] = ()) -> None:
        """`where` is the location, or the name of an object."""
        self.where = redact(where)
        self.conceal = concealer(where, given)
        """Takes this connector's passwords out of a text."""
        self._given = {name.lower(): value for name, value in given.items() if value is not None}
        self._asked: list[str] = []
        self._also = also

    def text(self, name: str) -> str | None:
        self._asked.append(name)
        return str(self._given[name]) if name in self._given else None

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        value = self.text(name)
        if value is not None and value.lower() not in choices:
            raise self.error(f"{name}={value} is unknown. {suggest(value, choices)}")
        return value and value.lower()

    def flag(self, name: str) -> bool | None:
        value = self.text(name)
        if value is not None and value.lower() not in _TRUTH:
            raise self.error(f"{name}={value} is neither true nor false.")
        return None if value is None else _TRUTH[value.lower()]

    def count(self, name: str, least: int = 1) -> int | None:
        value = self.text(name)
        if value is not None and not (value.isdecimal() and int(value) >= least):
            raise self.error(f"{name}={value} must be a whole number, {least} or more.")
        return None if value is None else int(value)

    def names(self, name: str) -> list[str]:
        """A list, or a text with commas."""
        text, value = self.text(name), self._given.get(name)
        parts = value if isinstance(value, list | tuple) else text.split(",") if text else []
        return [str(each).strip() for each in parts]

    def dotted(self, prefix: str = "") -> dict[str, str]:
        """Those with a dot in their names, which are a client library's own settings."""
        names = [name for name in self._given if "." in name and name.startswith(prefix)]
        return {name: self.text(name) or "" for name in names}

    def check(self) -> None:
        for name in self._given:
            if name not in self._asked:
                known = [*self._asked, *self._also]
                raise self.error(f"option {name} is unknown here. {suggest(name, known)}")

    def link(self, *outages: type[Exception]) -> Link:
        """For a connection that is tried again after these errors, and after any OSError."""
        return Link(self.where, (OSError, *outages), self.conceal)

    def error(self, problem: str) -> PlanError:
        return PlanError(f"{self.where}: {problem}")
