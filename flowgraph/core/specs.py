"""What the planner tells the operators: plain, comparable descriptions of their work."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import pyarrow as pa

from flowgraph.core.expr import Expr
from flowgraph.core.order import SortKey

Numbering = Literal["row_number", "rank", "dense_rank"]
JoinKind = Literal["inner", "left", "right", "full", "semi", "anti", "mark"]


@dataclass(frozen=True)
class Aggregation:
    """One aggregate call. `order` refers to `args`, which end with any ORDER BY expressions."""

    function: str
    args: tuple[Expr, ...]
    type: pa.DataType
    distinct: bool = False
    where: Expr | None = None
    order: tuple[SortKey, ...] = ()
    parameter: float | str | Callable[..., Any] | None = None
    """A quantile, a separator, or a user's function."""
    label: str = field(default="", compare=False)

    def keeps_rows(self, retracts: bool) -> bool:
        """Whether its state grows with the rows of a group."""
        if self.function in ("extreme", "arg", "first", "any_value", "nth_value", "nth_present"):
            return retracts
        return self.distinct or not self.function.startswith(("count", "sum", "avg", "var", "std"))

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True)
class Cut:
    """Keep the rows of each partition whose number, from 1, is over `offset` and at most `last`."""

    partition: tuple[int, ...]
    order: tuple[SortKey, ...]
    last: int
    offset: int = 0
    numbering: Numbering = "row_number"
    numbered: bool = False
    """Whether the number is added as a last column."""


@dataclass(frozen=True)
class Band:
    """Rows meet only if `low <= right time - left time <= high`."""

    left: Expr
    right: Expr
    low: int
    high: int


@dataclass(frozen=True)
class Match:
    """How two inputs are joined. `residual` reads the left columns and then the right."""

    kind: JoinKind
    left_keys: tuple[Expr, ...] = ()
    right_keys: tuple[Expr, ...] = ()
    residual: Expr | None = None
    band: Band | None = None
    table: int | None = None
    """The side that is only looked up: its changes never revise what was emitted."""
    nulls_match: bool = False


@dataclass(frozen=True)
class Frame:
    """From `start` to `stop`, relative to the current row; None is unbounded."""

    by_rows: bool = False
    start: int | float | None = None
    stop: int | float | None = 0


@dataclass(frozen=True)
class Analytic:
    """One function with an OVER clause: an aggregate over a frame, or lag, rank and their kin."""

    call: Aggregation
    frame: Frame

    @property
    def looks_back(self) -> bool:
        """Whether no later row can change a row's value."""
        return self.frame.stop is not None and self.frame.stop <= 0


@dataclass(frozen=True)
class Nearest:
    """An ASOF join: the last right row before a left row's time, or else the first after it."""

    left_keys: tuple[Expr, ...]
    right_keys: tuple[Expr, ...]
    left_time: int
    right_time: int
    backward: bool
    strict: bool
    outer: bool
