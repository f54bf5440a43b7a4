"""The nodes that bring two inputs together."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from flowgraph.core.expr import Column
from flowgraph.core.specs import Match, Nearest
from flowgraph.core.time import format_duration
from flowgraph.core.types import BOOLEAN
from flowgraph.core.windows import Tumbling
from flowgraph.plan.node import Node, listed


@dataclass(frozen=True, eq=False)
class Join(Node):
    """The left columns, then the right; a semi or anti join has only the left, and a mark join
    adds whether the row has a partner.
    """

    match: Match
    of_streams: bool = False
    """Whether the band is what the query asked for, rather than only a way to free state."""
    kind = "join"

    @cached_property
    def schema(self) -> pa.Schema:
        left, right = (each.schema for each in self.inputs)
        added = {"semi": [], "anti": [], "mark": [pa.field("found", BOOLEAN)]}
        return pa.schema([*left, *added.get(self.match.kind, right)])

    @cached_property
    def grows(self) -> bool:
        match = self.match
        if match.table is not None:
            return self.inputs[1 - match.table].grows
        never_revised = match.kind in ("inner", "semi") or match.band is not None
        return never_revised and all(each.grows for each in self.inputs)

    def _moved(self, side: int, columns: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(each + side * len(self.inputs[0].schema) for each in columns)

    @cached_property
    def times(self) -> tuple[int, ...]:
        match = self.match
        if match.table is not None:
            return self._moved(1 - match.table, self.inputs[1 - match.table].times)
        if not match.band:
            return ()
        sides = {"inner": (0, 1), "right": (1,), "full": ()}.get(match.kind, (0,))
        bounds = (match.band.left, match.band.right)
        return tuple(
            time
            for side in sides
            for time in self._moved(side, self.inputs[side].times)
            if not isinstance(bound := bounds[side], Column)
            or self._moved(side, (bound.index,)) == (time,)
        )

    @cached_property
    def in_order_per(self) -> tuple[int, ...]:
        if (table := self.match.table) is None or self.match.kind not in ("inner", "semi"):
            return ()
        return self._moved(1 - table, self.inputs[1 - table].in_order_per)

    @property
    def aligned_to(self) -> Tumbling | None:
        return None if self.match.table is None else self.inputs[1 - self.match.table].aligned_to

    @property
    def clocks(self) -> tuple[Node, ...]:
        return self.inputs if self.match.table is None else (self.inputs[1 - self.match.table],)

    @property
    def waits_for(self) -> str | None:
        same = self.match.band and self.match.band.low == self.match.band.high == 0
        return None if not self.of_streams else "window" if same else "time bound"

    @property
    def unbounded(self) -> bool:
        if self.match.table is not None:
            return not self.inputs[self.match.table].finite
        paced = all(each.lateness is not None for each in self.origins)
        return not (self.match.band and (self.of_streams or paced))

    @property
    def detail(self) -> str:
        match = self.match
        tests = [f"{a} = {b}" for a, b in zip(match.left_keys, match.right_keys, strict=True)]
        if band := match.band:
            low, high = format_duration(band.low), format_duration(band.high)
            same = band.low == band.high == 0
            tests.append(
                f"same {band.left}"
                if same
                else f"{band.right} within {low} to {high} of {band.left}"
            )
        tests += [str(match.residual)] * (match.residual is not None)
        crossed = match.kind == "inner" and not tests
        name = "cross" if crossed else match.kind
        lookup = "" if match.table is None else f", looking up the {('left', 'right')[match.table]}"
        return f"{name} join" + f" on {' AND '.join(tests)}" * bool(tests) + lookup

    def edge(self, port: int) -> str:
        match = self.match
        times = [(match.band.left, match.band.right)[port]] if match.band else []
        keys = [*(match.left_keys, match.right_keys)[port], *times]
        return f"key {listed(keys)}" if keys else "every row"


@dataclass(frozen=True, eq=False)
class AsOf(Node):
    """Each left row with the right row that is nearest in time, on one side of it."""

    nearest: Nearest
    kind = "asof_join"

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.inputs[0].schema, *self.inputs[1].schema])

    @cached_property
    def times(self) -> tuple[int, ...]:
        return (self.nearest.left_time,)

    @property
    def waits_for(self) -> str | None:
        return "instant"

    @property
    def unbounded(self) -> bool:
        return bool(self.nearest.left_keys)

    @property
    def detail(self) -> str:
        nearest = self.nearest
        tests = [f"{a} = {b}" for a, b in zip(nearest.left_keys, nearest.right_keys, strict=True)]
        left, right = (each.schema.names for each in self.inputs)
        sign = "<>"[nearest.backward] + "=" * (not nearest.strict)
        tests.append(f"{left[nearest.left_time]} {sign} {right[nearest.right_time]}")
        return f"asof {'left ' * nearest.outer}join on {' AND '.join(tests)}"

    def edge(self, port: int) -> str:
        return f"key {listed((self.nearest.left_keys, self.nearest.right_keys)[port]) or 'none'}"
