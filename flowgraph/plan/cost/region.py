"""A tree of inner joins, taken apart into inputs and conditions that have no order.

A set of inputs is a number with a bit for each.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import accumulate
from operator import or_
from typing import TypeAlias, TypeGuard

import pyarrow as pa

from flowgraph.core.expr import Call, Expr
from flowgraph.functions import call
from flowgraph.functions.logic import conjuncts
from flowgraph.plan.identity import Identities
from flowgraph.plan.joining import Join
from flowgraph.plan.lowering.block import reads, shifted
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Filter, Project, projected
from flowgraph.plan.rules.expressions import inlined, is_pure_node

Order: TypeAlias = int | tuple["Order", "Order", bool]
"""An input's number; or two orders, and whether the second is loaded first and only looked up."""
MOST_INPUTS = 24
"""Further ones are joined to the result of these, as written."""


def members(inputs: int) -> list[int]:
    return [each for each in range(inputs.bit_length()) if inputs >> each & 1]


def covered(order: Order) -> int:
    return 1 << order if isinstance(order, int) else covered(order[0]) | covered(order[1])


def joins(order: Order) -> Iterator[tuple[int, int, bool]]:
    """The two sets of inputs of each join, from the last join down."""
    if not isinstance(order, int):
        left, right, resident = order
        yield covered(left), covered(right), resident
        yield from (*joins(left), *joins(right))


@dataclass(frozen=True, eq=False)
class Region(Node):
    """It has the columns of all its inputs. It is never run, but gives all orders one identity."""

    equal: tuple[tuple[Expr, ...], ...]
    """Sets of expressions that are all equal, each of another input."""
    conditions: tuple[Expr, ...]
    outputs: tuple[int, ...]
    timed: int | None
    """The input whose watermark the result has, and which therefore is never resident."""
    must_grow: bool
    ending: tuple[bool, ...]
    """Which inputs are finite, since an order may rely on that."""
    written: Order = field(compare=False)
    identities: Identities = field(compare=False)
    kind = "joins"

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(column for each in self.inputs for column in each.schema)

    @cached_property
    def owner(self) -> list[int]:
        """For each column, its input."""
        return [number for number, each in enumerate(self.inputs) for _ in each.schema]

    @cached_property
    def starts(self) -> list[int]:
        return [0, *accumulate(len(each.schema) for each in self.inputs)]

    @cached_property
    def key(self) -> str:
        return self.identities[self]

    @cached_property
    def input_keys(self) -> list[str]:
        return [self.identities[each] for each in self.inputs]

    @property
    def everything(self) -> int:
        return (1 << len(self.inputs)) - 1

    def needs(self, expr: Expr) -> int:
        return sum({1 << self.owner[each] for each in expr.reads()})

    @cached_property
    def terms(self) -> list[dict[int, Expr]]:
        """For each set of equal expressions, that of each input."""
        return [{self.owner[min(term.reads())]: term for term in each} for each in self.equal]

    @cached_property
    def spans(self) -> list[int]:
        """The inputs of each set of equal expressions, and then those of each condition."""
        equal = (sum(1 << each for each in terms) for terms in self.terms)
        return [*equal, *map(self.needs, self.conditions)]

    def linked(self, inputs: int) -> int:
        """These inputs, and those that share a condition with them."""
        return reduce(or_, (span for span in self.spans if span & inputs), inputs)

    def reached(self, start: int, within: int) -> int:
        while (wider := self.linked(start) & within) != start:
            start = wider
        return start

    def is_connected(self, inputs: int) -> bool:
        return self.reached(inputs & -inputs, inputs) == inputs

    def keys(self, left: int, right: int) -> list[tuple[int, int, int]]:
        """Each set of equal expressions that joins the two, with its first input on either side."""
        return [
            (number, _first(span & left), _first(span & right))
            for number, span in enumerate(self.spans[: len(self.equal)])
            if span & left and span & right
        ]

    def tests(self, left: int, right: int) -> list[int]:
        """The conditions that are tested where the two are joined."""
        spans = enumerate(self.spans[len(self.equal) :])
        return [at for at, s in spans if s & left and s & right and not s & ~(left | right)]

    def kept(self, inputs: int) -> list[int]:
        """The columns of these inputs that are still needed once they are joined."""
        later = [each for each in self.conditions if self.needs(each) & ~inputs]
        later += [self.terms[at][own] for at, own, _ in self.keys(inputs, ~inputs)]
        needed = sorted({*self.outputs, *reads(later)})
        return [each for each in needed if inputs >> self.owner[each] & 1]


def _first(inputs: int) -> int:
    return (inputs & -inputs).bit_length() - 1


def conditions_of(join: Join) -> list[Expr]:
    """They read the left columns and then the right."""
    match, width = join.match, len(join.inputs[0].schema)
    sign = "is_not_distinct_from" if match.nulls_match else "="
    pairs = zip(match.left_keys, match.right_keys, strict=True)
    found = [call(sign, left, shifted(right, width)) for left, right in pairs]
    return found + (conjuncts(match.residual) if match.residual else [])


def are_apart(left: Node, right: Node) -> bool:
    """Whether either could be read to its end before the other."""
    return left.finite and right.finite and not left.origins & right.origins


