"""A named source or input, and how time is told on it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from flowgraph.core.batch import Batch
from flowgraph.core.connector import Source
from flowgraph.core.epoch import NANOSECONDS
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.time import HOUR, parse_duration
from flowgraph.core.types import DATE, NULL, TEXT, TIMESTAMP, is_number, sql_name

OPTIONS = (
    *("time", "time_unit", "lateness", "in_order_per", "max_jump", "idle"),
    *("primary_key", "crs", "replay"),
)


@dataclass(eq=False)
class Origin:
    """Columns are given by position, and durations in microseconds."""

    name: str
    columns: pa.Schema
    """As they arrive: the event time may still be a number."""
    source: Source | None
    """None for an input or a constant."""
    time: int | None = None
    time_is_named: bool = False
    """False where it is only the one timestamp column, which need not be meant as a clock."""
    time_unit: str | None = None
    timezone: str | None = None
    lateness: int | None = None
    in_order_per: tuple[int, ...] = ()
    max_jump: int = HOUR
    idle: int | None = None
    primary_key: tuple[int, ...] = ()
    crs: str | None = None
    """That of its positions, for `crossings`."""
    replay: float | None = None
    """How many times faster than real time it is played, if it is paced."""
    constant: Batch | None = None
    """The rows of a table that is there from the start, such as VALUES."""

    @property
    def finite(self) -> bool:
        return self.constant is not None or (self.source is not None and self.source.finite)

    @property
    def resumes(self) -> bool:
        """Whether it may leave out what an earlier run has read."""
        return not self.finite or (self.source is not None and self.source.resumes)

    @property
    def time_name(self) -> str | None:
        return None if self.time is None else str(self.columns.names[self.time])

    @property
    def key_names(self) -> tuple[str, ...]:
        return tuple(self.columns.names[each] for each in self.primary_key)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(
            (each.name, TIMESTAMP if index == self.time else each.type)
            for index, each in enumerate(self.columns)
        )


def make_origin(
    name: str, columns: pa.Schema, source: Source | None, options: Mapping[str, object]
) -> Origin:
    """Reads those of `options` that are the flow's own."""
    given = {key: value for key, value in options.items() if value is not None}

    def find(option: str) -> tuple[int, ...]:
        value = given.get(option, ())
        names = value if isinstance(value, list | tuple) else str(value).split(",")
        return tuple(_column(name, columns.names, option, each) for each in names)

    def duration(option: str) -> int | None:
        return parse_duration(given[option], f"{name}: {option}") if option in given else None

    origin = Origin(name, columns, source, lateness=duration("lateness"), idle=duration("idle"))
    origin.in_order_per, origin.primary_key = find("in_order_per"), find("primary_key")
    origin.timezone = str(given["timezone"]) if "timezone" in given else None
    origin.crs = str(given["crs"]) if "crs" in given else None
    origin.max_jump = duration("max_jump") or origin.max_jump
    if "time_unit" in given:
        origin.time_unit = str(given["time_unit"]).lower()
        if origin.time_unit not in NANOSECONDS:
            raise PlanError(
                f"{name}: time_unit={origin.time_unit} is unknown. Use s, ms, us or ns."
            )
    _choose_time(origin, given.get("time"))
    if "replay" in given:
        origin.replay = _speed(origin, str(given["replay"]))
    for option in ("lateness", "in_order_per", "idle", "time_unit", "replay"):
        if option in given and origin.time is None:
            raise PlanError(f"{name} has {option}= but no event time. Name its column with time=.")
        if option in given and origin.primary_key and option != "time_unit":
            raise PlanError(f"{name} has a primary key, so it is a table: remove {option}=.")
    return origin


def _speed(origin: Origin, text: str) -> float:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*x?", text.strip().lower())
    if not found or float(found[1]) < 0.01:
        raise PlanError(f"{origin.name}: replay={text} is not a speed. Write one such as 60x.")
    if not origin.finite:
        raise PlanError(f"{origin.name} is live, and only a source that ends can have replay=.")
    return float(found[1])


def _choose_time(origin: Origin, wanted: object) -> None:
    columns = origin.columns
    folded = [each.casefold() for each in columns.names]
    if str(wanted).casefold() == "none" and wanted is not None and "none" not in folded:
        return
    if wanted is None and "ts" not in folded:
        stamps = [index for index, each in enumerate(columns) if each.type == TIMESTAMP]
        origin.time = stamps[0] if len(stamps) == 1 else None
        return
    origin.time = _column(origin.name, columns.names, "time", wanted or "ts")
    origin.time_is_named = True
    column = columns.field(origin.time)
    if not is_number(column.type) and column.type not in (TIMESTAMP, DATE, TEXT, NULL):
        raise PlanError(
            f"{origin.name}: the event time {column.name} is a {sql_name(column.type)}. "
            "Name a column of timestamps or epoch numbers with time=, or say time=none."
        )


def _column(origin: str, names: Sequence[str], option: str, wanted: object) -> int:
    folded, text = [each.casefold() for each in names], str(wanted).strip()
    if text.casefold() not in folded:
        raise PlanError(f"{origin}: {option}={text} names no column. {suggest(text, names)}")
    return folded.index(text.casefold())
