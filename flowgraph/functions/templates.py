"""format and printf. The template is a constant, so it is read and checked once."""

import re
from collections.abc import Iterator
from itertools import count
from string import Formatter

import pyarrow as pa

from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Expr
from flowgraph.core.types import BOOLEAN, FLOAT, INTEGER, NULL, TEXT, is_number, sql_name
from flowgraph.functions import ranges
from flowgraph.functions.casts import cast
from flowgraph.functions.kernels import Kernel, columns, per_value
from flowgraph.functions.printing import to_text
from flowgraph.functions.registry import applied, builder, constant_of

_Field = tuple[int, str]
"""Which value, and how to write it in the words of Python's format."""

_PERCENT = re.compile(r"%([-+ 0#]*)(\d*)(,?(?:\.\d+)?)([a-zA-Z%]?)|([^%]+)")
_SAMPLES = {INTEGER: 0, FLOAT: 0.0, TEXT: ""}


def _braces(template: str) -> Iterator[str | _Field]:
    places = count()
    for text, name, spec, _ in Formatter().parse(template):
        yield text
        if name is not None:
            yield int(name) if name else next(places), spec or ""


def _percents(template: str) -> Iterator[str | _Field]:
    places = count()
    for flags, width, precision, kind, text in _PERCENT.findall(template):
        if text or kind == "%":
            yield text or kind
        elif not kind:
            raise ValueError("a % has no letter after it")
        else:
            align = "<" if "-" in flags else ">" * ("0" not in flags and bool(width))
            signs = "".join(flag for flag in "+ #0" if flag in flags)
            yield next(places), align + signs + width + precision + kind.replace("i", "d")


def _writer(value: Expr, spec: str) -> tuple[Expr, Kernel]:
    if any(int(size) > ranges.MAX_MADE for size in re.findall(r"\d+", spec)):
        raise ValueError(f"a field is over {ranges.MAX_MADE:,} wide")
    if spec in ("", "s") or value.type == NULL or (spec, value.type) == ("d", INTEGER):
        return value, to_text
    if is_number(value.type) and (value.type != INTEGER or spec[-1] in "eEfFgG"):
        value = cast(value, FLOAT)
    elif value.type != INTEGER:
        value = cast(value, INTEGER if (spec[-1], value.type) == ("d", BOOLEAN) else TEXT)
    if spec[-1] in "cn":
        raise ValueError(f"the code {spec[-1]} is not supported")
    try:
        format(_SAMPLES[value.type], spec)
    except ValueError:
        raise ValueError(f"{spec} does not suit a {sql_name(value.type)}") from None
    return value, per_value(lambda each: format(each, spec), TEXT)


def _filled(name: str, template: Expr, values: tuple[Expr, ...]) -> Expr:
    text = constant_of(template, TEXT, f"The template of {name}")
    try:
        parts = list((_braces if name == "format" else _percents)(text))
        fields = [part for part in parts if not isinstance(part, str)]
        if any(not 0 <= place < len(values) for place, _ in fields):
            raise ValueError("it has more fields than there are values")
        writers = [_writer(values[place], spec) for place, spec in fields]
    except ValueError as error:
        raise PlanError(f"The template of {name} is wrong: {error}.") from None

    def run(whole: pa.Array, *args: pa.Array) -> pa.Array:
        written = (write(arg) for (_, write), arg in zip(writers, args, strict=True))
        pieces = [part if isinstance(part, str) else next(written) for part in parts]
        return ranges.joined(ranges.cut_bytes(whole, 0, 0), *pieces)

    return applied(name, [template, *(value for value, _ in writers)], TEXT, columns(run))


builder("format")(lambda template, *values: _filled("format", template, values))
builder("printf")(lambda template, *values: _filled("printf", template, values))
