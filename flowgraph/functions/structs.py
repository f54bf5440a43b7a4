"""Structs. Field names match in any letter case."""

import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.expr import Call, Expr
from flowgraph.core.types import TEXT, sql_name
from flowgraph.functions.coercion import literal
from flowgraph.functions.kernels import arrow, columns, folded
from flowgraph.functions.registry import builder, constant_of


@builder("struct_pack")
def _pack(*args: Expr) -> Expr:
    """The arguments are each field's name and then its value."""
    if not args or len(args) % 2:
        raise PlanError("A struct needs named fields. Write {'name': value, ...}.")
    names = [constant_of(name, TEXT, "A field's name") for name in args[::2]]
    if len({name.casefold() for name in names}) < len(names):
        raise PlanError("Two fields of this struct have the same name. Rename one.")
    type_ = pa.struct([(name, value.type) for name, value in zip(names, args[1::2], strict=True)])
    pack = columns(lambda *values: pa.StructArray.from_arrays(values, fields=list(type_)))
    template = "{{" + ", ".join(["{}: {}"] * len(names)) + "}}"
    return folded(Call("struct_pack", args, type_, lambda *all: pack(*all[1::2]), False, template))


@builder("struct_extract")
@builder("array_extract", lambda first, *_: pa.types.is_struct(first.type))
def _field(struct: Expr, given: Expr) -> Expr:
    name = constant_of(given, TEXT, "A field's name")
    if not pa.types.is_struct(struct.type):
        raise PlanError(f"{struct} is a {sql_name(struct.type)}, so it has no field {name}.")
    names = [field.name for field in struct.type]
    matches = [place for place, each in enumerate(names) if each.casefold() == name.casefold()]
    if not matches:
        raise PlanError(f"{struct} has no field {name}. {suggest(name, names)}")
    place = names.index(name) if name in names else matches[0]
    extract = arrow("struct_field", pc.StructFieldOptions([place]))
    args, type_ = (struct, literal(names[place])), struct.type[place].type
    return folded(Call("struct_extract", args, type_, lambda s, _: extract(s), False, "{}[{}]"))
