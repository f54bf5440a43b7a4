"""Values as text, in DuckDB's forms."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.time import DAY, HOUR
from flowgraph.core.types import BYTES, FLOAT, INTEGER, INTERVAL, TEXT, TIME, TIMESTAMP, is_number
from flowgraph.functions.kernels import constant, only, per_value
from flowgraph.functions.ranges import joined, relisted

_COMMA = constant(", ", TEXT)


def to_text(array: pa.Array) -> pa.Array:
    type_ = array.type
    if type_ == FLOAT:
        return _float(array)
    if type_ in (TIMESTAMP, TIME):
        text = (array.view(pa.timestamp("us")) if type_ == TIMESTAMP else array).cast(TEXT)
        return pc.utf8_rtrim(pc.utf8_rtrim(text, "0"), ".")
    if type_ == INTERVAL:
        return per_value(_interval, TEXT)(array.view(INTEGER))
    if type_ == BYTES:
        return per_value(_blob, TEXT)(array)
    if pa.types.is_list(type_):
        return joined("[", pc.binary_join(relisted(array, _item(array.flatten())), _COMMA), "]")
    if pa.types.is_struct(type_):
        fields = zip(type_, array.flatten(), strict=True)
        parts = [joined(f"'{field.name}': ", _item(values)) for field, values in fields]
        text = joined("{", pc.binary_join_element_wise(*parts, _COMMA), "}")
        return only(text, array.is_valid())
    text = array.cast(TEXT)
    if pa.types.is_decimal(type_) and type_.scale > 6:  # Arrow writes tiny ones with an exponent.
        tiny = pc.match_substring(text, "E").fill_null(constant(False, pa.bool_()))
        exact = per_value(lambda value: f"{value:f}", TEXT)(array.filter(tiny))
        return pc.replace_with_mask(text, tiny, exact)
    return text


def _float(array: pa.Array) -> pa.Array:
    text = array.cast(TEXT)
    with np.errstate(all="ignore"):
        size = np.abs(arrays.values(array))
        whole = arrays.column(size == np.floor(size), pa.bool_())
        unusual = arrays.column((size >= 1e10) | ((size < 1e-4) & (size > 0)), pa.bool_())
    text = pc.if_else(whole, joined(text, ".0"), text)
    # Arrow turns to exponents at other sizes than DuckDB, which writes as Python does.
    return pc.replace_with_mask(text, unusual, per_value(repr, TEXT)(array.filter(unusual)))


def _item(array: pa.Array) -> pa.Array:
    text = to_text(array)
    if not (pa.types.is_nested(array.type) or is_number(array.type)):
        special = pc.match_substring_regex(text, r"""(?i)^$|^null$|^\s|\s$|[][(){},:='"]""")
        escaped = pc.replace_substring_regex(text, r"['\\]", r"\\\0")
        text = pc.if_else(special, joined("'", escaped, "'"), text)
    return pc.coalesce(text, constant("NULL", TEXT))


def _interval(micros: int) -> str:
    sign, (days, rest) = "-" * (micros < 0), divmod(abs(micros), DAY)
    minutes, seconds = divmod(rest % HOUR, HOUR // 60)
    clock = f"{sign}{rest // HOUR:02}:{minutes:02}:{seconds / 1e6:09.6f}".rstrip("0").rstrip(".")
    parts = [f"{sign}{days} day{'s' * (days != 1)}"] * bool(days) + [clock] * bool(rest or not days)
    return " ".join(parts)


def _blob(data: bytes) -> str:
    return "".join(chr(b) if 32 <= b < 127 and b not in b"\\'\"" else f"\\x{b:02X}" for b in data)
