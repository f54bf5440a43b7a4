"""Text. Positions and lengths count characters, from 1."""

import hashlib
from collections.abc import Callable
from functools import partial
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.expr import Expr
from flowgraph.core.types import BOOLEAN, BYTES, INTEGER, NULL, TEXT
from flowgraph.functions import ranges
from flowgraph.functions.casts import cast
from flowgraph.functions.kernels import (
    Kernel,
    Numbers,
    Value,
    arrow,
    columns,
    constant,
    on_valid,
    per_value,
    require,
    texts,
)
from flowgraph.functions.ranges import cut, joined
from flowgraph.functions.registry import applied, builder, call, define, define_configured

TEXTS = pa.list_(TEXT)
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_FAR = 2**40
_EMPTY = constant("", TEXT)
_length, _coalesce = arrow("utf8_length"), arrow("coalesce")
_widened = arrow("cast", pc.CastOptions.safe(INTEGER))


def count(array: pa.Array) -> Numbers:
    """The characters of each text, or the items of each list."""
    if array.type != TEXT:
        return ranges.lengths(array)
    return arrays.buffer(_length(array), np.int32).astype(np.int64)


def _near(position: Numbers) -> Numbers:
    """Small enough that sums cannot overflow, yet past the end of any text."""
    result: Numbers = np.minimum(np.maximum(position, -_FAR), _FAR)
    return result


def _substring(text: pa.Array, first: Numbers, length: Numbers | None = None) -> pa.Array:
    first = _near(first)
    start = np.where(first < 0, count(text) + first, first - 1)
    stop = start + (2 * _FAR if length is None else _near(length))
    return cut(text, np.minimum(start, stop), np.maximum(start, stop))


def sliced(array: pa.Array, first: Numbers, last: Numbers) -> pa.Array:
    size, first, last = count(array), _near(first), _near(last)
    start = np.where(first < 0, size + first, first - 1)
    return cut(array, start, np.where(last < 0, size + last + 1, last))


def _left(text: pa.Array, size: Numbers) -> pa.Array:
    return cut(text, 0, np.where(size < 0, count(text) + _near(size), _near(size)))


def _right(text: pa.Array, size: Numbers) -> pa.Array:
    return cut(text, np.where(size < 0, -_near(size), count(text) - _near(size)), _FAR)


def _repeat(text: pa.Array, times: Numbers) -> pa.Array:
    times = np.maximum(_near(times), 0) * (ranges.lengths(text) > 0)
    ranges.require_short(count(text) * times.astype(np.float64) * (times > 1))
    return pc.binary_repeat(text, arrays.column(times))


