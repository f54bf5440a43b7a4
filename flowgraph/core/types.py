"""The column types. Every source is widened to these, so operators meet no others."""

import pyarrow as pa

NULL = pa.null()
BOOLEAN = pa.bool_()
INTEGER = pa.int64()
FLOAT = pa.float64()
TEXT = pa.string()
BYTES = pa.binary()
DATE = pa.date32()
TIME = pa.time64("us")
TIMESTAMP = pa.timestamp("us", "UTC")
INTERVAL = pa.duration("us")

_SQL_NAMES = {
    NULL: "NULL",
    BOOLEAN: "BOOLEAN",
    INTEGER: "BIGINT",
    FLOAT: "DOUBLE",
    TEXT: "VARCHAR",
    BYTES: "BLOB",
    DATE: "DATE",
    TIME: "TIME",
    TIMESTAMP: "TIMESTAMP",
    INTERVAL: "INTERVAL",
}


def sql_name(type_: pa.DataType) -> str:
    if pa.types.is_decimal(type_):
        return f"DECIMAL({type_.precision},{type_.scale})"
    if pa.types.is_list(type_):
        return f"{sql_name(type_.value_type)}[]"
    if pa.types.is_struct(type_):
        return f"STRUCT({', '.join(f'{each.name} {sql_name(each.type)}' for each in type_)})"
    return _SQL_NAMES.get(type_, str(type_))


def is_number(type_: pa.DataType) -> bool:
    return type_ in (INTEGER, FLOAT) or pa.types.is_decimal(type_)


def labels(schema: pa.Schema) -> list[str]:
    """What tells a column from any other: its name, in any letter case, and its type."""
    return [f"{each.name.casefold()} {sql_name(each.type)}" for each in schema]
