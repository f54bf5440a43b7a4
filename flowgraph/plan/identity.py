"""What a node computes, as a short text that is the same in every process and every plan.

State is matched to nodes by it, when a flow is changed or restarted. So it is part of the
checkpoint's format: a change here, or to the fields of a node, needs a migration.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, partial
from hashlib import blake2b
from weakref import WeakKeyDictionary

import pyarrow as pa

from flowgraph.core.calling import UserCode, name_of
from flowgraph.core.expr import Call, Column, Expr, Literal
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.node import Node, walk
from flowgraph.plan.python import Keep, Python
from flowgraph.plan.rowwise import Filter, Project, Scan, Upsert
from flowgraph.spatial.regions import Regions

_PLAIN = (str, int, float, bytes, type(None))


def digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()


@dataclass(frozen=True)
class _Lineage:
    """However filters and projections are stacked, they come to the same lineage."""

    rows: str
    columns: tuple[str, ...]
    conditions: frozenset[str] = frozenset()

    @cached_property
    def selection(self) -> str:
        return digest(self.rows, sorted(self.conditions))

    @cached_property
    def identity(self) -> str:
        return digest(self.selection, self.columns)


class Identities:
    """Those of one flow's nodes. Users' code is known by name, and namesakes by their order."""

    def __init__(self) -> None:
        self._known: WeakKeyDictionary[Node, _Lineage] = WeakKeyDictionary()
        self._uses: WeakKeyDictionary[UserCode, tuple[str, object]] = WeakKeyDictionary()
        self._namesakes: dict[str, list[object]] = {}

    def __getitem__(self, node: Node) -> str:
        return self._lineage(node).identity

    def _lineage(self, node: Node) -> _Lineage:
        if node not in self._known:
            is_next = all(each in self._known for each in node.inputs)
            for each in [node] if is_next else walk([node]):
                if each not in self._known:
                    self._known[each] = self._derive(each)
        return self._known[node]

    def _derive(self, node: Node) -> _Lineage:
        if plain := node.stands_for:
            return self._lineage(plain)
        if isinstance(node, Scan):
            return _of_scan(node)
        inputs = [self._known[each] for each in node.inputs]
        source = inputs[0]
        traced = partial(self._describe, columns=source.columns)
        if isinstance(node, Filter):
            return replace(source, conditions=source.conditions | {*map(traced, node.conditions)})
        if isinstance(node, Project):
            survived = {digest("has a value", traced(each)) for each in node.exprs if each.can_fail}
            columns = tuple(map(traced, node.exprs))
            return _Lineage(source.rows, columns, source.conditions | survived)
        if isinstance(node, Upsert):  # Some of its columns are the table of just those.
            key = [source.columns[each] for each in node.key]
            return _Lineage(digest(node.kind, source.selection, key), source.columns)
        # An aggregate stores only what it computes; the others may store their inputs' rows.
        describe: Callable[[object], str] = self._describe
        read = [each.identity for each in inputs]
        if isinstance(node, Aggregate):
            describe, read = traced, [source.selection]
        settings = [(name, describe(value)) for name, value in _settings(node) if name != "inputs"]
        columns_by: Sequence[object] = range(len(node.schema))
        if isinstance(node, Python):
            settings.append(("function", self._label(node, read)))
            if not isinstance(node, Keep):  # The function may be edited to give others.
                columns_by = [(each.name.casefold(), str(each.type)) for each in node.schema]
        rows = digest(node.kind, read, settings)
        return _Lineage(rows, tuple(digest(rows, each) for each in columns_by))

    def _describe(self, value: object, columns: Sequence[str] = ()) -> str:
        describe = partial(self._describe, columns=columns)
        match value:
            case Column():
                return columns[value.index] if columns else f"column {value.index}"
            case Literal():
                return digest(str(value.type), str(value))
            case Call():
                return digest(value.name, str(value.type), [describe(each) for each in value.args])
            case UserCode():
                return value.name
            case Regions(source=source) if source:
                return digest(source.name.casefold(), value.key)
            case tuple() | list():
                return digest([describe(each) for each in value])
            case frozenset():
                return digest(sorted(map(describe, value)))
            case pa.Schema():
                return describe(value.types)
        if is_dataclass(value) and not isinstance(value, type):
            settings = [(name, describe(each)) for name, each in _settings(value)]
            return digest(type(value).__name__, settings)
        assert not isinstance(value, Expr), value
        return name_of(value) if callable(value) else str(value)

    def _label(self, node: Python, read: Sequence[str]) -> str:
        """Only other functions of its name, and on the same rows, are its namesakes."""
        if (code := node.code) not in self._uses:
            self._uses[code] = digest(code.name, _traits(code.function)), _use(node)
        name, use = self._uses[code]
        namesakes = self._namesakes.setdefault(digest(name, node.kind, read), [])
        if use not in namesakes:
            namesakes.append(use)
        return digest(name, namesakes.index(use))


def _use(node: Python) -> object:
    """Equal where one function is called in one way. A bound method is made anew each time."""
    code, names = node.code, [each.schema.names for each in node.inputs]
    called = code.function
    parts = (called.__self__, called.__func__) if inspect.ismethod(called) else (called,)
    return [*map(id, parts)], names, node.schema, code.many, code.keep_time


def _traits(function: object) -> list[object]:
    """What tells a function from its namesakes. The body of one with a name may be edited."""
    if isinstance(function, partial):
        bound = [*function.args, *(each for _, each in sorted(function.keywords.items()))]
        return [*_traits(function.func), *(each for each in bound if isinstance(each, _PLAIN))]
    if not inspect.isfunction(function):
        return []
    # Text that it closes over may be an address or a token, which can change at any time.
    held = [*inspect.getclosurevars(function).nonlocals.values(), *(function.__defaults__ or ())]
    traits: list[object] = [each for each in held if isinstance(each, int | float)]
    if (body := function.__code__).co_name == "<lambda>":
        traits += [body.co_code, body.co_names]
        traits += [each for each in body.co_consts if isinstance(each, _PLAIN)]
    return traits


def _settings(thing: object) -> list[tuple[str, object]]:
    """Defaults are left out, so that a setting can be added without a migration."""
    compared = (each for each in fields(thing) if each.compare)  # type: ignore[arg-type]
    values = ((each, getattr(thing, each.name)) for each in compared)
    return [
        (each.name, value)
        for each, value in values
        if not (type(value) is type(each.default) and value == each.default)
    ]


def _of_scan(scan: Scan) -> _Lineage:
    origin, names = scan.origin, [name.casefold() for name in scan.schema.names]
    told_by = [names[each] for each in (*scan.times, *origin.primary_key)]
    content = origin.constant and [each.to_pylist() for each in origin.constant.columns()]
    size = origin.constant and origin.constant.size
    rows = digest(origin.name.casefold(), told_by, content, size)
    types = map(str, scan.schema.types)
    return _Lineage(rows, tuple(digest(*each) for each in zip(names, types, strict=True)))
