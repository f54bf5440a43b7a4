"""Ways to make a function of columns: from Arrow, from NumPy, or from Python on distinct values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Call, Expr, Literal, RowError, as_array
from flowgraph.core.types import DATE, FLOAT, INTEGER, INTERVAL, TEXT, TIMESTAMP

Value = Any
"""A pa.Array, or a pa.Scalar that stands for the same value in every row."""
Kernel = Callable[..., Value]
Numbers = NDArray[Any]

_MAX_NODES = 1_000_000
_NUMERIC = (INTEGER, FLOAT, TIMESTAMP, INTERVAL)


def arrow(name: str, options: pc.FunctionOptions | None = None) -> Kernel:
    """An Arrow function, without the cost of its Python wrapper."""
    run = pc.get_function(name).call
    return lambda *args: run(args, options)


def constant(value: Any, type_: pa.DataType) -> pa.Scalar:
    return Literal.of(value, type_).scalar


def texts(values: list[str]) -> pa.Array:
    """As pa.array, which would import pandas."""
    encoded = [value.encode() for value in values]
    bounds = np.cumsum([0, *map(len, encoded)]).astype(np.int32)
    return text_column(bounds, pa.py_buffer(b"".join(encoded)))


def text_column(bounds: Numbers, data: pa.Buffer) -> pa.Array:
    return pa.Array.from_buffers(TEXT, len(bounds) - 1, [None, pa.py_buffer(bounds), data])


def columns(function: Kernel) -> Kernel:
    """Give the function arrays only, all of one length."""

    def run(*args: Value) -> Value:
        size = next((len(arg) for arg in args if isinstance(arg, pa.Array)), None)
        result = function(*[as_array(arg, 1 if size is None else size) for arg in args])
        return result[0] if size is None else result

    return run


def require(good: Numbers, reason: str) -> None:
    if not good.all():
        raise RowError(reason, ~good)


def on_rows(rows: Numbers, size: int, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function on some of `size` rows. Its errors mark rows among all of them."""
    try:
        return function(*args)
    except RowError as error:
        if error.rows is None or len(error.rows) != len(rows):
            raise RowError(str(error)) from None
        marked = np.zeros(size, np.bool_)
        marked[rows] = error.rows
        raise RowError(str(error), marked) from None


def vectorised(function: Callable[..., Numbers], type_: pa.DataType) -> Kernel:
    """A NumPy function of the rows where no argument is NULL. Elsewhere the result is NULL."""
    dtype = {FLOAT: np.float64, DATE: np.int32, pa.bool_(): np.bool_}.get(type_, np.int64)

    def run(*args: pa.Array) -> pa.Array:
        data = [arrays.values(arg) for arg in args]
        masks = [arrays.validity(arg) for arg in args if arg.null_count]
        with np.errstate(all="ignore"):
            if not masks:
                return arrays.column(function(*data).astype(dtype, copy=False), type_)
            valid = np.logical_and.reduce(np.array(masks))
            rows = valid.nonzero()[0]
            result: Numbers = np.zeros(len(valid), dtype)
            result[rows] = on_rows(rows, len(valid), function, *[each[rows] for each in data])
        return arrays.column(result, type_, valid)

    return columns(run)


def on_valid(function: Kernel, type_: pa.DataType) -> Kernel:
    """As `vectorised`, but text and nested arguments, and the result, are Arrow arrays."""

    def compute(*args: pa.Array) -> pa.Array:
        with np.errstate(all="ignore"):
            return function(*[arrays.values(a) if a.type in _NUMERIC else a for a in args])

    def run(*args: pa.Array) -> pa.Array:
        size, masks = len(args[0]), [arrays.validity(arg) for arg in args if arg.null_count]
        if size and not masks:
            return compute(*args)
        rows = np.logical_and.reduce(np.array(masks)).nonzero()[0] if size else np.arange(0)
        if not len(rows):
            return pa.nulls(size, type_)
        valid = [arg.take(arrays.column(rows)) for arg in args]
        return scatter([(rows, on_rows(rows, size, compute, *valid))], size, type_)

    return columns(run)


def per_value(function: Callable[[Any], Any], type_: pa.DataType) -> Kernel:
    """A Python function, called once for each distinct value. For what has no faster way."""

    def run(array: pa.Array) -> pa.Array:
        if array.null_count == len(array):
            return pa.nulls(len(array), type_)
        encoded = array.dictionary_encode()
        results = [function(value) for value in encoded.dictionary.to_pylist()]
        return (texts(results) if type_ == TEXT else pa.array(results, type_)).take(encoded.indices)

    return columns(run)


def configured(make: Callable[..., Kernel], type_: pa.DataType) -> Kernel:
    """`make(*settings)(subject)`, where the settings, such as a pattern, are mostly constants."""

    def run(subject: Value, *settings: Value) -> Value:
        if not all(isinstance(each, pa.Scalar) for each in settings):
            return columns(by_groups)(subject, *settings)
        if not all(each.is_valid for each in settings):
            return constant(None, type_)
        return make(*[each.as_py() for each in settings])(subject)

    def by_groups(subject: pa.Array, *settings: pa.Array) -> pa.Array:
        groups = np.zeros(len(subject), np.int64)
        for each in settings:
            codes = arrays.buffer(each.dictionary_encode("encode").indices, np.int32)
            groups = np.unique(groups * len(subject) + codes, return_inverse=True)[1]
        order = np.argsort(groups, kind="stable")
        pieces = []
        for rows in np.split(order, np.diff(groups[order]).nonzero()[0] + 1) if len(order) else ():
            args = subject.take(arrays.column(rows)), *(each[rows[0]] for each in settings)
            pieces.append((rows, as_array(on_rows(rows, len(subject), run, *args), len(rows))))
        return scatter(pieces, len(subject), type_)

    return run


def scatter(pieces: Sequence[tuple[Numbers, pa.Array]], size: int, type_: pa.DataType) -> pa.Array:
    """Put each piece's values at its rows. The other rows are NULL."""
    source, count = np.zeros(size, np.int64), 1
    for rows, piece in pieces:
        source[rows] = np.arange(count, count := count + len(piece))
    joined = pa.concat_arrays([pa.nulls(1, type_), *(piece for _, piece in pieces)])
    return joined.take(arrays.column(source))


def only(array: pa.Array, keep: pa.Array) -> pa.Array:
    return pc.if_else(keep, array, constant(None, array.type))


def sentence(error: Exception) -> str:
    return str(error) if str(error).endswith((".", "?")) else f"{error}."


def folded(call: Call) -> Expr:
    """The call or, if its arguments are constants, its value."""
    if call.size > _MAX_NODES:
        raise PlanError("The expression has over a million parts. Split it into views.")
    if not all(isinstance(arg, Literal) for arg in call.args):
        return call
    try:
        return Literal(call.evaluate(Batch([], 1))[0], call.type)
    except (RowError, pa.ArrowInvalid) as error:
        raise PlanError(f"{call} has no value: {sentence(error)}") from None
