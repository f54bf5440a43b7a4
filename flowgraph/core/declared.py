"""The columns that a class or a mapping declares, and what a Python value must be to fit each."""

import dataclasses
import enum
import keyword
import operator
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Context, Decimal
from functools import reduce
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from uuid import UUID

import msgspec
import pyarrow as pa
from msgspec import NODEFAULT, Meta

from flowgraph.core import types
from flowgraph.core.conform import canonical, fold
from flowgraph.core.errors import PlanError
from flowgraph.core.geometry import to_wkb
from flowgraph.core.parse import zone_of

_ARROW: dict[Any, pa.DataType] = {
    bool: types.BOOLEAN,
    int: types.INTEGER,
    float: types.FLOAT,
    str: types.TEXT,
    bytes: types.BYTES,
    datetime: types.TIMESTAMP,
    date: types.DATE,
    time: types.TIME,
    timedelta: types.INTERVAL,
    NoneType: types.NULL,
}
_PYTHON = {arrow: python for python, arrow in _ARROW.items()}
_DECIMAL = pa.decimal128(38, 18)
_LIMITS = ("gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length", "tz")
_LOWEST, _HIGHEST = -(2**63), 2**63 - 1


@dataclasses.dataclass(frozen=True, slots=True)
class Kind:
    """A declared type, as Arrow stores it and as msgspec checks it."""

    arrow: pa.DataType
    checked: Any
    finish: Callable[[Any], Any] | None = None
    """Turns a checked value, not None, into one that Arrow takes, or raises ValueError."""
    nullable: bool = False
    narrow: bool = False
    """Whether some values of the Arrow type are not allowed."""

    def or_none(self) -> "Kind":
        return dataclasses.replace(self, checked=self.checked | None, nullable=True)


@dataclasses.dataclass(frozen=True, slots=True)
class Declared:
    """One column. `name` is what files and queries call it, and `attribute` what objects do."""

    name: str
    attribute: str
    kind: Kind
    default: Any = NODEFAULT
    factory: Any = NODEFAULT

    @property
    def key(self) -> str:
        """The name under which msgspec looks for it."""
        return self.attribute if re.search(r'["\\\x00-\x1f]', self.name) else self.name

    @property
    def has_default(self) -> bool:
        return self.factory is not NODEFAULT or self.default not in (NODEFAULT, None)


@dataclasses.dataclass(frozen=True)
class Wider:
    """A declared schema, and the nullable columns that it has gained since."""

    spec: Any
    gained: Sequence[pa.Field]


def columns_of(spec: Any, timezone: str | None = None) -> list[Declared]:
    return _columns(spec, zone_of(timezone) if timezone else None, ())


def attributes_for(names: Sequence[str]) -> list[str]:
    """Each name itself if Python allows that, and else a stand-in that is none of the names."""
    prefix = "_column"
    while any(fold(name).startswith(prefix) for name in names):
        prefix += "_"

    def is_plain(name: str) -> bool:
        allowed = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
        return allowed and not name.startswith("__")

    return [name if is_plain(name) else f"{prefix}{place}" for place, name in enumerate(names)]


def struct_of(columns: Sequence[Declared]) -> type[msgspec.Struct]:
    """A Struct that checks rows, and then holds only values that Arrow takes.

    It refuses unknown keys, so that one in another letter case is looked at, and is not lost.
    """
    finishing = [(each, each.kind.finish) for each in columns if each.kind.finish]

    def finish_all(row: msgspec.Struct) -> None:
        for column, finish in finishing:
            if (value := getattr(row, column.attribute)) is not None:
                try:
                    setattr(row, column.attribute, finish(value))
                except ValueError as error:
                    raise ValueError(f"{error} - at `$.{column.name}`") from None

    def field(column: Declared) -> tuple[str, Any, Any]:
        default = column.default
        if default is NODEFAULT and column.factory is NODEFAULT and column.kind.nullable:
            default = None
        made = msgspec.field(default=default, default_factory=column.factory, name=column.key)  # type: ignore[call-overload]
        return column.attribute, column.kind.checked, made

    return msgspec.defstruct(
        "Row",
        [field(each) for each in columns],
        namespace={"__post_init__": finish_all} if finishing else None,
        kw_only=True,
        gc=False,
        forbid_unknown_fields=True,
    )


