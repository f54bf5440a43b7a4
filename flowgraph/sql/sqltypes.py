"""The column type that each SQL type name stands for."""

from typing import TYPE_CHECKING

import pyarrow as pa
from sqlglot import exp

from flowgraph.core import types
from flowgraph.core.errors import suggest

if TYPE_CHECKING:
    from flowgraph.sql.parse import Script

_SPELLINGS = {
    types.BOOLEAN: "BOOLEAN",
    types.INTEGER: "BIGINT INT INTEGER SMALLINT TINYINT UBIGINT UINT USMALLINT UTINYINT INT128 "
    "INT16 INT32 INT64",
    types.FLOAT: "DOUBLE FLOAT FLOAT32 FLOAT64",
    types.TEXT: "VARCHAR TEXT STRING CHAR NCHAR NVARCHAR",
    types.BYTES: "BLOB BINARY VARBINARY BYTES GEOMETRY",
    types.DATE: "DATE",
    types.TIME: "TIME",
    types.TIMESTAMP: "TIMESTAMP TIMESTAMPTZ TIMESTAMPNTZ TIMESTAMPLTZ DATETIME TIMESTAMP_NS",
    types.INTERVAL: "INTERVAL",
}
_TYPES = {name: type_ for type_, names in _SPELLINGS.items() for name in names.split()}
_USUAL = [*map(types.sql_name, _SPELLINGS), "INTEGER", "FLOAT", "STRING", "DECIMAL"]


def sql_type(node: exp.DataType, script: "Script") -> pa.DataType:
    kind, parts = node.this, node.expressions
    if kind == exp.DType.DECIMAL:
        digits = [int(part.name) if part.name.isdecimal() else -1 for part in parts] or [18, 3]
        precision, scale = (*digits, 0)[:2]
        if len(digits) > 2 or not (1 <= precision <= 38 and 0 <= scale <= precision):
            raise script.error(node, "DECIMAL(p, s) needs p from 1 to 38 and s from 0 to p.")
        return pa.decimal128(precision, scale)
    if kind in (exp.DType.ARRAY, exp.DType.LIST) and len(parts) == 1:
        if node.args.get("values"):
            raise script.error(node, "Arrays of a fixed size are not supported. Write [] alone.")
        return pa.list_(sql_type(parts[0], script))
    if kind == exp.DType.STRUCT and parts and all(part.args.get("kind") for part in parts):
        if len({part.name.casefold() for part in parts}) < len(parts):
            raise script.error(node, "Two fields of this STRUCT have the same name. Rename one.")
        return pa.struct([(part.name, sql_type(part.args["kind"], script)) for part in parts])
    name = kind.name if isinstance(kind, exp.DType) else "INTERVAL"
    if kind == exp.DType.USERDEFINED:
        name = node.text("kind") or name
    if name.upper() not in _TYPES:
        raise script.error(node, f"The type {name} is not supported. {suggest(name, _USUAL)}")
    return _TYPES[name.upper()]
