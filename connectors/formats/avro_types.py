"""Between Avro schemas and column types."""

import re
from typing import Any

import pyarrow as pa

from flowgraph.core import types
from flowgraph.core.errors import PlanError

_AVRO: dict[pa.DataType, Any] = {
    types.NULL: "string",
    types.BOOLEAN: "boolean",
    types.INTEGER: "long",
    types.FLOAT: "double",
    types.TEXT: "string",
    types.BYTES: "bytes",
    types.DATE: {"type": "int", "logicalType": "date"},
    types.TIME: {"type": "long", "logicalType": "time-micros"},
    types.TIMESTAMP: {"type": "long", "logicalType": "timestamp-micros"},
}
_ARROW = {
    name: type_
    for type_, names in {
        types.BOOLEAN: "boolean",
        types.INTEGER: "int long",
        types.FLOAT: "float double",
        types.BYTES: "bytes fixed",
        types.DATE: "date",
        types.TIME: "time-millis time-micros",
        types.TIMESTAMP: "timestamp-millis timestamp-micros "
        "local-timestamp-millis local-timestamp-micros",
    }.items()
    for name in names.split()
}


def avro_schema(columns: pa.Schema | pa.StructType, name: str = "Row") -> dict[str, Any]:
    """A record in which each column may be null."""
    fields = []
    for place, each in enumerate(columns):
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", each.name):
            raise PlanError(f"Avro does not allow the column name {each.name}. Rename it with AS.")
        type_ = _avro_type(each.type, each.name, f"{name}_{place}")
        fields.append({"name": each.name, "type": type_, "default": None})
    return {"type": "record", "name": name, "fields": fields}


def _avro_type(type_: pa.DataType, column: str, name: str) -> list[Any]:
    if pa.types.is_struct(type_):
        return ["null", avro_schema(type_, name)]
    if pa.types.is_list(type_):
        return ["null", {"type": "array", "items": _avro_type(type_.value_type, column, name)}]
    if pa.types.is_decimal(type_):
        digits = {"precision": type_.precision, "scale": type_.scale}
        return ["null", {"type": "bytes", "logicalType": "decimal", **digits}]
    if type_ not in _AVRO:
        raise PlanError(f"Avro has no {types.sql_name(type_)}, which {column} is. Cast it.")
    return ["null", _AVRO[type_]]


def arrow_type(schema: Any, named: dict[str, pa.DataType]) -> pa.DataType:
    """Maps, unions and records that hold themselves are JSON text. `named` gathers named types."""
    if isinstance(schema, list):
        options = {arrow_type(each, named) for each in schema if each != "null"}
        if options == {types.INTEGER, types.FLOAT}:
            return types.FLOAT
        return options.pop() if len(options) == 1 else types.TEXT
    if isinstance(schema, str):
        return named.get(schema.rpartition(".")[2], _ARROW.get(schema, types.TEXT))
    if schema.get("logicalType") == "decimal" and schema["precision"] <= 38:
        type_ = pa.decimal128(schema["precision"], schema.get("scale", 0))
    elif schema.get("logicalType") in ("decimal", "uuid"):
        type_ = types.TEXT
    elif schema["type"] == "record" and schema["fields"]:
        type_ = pa.struct([(f["name"], arrow_type(f["type"], named)) for f in schema["fields"]])
    elif schema["type"] == "array":
        type_ = pa.list_(arrow_type(schema["items"], named))
    else:
        type_ = _ARROW.get(schema.get("logicalType")) or arrow_type(schema["type"], named)
    if "name" in schema:
        named[schema["name"].rpartition(".")[2]] = type_
    return type_


def holds_itself(schema: Any, named: dict[str, Any], within: tuple[str, ...] = ()) -> bool:
    """Whether a record of this parsed schema can nest without end. One with an array whose items
    may take no bytes is a ValueError, as a few bytes could then stand for any number of them.
    """
    if isinstance(schema, str):
        return schema in within or (schema in named and holds_itself(named[schema], named, within))
    if isinstance(schema, dict):
        if "items" in schema and _takes_no_bytes(schema["items"], named):
            raise ValueError("its schema has an array of items that take no bytes.")
        within = (*within, schema.get("name", ""))
        fields = [each["type"] for each in schema.get("fields", ())]
        schema = [*fields, *(schema[each] for each in ("items", "values") if each in schema)]
    return any([holds_itself(each, named, within) for each in schema])  # noqa: C419


def _takes_no_bytes(schema: Any, named: dict[str, Any]) -> bool:
    if isinstance(schema, str):
        others = {name: each for name, each in named.items() if name != schema}
        return schema == "null" or (schema in named and _takes_no_bytes(named[schema], others))
    if isinstance(schema, list):
        return False
    if "fields" in schema:
        return all(_takes_no_bytes(each["type"], named) for each in schema["fields"])
    return bool(schema["type"] == "null" or schema.get("size") == 0)
