"""LIKE and regular expressions. All run on RE2, so no pattern takes more than linear time."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.expr import RowError
from flowgraph.core.types import BOOLEAN, BYTES, INTEGER, TEXT
from flowgraph.functions import ranges
from flowgraph.functions.kernels import Kernel, arrow, constant, on_valid
from flowgraph.functions.registry import define_configured
from flowgraph.functions.strings import TEXTS, splitter

_OPENS_GROUP = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*+\]|(\(\?P?<\w+>|\((?!\?))", re.DOTALL
)
_MARK = b"\xff"
"""A byte that UTF-8 never holds."""
_EMPTY = constant("", TEXT)
_lower = arrow("utf8_lower")


def escaped(text: str) -> str:
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", text)


def _matcher(pattern: str, function: str = "match_substring_regex") -> Kernel:
    return arrow(function, pc.MatchSubstringOptions(pattern))


def _like(pattern: str, escape: str = "") -> Kernel:
    if len(escape) > 1:
        raise RowError("the escape must be one character")
    parts = re.findall(f"{re.escape(escape)}.|." if escape else ".", pattern, re.DOTALL)
    if parts[-1:] == [escape]:
        raise RowError("the pattern ends with its escape character")
    shape = "".join(part if part in ("%", "_") else "a" for part in parts)
    plain = "".join(part[-1] for part in parts if part != "%")
    for form, function in (
        ("a+%", "starts_with"),
        ("%a+", "ends_with"),
        ("%a+%", "match_substring"),
    ):
        if re.fullmatch(form, shape):
            return _matcher(plain, function)
    regex = "".join({"%": ".*", "_": "."}.get(part) or escaped(part[-1]) for part in parts)
    return _matcher(f"(?s)^{regex}$")


def _ilike(*settings: str) -> Kernel:
    like = _like(*[_lower(constant(each, TEXT)).as_py() for each in settings])
    return lambda text: like(_lower(text))


def _regex(pattern: str, options: str, known: str = "cilmnps") -> str:
    """The pattern with its options written in. Raises RowError if either is wrong."""
    if unknown := set(options) - set(known + " "):
        raise RowError(f"{min(unknown)} is not an option here. Choose from {', '.join(known)}")
    pattern = escaped(pattern) if "l" in options else pattern
    try:
        _matcher(pattern)(_EMPTY)
    except pa.ArrowInvalid as error:
        raise RowError(str(error)) from None
    ignores_case = options.rfind("i") > options.rfind("c")
    spans_lines = options.rfind("s") > max(map(options.rfind, "mnp"))
    return f"(?{'i' * ignores_case}{'s' * spans_lines}:{pattern})"


def _named(regex: str, wanted: set[int]) -> tuple[str, int]:
    """The regex with the wanted groups named g0, g1, ..., as Arrow needs, and its group count."""
    numbers = count(1)

    def opening(number: int) -> str:
        return f"(?P<g{number}>" if number in wanted else "(?:"

    body = _OPENS_GROUP.sub(lambda each: opening(next(numbers)) if each[1] else each[0], regex)
    return f"{opening(0)}{body})", next(numbers) - 1


def _extractor(pattern: str, group: int = 0, options: str = "") -> Kernel:
    if not 0 <= group <= 9:
        raise RowError("the group must be from 0 to 9")
    regex, groups = _named(_regex(pattern, options), {group})
    if group > groups:
        return on_valid(lambda text: ranges.cut_bytes(text, 0, 0), TEXT)
    extract = arrow("extract_regex", pc.ExtractRegexOptions(regex))
    return on_valid(lambda text: pc.coalesce(extract(text).flatten()[0], _EMPTY), TEXT)


def _replacer(pattern: str, new: str, options: str = "") -> Kernel:
    regex = _regex(pattern, options, "cgilmnps")
    replace_all = arrow("replace_substring_regex", pc.ReplaceSubstringOptions(regex, new))
    replace_all(_EMPTY)  # Checks the replacement.
    if "g" in options:
        return replace_all
    # Arrow's own limit on replacements matches again without the context, which breaks ^ and \b.
    parts = re.findall(r"\\(\d)|\\(\\)|([^\\]+)", new)
    named = _named(regex, {0, *(int(group) for group, _, _ in parts if group)})[0]
    locate = arrow("extract_regex_span", pc.ExtractRegexSpanOptions(named))

    def run(text: pa.Array) -> pa.Array:
        found = locate(text)

        def span(group: str) -> Iterator[arrays.Indices]:
            pairs = found.field(f"g{group}")
            start, size = arrays.buffer(pairs.values, np.int32).reshape(-1, 2).T
            matched = arrays.truth(pc.and_(found.is_valid(), pairs.is_valid()))
            yield from (start * matched, (start + size) * matched)

        start, stop = span("0")
        middle = [ranges.cut_bytes(text, *span(g)) if g else a + b for g, a, b in parts]
        after = ranges.cut_bytes(text, stop, ranges.lengths(text))
        replaced = ranges.joined(ranges.cut_bytes(text, 0, start), *middle, after)
        return pc.if_else(found.is_valid(), replaced, text)

    return on_valid(run, TEXT)


def _cut_at_marks(regex: str, replacement: bytes) -> Kernel:
    mark = arrow("replace_substring_regex", pc.ReplaceSubstringOptions(regex, replacement))
    split = arrow("split_pattern", pc.SplitPatternOptions(_MARK))
    return lambda text: split(mark(text).view(BYTES)).view(TEXTS)


def _nonempty(pattern: str, options: str) -> str:
    if _matcher(regex := _regex(pattern, options))(_EMPTY).as_py():
        raise RowError("the pattern matches empty text. Write + in place of * or ?")
    return regex


def _all_extractor(pattern: str, group: int = 0, options: str = "") -> Kernel:
    regex = _nonempty(pattern, options)
    if not 0 <= group <= min(9, _named(regex, set())[1]):
        raise RowError(f"the pattern has no group {group}")
    split = _cut_at_marks(regex, b"%b\\%d%b" % (_MARK, group, _MARK))

    def run(text: pa.Array) -> pa.Array:
        pieces = split(text)
        return ranges.kept(pieces, ranges.places(ranges.lengths(pieces)) % 2 == 1)

    return on_valid(run, TEXTS)


def _splitter(pattern: str, options: str = "") -> Kernel:
    if not pattern:
        return splitter("")
    return on_valid(_cut_at_marks(_nonempty(pattern, options), _MARK), TEXTS)


def _search(form: str, pattern: str, options: str = "") -> Kernel:
    return _matcher(form.format(_regex(pattern, options)))


for _name, _make in (("like", _like), ("ilike", _ilike)):
    define_configured(_name, [TEXT, TEXT], BOOLEAN, _make)
    define_configured(f"{_name}_escape", [TEXT, TEXT, TEXT], BOOLEAN, _make)
for _texts in ([TEXT, TEXT], [TEXT, TEXT, TEXT]):
    define_configured("regexp_matches", _texts, BOOLEAN, partial(_search, "{}"))
    define_configured("regexp_full_match", _texts, BOOLEAN, partial(_search, "^{}$"))
    define_configured("regexp_replace", [*_texts, TEXT], TEXT, _replacer)
    define_configured("regexp_split_to_array string_split_regex", _texts, TEXTS, _splitter)
for _more in ([], [INTEGER], [INTEGER, TEXT]):
    define_configured("regexp_extract", [TEXT, TEXT, *_more], TEXT, _extractor)
    define_configured("regexp_extract_all", [TEXT, TEXT, *_more], TEXTS, _all_extractor)