def is_free(node: Node) -> TypeGuard[Join]:
    """Whether it is an inner join whose answer does not depend on when its rows come."""
    if type(node) is not Join or node.match.kind != "inner" or node.match.band or node.of_streams:
        return False
    if (side := node.match.table) is not None:
        table, other = node.inputs[side], node.inputs[1 - side]
        if not table.finite or table.origins & other.origins:
            return False
    return is_pure_node(node)


def _renames(node: Node) -> TypeGuard[Project]:
    return isinstance(node, Project) and node.renames_only


def _leads_to_join(node: Node) -> bool:
    while _renames(node):
        [node] = node.inputs
    return is_free(node)


def has_choice(node: Node) -> bool:
    """Whether a region ends in it that can be joined in more than one way."""
    if not _leads_to_join(node):
        return False
    (found := _Written()).read(node)
    count = len(found.inputs)
    return are_apart(*found.inputs) if count == 2 else count <= MOST_INPUTS


class _Written:
    """What is found below a node. Columns are numbered input by input, as those are met."""

    def __init__(self) -> None:
        self.inputs: list[Node] = []
        self.conditions: list[Expr] = []

    def read(self, node: Node) -> tuple[Order, Sequence[Expr]]:
        if _renames(node):
            order, columns = self.read(node.inputs[0])
            return order, inlined(node.exprs, columns)
        if isinstance(node, Filter) and is_pure_node(node) and _leads_to_join(node.inputs[0]):
            order, columns = self.read(node.inputs[0])
            self.conditions += inlined(node.conditions, columns)
            return order, columns
        return self.join(node) if is_free(node) else self._input(node)

    def join(self, node: Join, alone: bool = False) -> tuple[Order, Sequence[Expr]]:
        (left, ours), (right, theirs) = map(self._input if alone else self.read, node.inputs)
        self.conditions += inlined(conditions_of(node), columns := [*ours, *theirs])
        table = node.match.table
        return (right, left, True) if table == 0 else (left, right, table == 1), columns

    def _input(self, node: Node) -> tuple[Order, Sequence[Expr]]:
        start = sum(len(each.schema) for each in self.inputs)
        self.inputs.append(node)
        return len(self.inputs) - 1, [shifted(each, start) for each in node.columns]


def take_apart(
    root: Node, identities: Identities, alone: bool = False
) -> tuple[Region, tuple[Expr, ...]]:
    """The region that ends in the root, and the root's columns among the region's.

    With `alone`, it is that of the one join, taken as inner and free, which serves to estimate it.
    """
    found = _Written()
    order, outputs = found.join(root, alone) if isinstance(root, Join) else found.read(root)
    used, start = reads([*outputs, *found.conditions]), 0
    narrowed = []
    for node in found.inputs:
        kept = [each for each in node.columns if each.index + start in used] or node.columns[:1]
        narrowed.append((projected(node, kept), [each.index + start for each in kept]))
        start += len(node.schema)
    ranked = sorted(range(len(narrowed)), key=lambda each: identities[narrowed[each][0]])
    place = {old: new for new, old in enumerate(c for each in ranked for c in narrowed[each][1])}

    def moved(exprs: Iterable[Expr]) -> list[Expr]:
        return [each.substitute(lambda c: replace(c, index=place[c.index])) for each in exprs]

    def renumbered(order: Order) -> Order:
        if isinstance(order, int):
            return ranked.index(order)
        return renumbered(order[0]), renumbered(order[1]), order[2]

    passing = order = renumbered(order)
    while not isinstance(passing, int):
        passing = passing[0]
    inputs, shown = tuple(narrowed[each][0] for each in ranked), moved(outputs)
    timed = passing if root.times or root.in_order_per else None
    ending = tuple(each.finite for each in inputs)
    bare = Region(
        inputs, (), (), tuple(sorted(reads(shown))), timed, root.grows, ending, order, identities
    )
    return _with_conditions(bare, moved(found.conditions)), tuple(shown)


def _with_conditions(region: Region, conditions: Iterable[Expr]) -> Region:
    """From a = b and b = c follows a = c, which may be the best join to start with."""
    sets: list[dict[int, Expr]] = []
    others = []
    for condition in sorted(set(map(_facing_one_way, conditions)), key=_text):
        if not _is_equality(condition):
            others.append(condition)
            continue
        sides = {region.needs(each): each for each in condition.args}
        touched = [each for each in sets if {*each.values()} & {*sides.values()}]
        merged = {need: term for each in (*touched, sides) for need, term in each.items()}
        terms = {term for each in (*touched, sides) for term in each.values()}
        if len(sides) == 2 and len(terms) == len(merged) and {n.bit_count() for n in sides} == {1}:
            sets = [*(each for each in sets if each not in touched), merged]
        else:
            others.append(condition)
    equal = (tuple(each[need] for need in sorted(each)) for each in sets)
    in_order = sorted(equal, key=lambda each: _text(each[0]))
    return replace(region, equal=tuple(in_order), conditions=tuple(others))


def _is_equality(expr: Expr) -> TypeGuard[Call]:
    return isinstance(expr, Call) and expr.name == "=" and expr.args[0].type == expr.args[1].type


def _facing_one_way(expr: Expr) -> Expr:
    return expr.with_children(sorted(expr.args, key=_text)) if _is_equality(expr) else expr


def _text(expr: Expr) -> str:
    return str(expr.substitute(lambda column: replace(column, name=f"#{column.index}")))
