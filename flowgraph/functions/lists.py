"""Lists and structs. Places in a list count from 1, or from -1 at its end."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Call, Expr, Literal
from flowgraph.core.types import BOOLEAN, FLOAT, INTEGER, NULL, TEXT, is_number
from flowgraph.functions import ranges
from flowgraph.functions.casts import cast
from flowgraph.functions.coercion import common_type, is_quoted, literal
from flowgraph.functions.conditionals import case
from flowgraph.functions.kernels import Kernel, Numbers, columns, folded, on_valid, only, require
from flowgraph.functions.logic import canonical, unified
from flowgraph.functions.operators import OVERFLOW
from flowgraph.functions.printing import to_text
from flowgraph.functions.ranges import lengths, listed, owners, places
from flowgraph.functions.registry import B, applied, builder, call, constant_of, define
from flowgraph.functions.strings import sliced


def _of_list(names: str) -> Callable[[B], B]:
    """A builder that is asked only if the first argument is a list."""
    return builder(names, lambda first, *_: pa.types.is_list(first.type))


def _are_integers(*args: Expr) -> bool:
    return all(arg.type in (INTEGER, NULL) for arg in args)


def _take(items: pa.Array, picks: Numbers) -> pa.Array:
    return items.take(arrays.column(picks))


@builder("list_value list_pack")
def _list_value(*given: Expr) -> Expr:
    if not given:
        return Literal.of([], pa.list_(NULL))

    def run(*items: pa.Array) -> pa.Array:
        order = np.arange(len(items) * len(items[0])).reshape(len(items), -1).T.ravel()
        return listed(_take(pa.concat_arrays(items), order), np.full(len(items[0]), len(items)))

    args = unified(given)
    template = f"[{', '.join(['{}'] * len(args))}]"
    return folded(Call("list_value", args, pa.list_(args[0].type), columns(run), False, template))


@_of_list("array_extract list_extract list_element")
def _extract(lists: Expr, index: Expr) -> Expr | None:
    if not _are_integers(index):
        return None
    type_ = lists.type.value_type
    args = lists, cast(index, INTEGER)
    return applied("array_extract", args, type_, on_valid(ranges.item, type_))


@_of_list("array_slice list_slice")
def _slice(lists: Expr, first: Expr, last: Expr) -> Expr | None:
    if not _are_integers(first, last):
        return None
    args = lists, cast(first, INTEGER), cast(last, INTEGER)
    return applied("array_slice", args, lists.type, on_valid(sliced, lists.type))


@_of_list("len length array_length")
def _length(lists: Expr) -> Expr:
    return applied("len", [lists], INTEGER, lambda each: pc.list_value_length(each).cast(INTEGER))


def _alike(args: Sequence[Expr]) -> list[Expr]:
    type_ = reduce(common_type, (arg.type for arg in args), pa.list_(NULL))
    return [cast(arg, type_) for arg in args]


def _wrapped(lists: Expr, value: Expr) -> Expr:
    """The value as a list of one."""
    takes_type = is_quoted(value) and lists.type.value_type != NULL
    return _list_value(cast(value, lists.type.value_type) if takes_type else value)


def _concatenated(*parts: pa.Array) -> pa.Array:
    sizes = [lengths(part) for part in parts]
    order = np.concatenate([owners(each) for each in sizes]).argsort(kind="stable")
    items = pa.concat_arrays([part.flatten() for part in parts])
    return listed(_take(items, order), np.sum(sizes, axis=0))


@builder("list_concat list_cat array_concat")
def _concat(first: Expr, *rest: Expr) -> Expr:
    args = _alike((first, *rest))
    return applied("list_concat", args, args[0].type, columns(_concatenated))


@builder("||")
def _join(a: Expr, b: Expr) -> Expr:
    args = _alike((a, b))
    return applied("||", args, args[0].type, on_valid(_concatenated, args[0].type))


_of_list("list_append array_append")(lambda lists, value: _concat(lists, _wrapped(lists, value)))
builder("list_prepend array_prepend", lambda *args: pa.types.is_list(args[-1].type))(
    lambda value, lists: _concat(_wrapped(lists, value), lists)
)


def _keys(*parts: pa.Array) -> list[Numbers]:
    """For each item of each column, a number that it shares only with equal items of its row."""
    items = pa.concat_arrays([part.flatten() for part in parts])
    items = to_text(items) if pa.types.is_nested(items.type) or items.type == NULL else items
    codes = arrays.buffer(canonical(items).dictionary_encode("encode").indices, np.int32)
    rows = [owners(lengths(part)) for part in parts]
    keys = np.concatenate(rows) * len(items) + codes
    return np.split(keys, np.cumsum([len(each) for each in rows[:-1]], dtype=np.int64))


def _present(lists: pa.Array) -> Numbers:
    return arrays.truth(lists.flatten().is_valid())


def _position(lists: pa.Array, wanted: pa.Array) -> pa.Array:
    keys, wanted_keys = _keys(lists, wanted)
    sizes, result = lengths(lists), np.zeros(len(lists), np.int64)
    hits = (keys == np.repeat(wanted_keys, sizes)).nonzero()[0]
    rows, first = np.unique(owners(sizes)[hits], return_index=True)
    result[rows] = places(sizes)[hits[first]] + 1
    return arrays.column(result, INTEGER, result > 0)


@_of_list("list_position list_indexof array_position")
def _list_position(lists: Expr, value: Expr) -> Expr:
    args = _alike((lists, _wrapped(lists, value)))
    return applied("list_position", args, INTEGER, columns(_position))


@_of_list("list_contains list_has array_contains array_has contains")
def _contains(lists: Expr, value: Expr) -> Expr:
    empty = call("=", _length(lists), literal(0))
    known = call("and", call("is_not_null", lists), call("or", call("is_not_null", value), empty))
    return case([(known, call("is_not_null", _list_position(lists, value)))])


def _overlap(name: str, a: Expr, b: Expr) -> Expr:
    def run(lists: pa.Array, wanted: pa.Array) -> pa.Array:
        keys, wanted_keys = _keys(lists, wanted)
        keys = np.append(np.sort(keys), -1)
        found = keys[keys[:-1].searchsorted(wanted_keys)] == wanted_keys
        telling = (found == (name == "list_has_any")) & _present(wanted)
        some = np.bincount(owners(lengths(wanted))[telling], minlength=len(lists)) > 0
        return arrays.column(some == (name == "list_has_any"), BOOLEAN)

    return applied(name, _alike((a, b)), BOOLEAN, on_valid(run, BOOLEAN))


_of_list("list_has_any array_has_any")(partial(_overlap, "list_has_any"))
_of_list("list_has_all array_has_all")(partial(_overlap, "list_has_all"))


def _distinct(lists: pa.Array) -> pa.Array:
    [keys] = _keys(lists)
    first = np.zeros(len(keys), np.bool_)
    first[np.unique(keys, return_index=True)[1]] = True
    return ranges.kept(lists, first & _present(lists))


def _sorted(descending: bool, lists: pa.Array) -> pa.Array:
    items = lists.flatten()
    if not len(items) or items.type == NULL:
        return lists
    ranks = arrays.values(pc.rank(items, tiebreaker="dense").view(INTEGER))
    ranks = np.where(_present(lists), len(items) - ranks if descending else ranks, len(items) + 1)
    order = (owners(lengths(lists)) * (len(items) + 2) + ranks).argsort(kind="stable")
    return ranges.relisted(lists, _take(items, order))


def _reversed(lists: pa.Array) -> pa.Array:
    sizes = lengths(lists)
    order = np.repeat(sizes.cumsum() - 1, sizes) - places(sizes)
    return ranges.relisted(lists, _take(lists.flatten(), order))


def _rearranged(name: str, run: Kernel, lists: Expr) -> Expr | None:
    if "sort" in name and pa.types.is_nested(lists.type.value_type):
        return None
    return applied(name, [lists], lists.type, columns(run))


for _names, _run in (
    ("list_distinct array_distinct", _distinct),
    ("list_reverse array_reverse", _reversed),
    ("list_sort array_sort", partial(_sorted, False)),
    ("list_reverse_sort", partial(_sorted, True)),
):
    _of_list(_names)(partial(_rearranged, _names.split()[0], _run))
_of_list("list_unique")(lambda lists: _length(call("list_distinct", lists)))
_of_list("list_min")(lambda lists: _extract(call("list_sort", lists), literal(1)))
_of_list("list_max")(lambda lists: _extract(call("list_reverse_sort", lists), literal(1)))


@_of_list("list_sort array_sort")
def _sort_by(lists: Expr, order: Expr) -> Expr:
    way = constant_of(order, TEXT, "The order").upper()
    if way not in ("ASC", "DESC"):
        raise PlanError("The order of list_sort is 'ASC' or 'DESC'.")
    return call("list_sort" if way == "ASC" else "list_reverse_sort", lists)


def _without_nulls(lists: pa.Array) -> pa.Array:
    return ranges.kept(lists, _present(lists)) if lists.values.null_count else lists


def _sum(lists: pa.Array) -> pa.Array:
    lists = _without_nulls(lists)
    sizes, items = lengths(lists), arrays.values(lists.flatten())
    rows, total = owners(sizes), np.zeros(len(lists), items.dtype)
    with np.errstate(all="ignore"):
        np.add.at(total, rows, items)
    if items.dtype.kind == "i":
        require(np.abs(np.bincount(rows, items, len(lists)) - total) < 2.0**62, OVERFLOW)
    return arrays.column(total, lists.type.value_type, sizes > 0)


@_of_list("list_sum")
def _list_sum(lists: Expr) -> Expr | None:
    if not is_number(lists.type.value_type):
        return None
    type_ = INTEGER if lists.type.value_type == INTEGER else FLOAT
    args = [cast(lists, pa.list_(type_))]
    return applied("list_sum", args, type_, columns(_sum), type_ == INTEGER)


@_of_list("list_count")
def _list_count(lists: Expr) -> Expr:
    return _length(_rearranged("without_nulls", _without_nulls, lists) or lists)


@_of_list("list_avg")
def _list_avg(lists: Expr) -> Expr | None:
    if not is_number(lists.type.value_type):
        return None
    return call("/", call("list_sum", cast(lists, pa.list_(FLOAT))), call("list_count", lists))


@_of_list("array_to_string")
def _to_string(lists: Expr, separator: Expr) -> Expr:
    def run(lists: pa.Array, separator: pa.Array) -> pa.Array:
        items = _without_nulls(lists)
        only_nulls = (lengths(items) == 0) & (lengths(lists) > 0)
        return only(pc.binary_join(items, separator), arrays.column(~only_nulls, BOOLEAN))

    args = cast(lists, pa.list_(TEXT)), cast(separator, TEXT)
    return applied("array_to_string", args, TEXT, columns(run))


@_of_list("flatten")
def _flatten(lists: Expr) -> Expr | None:
    def run(outer: pa.Array) -> pa.Array:
        inner = outer.flatten()
        sizes = np.bincount(owners(lengths(outer)), lengths(inner), len(outer)).astype(np.int64)
        return listed(inner.flatten(), sizes, arrays.validity(outer))

    type_ = lists.type.value_type
    return applied("flatten", [lists], type_, columns(run)) if pa.types.is_list(type_) else None


def _series(inclusive: bool, *bounds: Numbers) -> pa.Array:
    start, stop = (0 * bounds[0], bounds[0]) if len(bounds) == 1 else bounds[:2]
    step = bounds[2] if len(bounds) == 3 else np.ones_like(stop)
    low, high = np.where(step > 0, (start, stop), (stop, start))
    distance, stride = (high - low).view(np.uint64), np.abs(step).view(np.uint64)
    steps = np.minimum((distance - (not inclusive)) // np.maximum(stride, 1), ranges.MAX_MADE)
    sizes = (steps.astype(np.int64) + 1) * (step != 0) * (low <= high if inclusive else low < high)
    ranges.require_short(sizes)
    items = np.repeat(start, sizes) + np.repeat(step, sizes) * places(sizes)
    return listed(arrays.column(items), sizes)


for _count in (1, 2, 3):
    for _name in ("range", "generate_series"):
        _run = on_valid(partial(_series, _name != "range"), pa.list_(INTEGER))
        define(_name, [INTEGER] * _count, pa.list_(INTEGER), _run, True)