def _columns(spec: Any, zone: tzinfo | None, within: tuple[Any, ...]) -> list[Declared]:
    parts = (spec.spec, pa.schema(spec.gained)) if isinstance(spec, Wider) else (spec,)
    columns, seen, fields = [], set(), [each for part in parts for each in _fields(part)]
    attributes = attributes_for([each[1] for each in fields])
    for attribute, (name, _, annotation, default, factory) in zip(attributes, fields, strict=True):
        if fold(name) in seen:
            raise PlanError(
                f"column {name} is declared twice (letter case is ignored). Rename one."
            )
        seen.add(fold(name))
        try:
            kind = _kind(annotation, zone, (*within, spec))
        except PlanError as error:
            raise PlanError(f"column {name}: {error}") from None
        if default is msgspec.UNSET or default is None:
            kind, default = kind.or_none(), None
        columns.append(Declared(name, attribute, kind, default, factory))
    if not columns:
        raise PlanError(f"the schema {spec!r} has no columns. Declare at least one, with its type.")
    return columns


def _fields(spec: Any) -> list[tuple[str, str, Any, Any, Any]]:
    """Each field's name, attribute, annotation, default and default factory."""
    if isinstance(spec, pa.Schema | pa.StructType):
        return [(each.name, each.name, each, NODEFAULT, NODEFAULT) for each in spec]
    if isinstance(spec, Mapping):
        return [(name, name, each, NODEFAULT, NODEFAULT) for name, each in spec.items()]
    if not _is_record(spec):
        raise PlanError(
            f"{spec!r:.80} is not a schema. Give a msgspec.Struct, a dataclass, a Pydantic model, "
            "a TypedDict, a NamedTuple, a pyarrow.Schema or a dict such as {'id': int}."
        )
    if hasattr(spec, "model_fields"):
        return [_pydantic_field(name, info) for name, info in spec.model_fields.items()]
    try:
        hints = typing.get_type_hints(spec, include_extras=True)
    except NameError as error:
        raise PlanError(f"{spec.__name__}: {error}. Define that type at module level.") from None
    if issubclass(spec, msgspec.Struct):
        own = msgspec.structs.fields(spec)
        return [(f.encode_name, f.name, f.type, f.default, f.default_factory) for f in own]
    if dataclasses.is_dataclass(spec):
        return [
            (f.name, f.name, hints[f.name], _given(f.default), _given(f.default_factory))
            for f in dataclasses.fields(spec)
        ]
    defaults = getattr(spec, "_field_defaults", None) or {}
    defaults = defaults | dict.fromkeys(getattr(spec, "__optional_keys__", ()))
    return [(name, name, hints[name], defaults.get(name, NODEFAULT), NODEFAULT) for name in hints]


def _given(default: Any) -> Any:
    return NODEFAULT if default is dataclasses.MISSING else default


def _pydantic_field(name: str, info: Any) -> tuple[str, str, Any, Any, Any]:
    annotation = Annotated[info.annotation, *info.metadata] if info.metadata else info.annotation
    default = NODEFAULT if info.is_required() or info.default_factory else info.default
    return info.alias or name, name, annotation, default, info.default_factory or NODEFAULT


def _is_record(spec: Any) -> bool:
    marks = ("__struct_fields__", "__dataclass_fields__", "model_fields", "_fields", "__total__")
    return isinstance(spec, type) and any(hasattr(spec, mark) for mark in marks)


