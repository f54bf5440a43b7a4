"""What a CREATE TABLE statement declares."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa
from sqlglot import exp

from flowgraph.core.errors import suggest
from flowgraph.sql.sqltypes import sql_type

if TYPE_CHECKING:
    from flowgraph.sql.parse import Script


@dataclass(frozen=True)
class TableDefinition:
    name: str
    schema: pa.Schema | None
    """None if no columns are listed. A NOT NULL column is a field that is not nullable."""
    primary_key: tuple[str, ...]
    options: dict[str, str]


def table_definition(script: "Script", create: exp.Create) -> TableDefinition:
    if create.expression is not None:
        raise script.error(create, "CREATE TABLE ... AS is not supported. Write CREATE VIEW.")
    fields: dict[str, pa.Field] = {}
    for column in create.this.expressions:
        if isinstance(column, exp.ColumnDef):
            if column.name.casefold() in fields:
                raise script.error(column, f"The column {column.name} is declared twice.")
            type_ = sql_type(column.args["kind"], script)
            fields[column.name.casefold()] = pa.field(column.name, type_, not column.constraints)

    def declared(name: str, node: exp.Expr) -> str:
        if fields and name.casefold() not in fields:
            hint = suggest(name, (field.name for field in fields.values()))
            raise script.error(node, f"The table has no column {name}. {hint}")
        return str(fields[name.casefold()].name) if fields else name

    keys = list(create.find_all(exp.PrimaryKey))
    if len(keys) > 1:
        raise script.error(keys[1], "A table has one primary key. Write PRIMARY KEY (a, b).")
    options: dict[str, str] = {}
    for option in create.find_all(exp.Property):
        name, value = option.name.lower(), option.text("value")
        if name in options:
            raise script.error(option, f"The option {name} is given twice. Remove one.")
        options[name] = declared(value, option) if name == "time" else value
    return TableDefinition(
        (create.this.this if isinstance(create.this, exp.Schema) else create.this).name,
        pa.schema(fields.values()) if fields else None,
        tuple(declared(part.name, part) for key in keys for part in key.expressions),
        options,
    )
