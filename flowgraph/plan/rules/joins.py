"""The columns that a join reads, and giving it inputs with others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from flowgraph.core.expr import Expr
from flowgraph.plan.joining import Join
from flowgraph.plan.lowering.block import reads, shifted
from flowgraph.plan.node import Node
from flowgraph.plan.rules.expressions import inlined

Moves = Mapping[int, Expr]
"""Where the columns that a node had are found in the one that takes its place."""


def rejoined(join: Join, sides: Sequence[tuple[Node, Moves]]) -> tuple[Join, Moves]:
    (left, ours), (right, theirs) = sides
    match, width = join.match, len(join.inputs[0].schema)
    both = {**ours, **{at + width: shifted(each, len(left.schema)) for at, each in theirs.items()}}
    if band := match.band:
        [first], [second] = inlined([band.left], ours), inlined([band.right], theirs)
        band = replace(band, left=first, right=second)
    match = replace(
        match,
        left_keys=inlined(match.left_keys, ours),
        right_keys=inlined(match.right_keys, theirs),
        residual=match.residual and inlined([match.residual], both)[0],
        band=band,
    )
    new = replace(join, inputs=(left, right), match=match)
    if match.kind == "mark":
        return new, {**ours, width: new.columns[-1]}
    return new, ours if match.kind in ("semi", "anti") else both


def columns_read(join: Join, given: set[int]) -> list[set[int]]:
    """Those of each input that it needs, to give these of its own."""
    match, width = join.match, len(join.inputs[0].schema)
    both = {at for at in given if at < width or match.kind != "mark"}
    both |= match.residual.reads() if match.residual else set()
    left = reads([*match.left_keys, *([match.band.left] if match.band else [])])
    right = reads([*match.right_keys, *([match.band.right] if match.band else [])])
    return [
        left | {at for at in both if at < width},
        right | {at - width for at in both if at >= width},
    ]