def _kind(hint: Any, zone: tzinfo | None, within: tuple[Any, ...], **limits: Any) -> Kind:
    def inner(other: Any, **limits: Any) -> Kind:
        return _kind(other, zone, within, **limits)

    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(hint, pa.Field | pa.DataType):
        kind = _arrow_kind(canonical(getattr(hint, "type", hint)), zone)
        return kind.or_none() if getattr(hint, "nullable", True) else kind
    if origin is Annotated:
        found = {k: getattr(m, k) for m in arguments[1:] for k in _LIMITS if hasattr(m, k)}
        return inner(arguments[0], **limits | {k: v for k, v in found.items() if v is not None})
    if origin in (typing.Required, typing.NotRequired, typing.Final):
        return inner(arguments[0], **limits)
    if alias := getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None):
        return inner(alias, **limits)
    if origin in (Union, UnionType):
        present = [each for each in arguments if each not in (NoneType, msgspec.UnsetType)]
        if len(present) < len(arguments):
            return inner(reduce(operator.or_, present), **limits).or_none()
        if set(present) == {int, float}:
            return inner(float, **limits)
    elif origin is Literal or (isinstance(hint, type) and issubclass(hint, enum.Enum)):
        values = arguments or [member.value for member in hint]
        classes = {type(value) for value in values} - {NoneType}
        if classes in ({int}, {str}):
            finish = None if arguments else operator.attrgetter("value")
            return Kind(_ARROW[classes.pop()], hint, finish, None in values, narrow=True)
    elif origin in (list, Sequence, set, frozenset, tuple) and len(set(arguments) - {...}) == 1:
        return _limited(_list_kind(inner(arguments[0])), limits)
    elif _is_record(hint) and hint not in within:
        return _struct_kind(_columns(hint, zone, within))
    elif isinstance(hint, type) and hint.__module__.partition(".")[0] == "shapely":
        return Kind(types.BYTES, Any, to_wkb)
    elif hint is UUID:
        return Kind(types.TEXT, UUID, str, narrow=True)
    elif hint is Decimal:
        return _arrow_kind(_DECIMAL, zone)
    elif hint is int:
        low = {} if limits.keys() & {"gt", "ge"} else {"ge": _LOWEST}
        high = {} if limits.keys() & {"lt", "le"} else {"le": _HIGHEST}
        checked = Annotated[int, Meta(**limits | low | high)]
        return Kind(types.INTEGER, checked, narrow=bool(limits))
    elif isinstance(hint, type) and hint in _ARROW:
        return _limited(Kind(_ARROW[hint], hint, _finisher(hint, zone)), limits)
    elif getattr(hint, "__name__", "") in ("AwareDatetime", "NaiveDatetime"):  # Pydantic's.
        return inner(datetime, tz=hint.__name__ == "AwareDatetime")
    raise PlanError(
        f"{getattr(hint, '__name__', hint) if not arguments else hint} is not a column type. Use "
        "bool, int, float, str, bytes, datetime, date, time, timedelta, Decimal, UUID, an Enum, "
        "list[...], a class of such fields that does not hold itself, or one of these `| None`."
    )


def _limited(kind: Kind, limits: dict[str, Any]) -> Kind:
    if not limits:
        return kind
    narrow = kind.narrow or limits.keys() != {"tz"}
    return dataclasses.replace(kind, checked=Annotated[kind.checked, Meta(**limits)], narrow=narrow)


def _arrow_kind(type_: pa.DataType, zone: tzinfo | None) -> Kind:
    if pa.types.is_list(type_):
        return _list_kind(_kind(type_.value_type, zone, ()))
    if pa.types.is_struct(type_):
        return _struct_kind(_columns(type_, zone, ()))
    if not pa.types.is_decimal(type_):
        return Kind(type_, NoneType) if type_ == types.NULL else _kind(_PYTHON[type_], zone, ())
    step, digits = Decimal(1).scaleb(-type_.scale), Context(type_.precision, traps=[])

    def exact(value: Decimal) -> Decimal:
        if not value.is_finite() or (scaled := value.quantize(step, context=digits)) != value:
            raise ValueError(f"{value} does not fit {types.sql_name(type_)}")
        return scaled

    return Kind(type_, Decimal, exact)


def _list_kind(item: Kind) -> Kind:
    def finish(values: list[Any]) -> list[Any]:
        assert item.finish
        return [None if value is None else item.finish(value) for value in values]

    checked: Any = list.__class_getitem__(item.checked)
    return Kind(pa.list_(item.arrow), checked, finish if item.finish else None, narrow=item.narrow)


def _struct_kind(columns: list[Declared]) -> Kind:
    return Kind(
        pa.struct([(each.name, each.kind.arrow) for each in columns]),
        struct_of(columns),
        lambda row: {each.name: getattr(row, each.attribute) for each in columns},
        narrow=any(each.kind.narrow for each in columns),
    )


def _finisher(class_: type, zone: tzinfo | None) -> Callable[[Any], Any] | None:
    if class_ is datetime and zone:
        return lambda value: value if value.tzinfo else value.replace(tzinfo=zone)
    return _bare_time if class_ is time else _short_interval if class_ is timedelta else None


def _bare_time(value: time) -> time:
    if value.tzinfo:
        raise ValueError("a time of day cannot have a zone")
    return value


def _short_interval(value: timedelta) -> timedelta:
    if abs(value.days) > 100_000_000:
        raise ValueError("an interval cannot exceed 100,000,000 days")
    return value
