"""Python values as msgpack, with their types intact and no pickle. This is a stored format.

None, booleans, numbers, text, bytes and times in UTC stand for themselves. Anything else is a list
that starts with a tag: a name for a standard type, or the number of one of the user's classes.
"""

import collections
import dataclasses
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from importlib import import_module
from pathlib import Path
from types import MethodType, NoneType, SimpleNamespace
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from flowgraph.core.classes import Classes, attributes_of, fields_of, is_model

_BARE = frozenset({NoneType, bool, float, str, bytes})
_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")
_WIDEST = 2**63


def _parts(*names: str) -> Callable[[Any], list[Any]]:
    return lambda value: [getattr(value, name) for name in names]


def _pairs(mapping: Mapping[Any, Any]) -> list[Any]:
    return [list(mapping), list(mapping.values())]


def _dict(keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def _array_parts(value: Any) -> list[Any]:
    if value.dtype.kind not in "biufcmMSU":
        raise Unpackable(f"a NumPy array of {value.dtype}")
    return [value.dtype.str, list(value.shape), value.tobytes()]


def _array(dtype: str, shape: list[int], content: bytes) -> Any:
    return np.frombuffer(content, dtype).reshape(shape).copy()


_Way = tuple[str, Callable[[Any], Sequence[Any]], Callable[..., Any]]
_WAYS: dict[type, _Way] = {
    int: ("int", lambda value: [hex(value)], lambda text: int(text, 16)),
    complex: ("complex", _parts("real", "imag"), complex),
    Decimal: ("decimal", lambda value: [str(value)], Decimal),
    Fraction: ("fraction", _parts("numerator", "denominator"), Fraction),
    UUID: ("uuid", _parts("hex"), UUID),
    type(Path()): ("path", lambda value: [str(value)], Path),
    bytearray: ("bytearray", lambda value: [bytes(value)], bytearray),
    range: ("range", _parts("start", "stop", "step"), range),
    date: ("date", _parts("year", "month", "day"), date),
    time: ("time", _parts(*_CLOCK), lambda *all: time(*all[:-1], fold=all[-1])),
    datetime: (
        "datetime",
        _parts("year", "month", "day", *_CLOCK),
        lambda *all: datetime(*all[:-1], fold=all[-1]),
    ),
    timedelta: ("timedelta", _parts("days", "seconds", "microseconds"), timedelta),
    timezone: ("timezone", lambda value: value.__getinitargs__(), timezone),
    ZoneInfo: ("zone", _parts("key"), ZoneInfo),
    list: ("list", lambda value: value, lambda *items: list(items)),
    tuple: ("tuple", lambda value: value, lambda *items: items),
    set: ("set", list, lambda *items: set(items)),
    frozenset: ("frozenset", list, lambda *items: frozenset(items)),
    dict: ("dict", _pairs, _dict),
    collections.deque: ("deque", lambda value: [list(value), value.maxlen], collections.deque),
    collections.Counter: ("counter", _pairs, lambda *pairs: collections.Counter(_dict(*pairs))),
    collections.OrderedDict: (
        "ordered",
        _pairs,
        lambda *pairs: collections.OrderedDict(_dict(*pairs)),
    ),
    collections.defaultdict: (
        "defaultdict",
        lambda value: [value.default_factory, *_pairs(value)],
        lambda make, *pairs: collections.defaultdict(make, _dict(*pairs)),
    ),
    SimpleNamespace: ("namespace", lambda value: [vars(value)], lambda own: SimpleNamespace(**own)),
    np.ndarray: ("array", _array_parts, _array),
}
"""For each standard type: its tag, how to take a value apart, and how to put it together."""
_SCALAR: _Way = ("scalar", _array_parts, lambda *parts: _array(*parts)[()])
_GEOMETRY: _Way = ("geometry", _parts("wkb"), lambda wkb: import_module("shapely").from_wkb(wkb))
_MAKERS = {tag: make for tag, _, make in (*_WAYS.values(), _SCALAR, _GEOMETRY)}
_TYPES = {kind.__name__: kind for kind in (*_BARE, *_WAYS)}


class Unpackable(Exception):
    """Its argument says what cannot be stored, as in "a Lock"."""


def encode(tree: Any) -> bytes:
    try:
        return msgspec.msgpack.encode(tree)
    except UnicodeEncodeError:
        raise Unpackable("text that is not valid Unicode") from None


class Packer:
    """Makes trees for `encode`. An object that it meets twice comes back as one object.

    `owner` is an object whose methods may be among the values, and `factory` a function that a
    defaultdict may have. Neither is stored: the unpacker is given their like.
    """

    factory: Any = None

    def __init__(self, classes: Classes, owner: object = None) -> None:
        self._classes, self._owner = classes, owner
        self._met: dict[int, tuple[int, Any]] = {}  # Holding an object keeps its id its own.

    def pack(self, value: Any) -> Any:
        kind = type(value)
        if kind in _BARE or (kind is int and -_WIDEST <= value < _WIDEST):
            return value
        if kind is datetime and value.tzinfo is UTC:
            return value
        if met := self._met.get(id(value)):
            return ["again", met[0]]
        tag, parts = self._take_apart(value)
        is_bare = len(parts) > 8 and _BARE.issuperset(map(type, parts))
        tree = [tag, *(parts if is_bare else map(self.pack, parts))]
        self._met[id(value)] = len(self._met), value
        return tree

    def _take_apart(self, value: Any) -> tuple[str | int, Sequence[Any]]:
        kind = type(value)
        if way := _WAYS.get(kind) or _way_by_base(value):
            return way[0], way[1](value)
        if isinstance(value, type):
            if _TYPES.get(value.__name__) is value:
                return "type", [value.__name__]
            if is_model(value):
                return "class", [self._classes.number(value)]
        elif is_model(kind):
            return self._classes.number(kind), _model_parts(value)
        if kind is MethodType and value.__self__ is self._owner:
            return "method", [value.__name__]
        if self.factory is not None and _code_of(value) is _code_of(self.factory):
            return "factory", []
        raise Unpackable(f"a {kind.__name__}")


class Unpacker:
    """Reads the trees of one packer, in the order in which they were made."""

    factory: Any = None

    def __init__(self, classes: Classes, owner: object = None) -> None:
        self._classes, self._owner = classes, owner
        self._made: list[Any] = []

    def unpack(self, tree: Any) -> Any:
        if type(tree) is not list:
            return tree
        if tree[0] == "again":
            return self._made[tree[1]]
        self._made.append(value := self._put_together(tree[0], [*map(self.unpack, tree[1:])]))
        return value

    def _put_together(self, tag: str | int, parts: list[Any]) -> Any:
        match tag:
            case int():
                return _model(*self._classes.find(tag), parts)
            case "type":
                return _TYPES[parts[0]]
            case "class":
                return self._classes.find(parts[0])[0]
            case "method":
                return getattr(self._owner, parts[0])
            case "factory":
                if self.factory is None:
                    raise LookupError("__init__ no longer makes the defaultdict that it had")
                return self.factory
        return _MAKERS[tag](*parts)


def _code_of(function: Any) -> object:
    """Each object has its own lambda or partial, made from the same code."""
    return getattr(function, "__code__", None) or getattr(function, "func", function)


def _way_by_base(value: Any) -> _Way | None:
    if isinstance(value, np.generic):
        return _SCALAR
    shapely = sys.modules.get("shapely")
    return _GEOMETRY if isinstance(value, getattr(shapely, "Geometry", ())) else None


def _model_parts(value: Any) -> Sequence[Any]:
    if isinstance(value, Enum):
        return [value.name] if value.name in type(value).__members__ else [None, value.value]
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.astuple(value)
    if isinstance(value, tuple):
        return value
    if dataclasses.is_dataclass(value):
        return [attributes_of(value)]
    own = vars(value) | (value.model_extra or {})
    return [own, value.model_fields_set, value.__pydantic_private__]


def _model(kind: Any, names: Iterable[str], parts: list[Any]) -> Any:
    """Validators have had their say, so they change nothing. A new field gets its default."""
    if issubclass(kind, Enum):
        return kind(parts[1]) if parts[0] is None else kind[parts[0]]
    if issubclass(kind, msgspec.Struct | tuple):
        now = fields_of(kind)
        given = {name: each for name, each in zip(names, parts, strict=True) if name in now}
        value = kind(**given)
        for name, each in given.items() if hasattr(kind, "__post_init__") else ():
            msgspec.structs.force_setattr(value, name, each)
    elif dataclasses.is_dataclass(kind):
        value, given = object.__new__(kind), parts[0]  # type: ignore[arg-type]
        new = (each for each in dataclasses.fields(kind) if each.name not in names)
        for name, each in ({each.name: _default(each) for each in new} | given).items():
            object.__setattr__(value, name, each)
    else:
        value = kind.model_construct(parts[1], **parts[0])
        value.__pydantic_private__ = parts[2]
    return value


def _default(field: "dataclasses.Field[Any]") -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        raise LookupError(f"the new field {field.name} has no default")
    return field.default