def _pad(text: pa.Array, size: Numbers, fill: pa.Array, left: bool) -> pa.Array:
    ranges.require_short(size)
    size, each = np.maximum(size, 0), count(fill)
    missing = np.maximum(size - count(text), 0)
    require((missing == 0) | (each > 0), "the text to pad with is empty")
    times = arrays.column(-(-missing // np.maximum(each, 1)))
    padding, text = cut(pc.binary_repeat(fill, times), 0, missing), cut(text, 0, size)
    return joined(padding, text) if left else joined(text, padding)


def _starts_with(text: pa.Array, prefix: pa.Array) -> pa.Array:
    return pc.equal(ranges.cut_bytes(text, 0, ranges.lengths(prefix)), prefix)


def _ends_with(text: pa.Array, suffix: pa.Array) -> pa.Array:
    start = ranges.lengths(text) - ranges.lengths(suffix)
    return pc.equal(ranges.cut_bytes(text, start, _FAR), suffix)


def _search(function: str, text: Value, part: Value) -> Value:
    """Arrow looks only for a constant. For another column, Python's own search does."""
    if isinstance(part, pa.Array) or not part.is_valid:
        found = on_valid(_positions, INTEGER)(text, part)
        return found if function == "find_substring" else pc.greater(found, constant(0, INTEGER))
    found = arrow(function, pc.MatchSubstringOptions(part.as_py()))(text)
    return columns(_position_at)(text, found) if function == "find_substring" else found


def _positions(text: pa.Array, part: pa.Array) -> pa.Array:
    found = map(str.find, text.to_pylist(), part.to_pylist())
    return arrays.column(np.fromiter(found, np.int64, len(text)) + 1)


def _position_at(text: pa.Array, found: pa.Array) -> pa.Array:
    byte = arrays.buffer(found, np.int32)
    position = (count(ranges.cut_bytes(text, 0, byte)) + 1) * (byte >= 0)
    return arrays.column(position, INTEGER, arrays.validity(text))


def _replacer(old: str, new: str) -> Kernel:
    return arrow("replace_substring", pc.ReplaceSubstringOptions(old, new)) if old else lambda t: t


def splitter(separator: str) -> Kernel:
    if not separator:
        return on_valid(ranges.characters, TEXTS)
    return arrow("split_pattern", pc.SplitPatternOptions(separator))


def _translator(old: str, new: str) -> Kernel:
    known = texts(list(old))
    replacements = texts([new[place : place + 1] for place in range(len(old))])

    def run(text: pa.Array) -> pa.Array:
        letters = ranges.characters(text)
        changed = _coalesce(replacements.take(pc.index_in(letters.values, known)), letters.values)
        return pc.binary_join(ranges.relisted(letters, changed), _EMPTY)

    return on_valid(run, TEXT)


def _code_point(default: int) -> Kernel:
    lookup = per_value(lambda letter: ord(letter) if letter else default, INTEGER)
    return columns(lambda text: lookup(cut(text, 0, 1)))


def _character(codes: Numbers) -> pa.Array:
    require((codes >= 0) & (codes <= 0x10FFFF) & (codes >> 11 != 27), "there is no such character")
    return per_value(chr, TEXT)(arrays.column(codes))


def _digest(algorithm: Callable[[bytes], "hashlib._Hash"]) -> Kernel:
    return per_value(lambda text: algorithm(text.encode()).hexdigest(), TEXT)


def _trimmer(name: str, characters: str) -> Kernel:
    return arrow(f"utf8_{name}", pc.TrimOptions(characters))


define("length len char_length character_length", [TEXT], INTEGER, lambda t: _widened(_length(t)))
for _type in (TEXT, BYTES):
    define("strlen octet_length", [_type], INTEGER, lambda t: _widened(pc.binary_length(t)))
define("lower lcase", [TEXT], TEXT, arrow("utf8_lower"))
define("upper ucase", [TEXT], TEXT, arrow("utf8_upper"))
define("reverse", [TEXT], TEXT, arrow("utf8_reverse"))
define("substring substr", [TEXT, INTEGER], TEXT, on_valid(_substring, TEXT))
define("substring substr", [TEXT, INTEGER, INTEGER], TEXT, on_valid(_substring, TEXT))
define("array_slice list_slice", [TEXT, INTEGER, INTEGER], TEXT, on_valid(sliced, TEXT))
define("array_extract", [TEXT, INTEGER], TEXT, on_valid(lambda t, n: sliced(t, n, n), TEXT))
define("left", [TEXT, INTEGER], TEXT, on_valid(_left, TEXT))
define("right", [TEXT, INTEGER], TEXT, on_valid(_right, TEXT))
define("repeat", [TEXT, INTEGER], TEXT, on_valid(_repeat, TEXT), True)
define("lpad", [TEXT, INTEGER, TEXT], TEXT, on_valid(partial(_pad, left=True), TEXT), True)
define("rpad", [TEXT, INTEGER, TEXT], TEXT, on_valid(partial(_pad, left=False), TEXT), True)
define("starts_with prefix", [TEXT, TEXT], BOOLEAN, columns(_starts_with))
define("ends_with suffix", [TEXT, TEXT], BOOLEAN, columns(_ends_with))
define("ascii", [TEXT], INTEGER, _code_point(0))
define("unicode ord", [TEXT], INTEGER, _code_point(-1))
define("chr", [INTEGER], TEXT, on_valid(_character, TEXT), True)
define("hex to_hex", [INTEGER], TEXT, per_value(lambda number: f"{number % 2**64:X}", TEXT))
define("hex to_hex", [TEXT], TEXT, per_value(lambda text: text.encode().hex().upper(), TEXT))
define("url_encode", [TEXT], TEXT, per_value(partial(quote, safe=""), TEXT))
define("url_decode", [TEXT], TEXT, per_value(unquote, TEXT))
for _name in ("md5", "sha1", "sha256"):
    define(_name, [TEXT], TEXT, _digest(getattr(hashlib, _name)))
for _name in ("trim", "ltrim", "rtrim"):
    define(_name, [TEXT], TEXT, _trimmer(_name, _SPACES))
    define_configured(_name, [TEXT, TEXT], TEXT, partial(_trimmer, _name))
define("strpos instr", [TEXT, TEXT], INTEGER, partial(_search, "find_substring"))
define("contains", [TEXT, TEXT], BOOLEAN, partial(_search, "match_substring"))
define_configured("replace", [TEXT, TEXT, TEXT], TEXT, _replacer)
define_configured("translate", [TEXT, TEXT, TEXT], TEXT, _translator)
define_configured("string_split str_split split string_to_array", [TEXT, TEXT], TEXTS, splitter)


@builder("split_part")
def _split_part(text: Expr, separator: Expr, index: Expr) -> Expr | None:
    if {text.type, separator.type} - {TEXT, NULL} or index.type not in (INTEGER, NULL):
        return None
    args = call("string_split", text, separator), cast(index, INTEGER)
    pick = on_valid(lambda parts, place: _coalesce(ranges.item(parts, place), _EMPTY), TEXT)
    return applied("split_part", args, TEXT, pick)


def _as_text(args: tuple[Expr, ...]) -> list[Expr]:
    return [cast(arg, TEXT) for arg in args]


@builder("||")
def _join(a: Expr, b: Expr) -> Expr | None:
    if pa.types.is_list(a.type) or pa.types.is_list(b.type):
        return None
    return applied("||", _as_text((a, b)), TEXT, joined)


@builder("concat")
def _concat(first: Expr, *rest: Expr) -> Expr:
    args = (first, *rest)
    if any(pa.types.is_list(arg.type) for arg in args):
        return call("list_concat", *args)
    return applied(
        "concat", _as_text(args), TEXT, lambda *parts: joined(*[_or_empty(p) for p in parts])
    )


def _or_empty(text: Value) -> Value:
    return _coalesce(text, _EMPTY)


@builder("concat_ws")
def _concat_ws(separator: Expr, first: Expr, *rest: Expr) -> Expr:
    def run(separator: pa.Array, *parts: pa.Array) -> pa.Array:
        whole = joined(*[_or_empty(joined(separator, part)) for part in parts])
        whole = ranges.cut_bytes(whole, ranges.lengths(separator), _FAR)
        return joined(whole, ranges.cut_bytes(separator, 0, 0))  # NULL where the separator is.

    return applied("concat_ws", _as_text((separator, first, *rest)), TEXT, columns(run))
