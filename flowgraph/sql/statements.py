"""From a script to the sources, inputs and views that it defines."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import pyarrow as pa
from sqlglot import exp

from flowgraph.core.errors import PlanError
from flowgraph.plan.catalog import Catalog, Declaration
from flowgraph.plan.graph import Query, check_time
from flowgraph.plan.widening import add_column
from flowgraph.sql.context import Context
from flowgraph.sql.geofencing import FUNCTIONS as GEOFENCING
from flowgraph.sql.parse import Script, table_definition
from flowgraph.sql.queries import bind_query, renamed
from flowgraph.sql.relations import subquery
from flowgraph.sql.sqltypes import sql_type
from flowgraph.sql.syntax import TOO_DEEP, deep_recursion

Params = Mapping[str, object] | Sequence[object] | None


@dataclass(frozen=True, eq=False)
class SqlView:
    """The recipe for a view."""

    name: str
    script: Script
    query: exp.Expr
    params: Mapping[str, object]
    columns: Sequence[str] = ()
    notes: Sequence[str] = ()
    tables: Mapping[str, Query] = field(default_factory=dict)
    """Known to it beside the catalog's, as the earlier steps of a chain of methods are."""

    def __call__(self, catalog: Catalog) -> Query:
        context = Context(self.script, catalog, self.params, bind_query, self.tables, [*self.notes])
        try:
            with deep_recursion(), context.at(self.query):
                query = renamed(subquery(self.name, self.query, context), self.columns)
                check_time(query)
        except RecursionError:
            raise context.error(self.query, TOO_DEEP) from None
        return replace(query, notes=tuple(context.notes))


def by_name(params: Params) -> Mapping[str, object]:
    if isinstance(params, Mapping):
        return {str(name): value for name, value in params.items()}
    if isinstance(params, str | bytes):
        raise PlanError("params must be a dict of named values, or a list for ? and $1.")
    return {str(place): value for place, value in enumerate(params or (), 1)}


def define(catalog: Catalog, text: str, params: Params = None) -> list[str]:
    """Add what the script defines, and return the names of its views."""
    script, values, names = Script(text), by_name(params), []
    for alters, run in groupby(script.statements, lambda each: isinstance(each, exp.Alter)):
        if alters:
            for statement in run:
                _alter(catalog, script, statement)
        else:
            names += _define(catalog, script, run, values)
    return names


def _alter(catalog: Catalog, script: Script, statement: exp.Expr) -> None:
    _ = catalog.views  # Their mistakes are not the statement's.
    for column in statement.args["actions"]:
        added = pa.field(column.name, sql_type(column.args["kind"], script))
        try:
            add_column(catalog, statement.this.name, added, column.args["exists"])
        except PlanError as error:
            raise script.error(statement.this, str(error)) from None


def _define(
    catalog: Catalog, script: Script, statements: Iterable[exp.Expr], values: Mapping[str, object]
) -> list[str]:
    """Among these, the order does not matter."""
    queries = []
    for statement in statements:
        if isinstance(statement, exp.Create) and statement.kind == "TABLE":
            _declare(catalog, script, statement)
        else:
            queries.append(statement)
    names: dict[int, str] = {}
    for place, statement in enumerate(queries):
        if isinstance(statement, exp.Create):
            names[place] = _create_view(catalog, script, statement, values)
    read = [_tables_read(each) if len(queries) > 1 else set() for each in queries]
    readers = Counter(name for each in read for name in each)
    for place, statement in enumerate(queries):
        name = _last_alias(statement)
        if name not in catalog and readers[name.casefold()] > (name.casefold() in read[place]):
            note = f"AS {name} names the query, as another one reads it"
            statement.expressions[-1].meta["names_query"] = True
            catalog.put(name, SqlView(name, script, statement, values, notes=[note]))
            names[place] = name
    for place, statement in enumerate(queries):
        if place not in names:
            name = names[place] = catalog.free_name(catalog.queries_made + place + 1)
            catalog.put(name, SqlView(name, script, statement, values))
    catalog.queries_made += len(queries)
    in_order = [names[place] for place in range(len(queries))]
    catalog.move_to_end(in_order)
    return in_order


def _declare(catalog: Catalog, script: Script, statement: exp.Create) -> None:
    table = table_definition(script, statement)
    options: dict[str, object] = dict(table.options)
    if table.primary_key:
        options["primary_key"] = table.primary_key
    try:
        declared = Declaration.of(table.name, options.pop("url", None), table.schema, options)
        earlier = catalog.recipe(table.name)
        if isinstance(earlier, Declaration) and not (earlier.in_sql or earlier.is_spent):
            declared = earlier.completed_by(declared)
        elif earlier and not _may_redefine(script, statement, table.name):
            return
        declared = replace(declared, in_sql=True)
        catalog.put(declared.name, declared)
        if declared.location is None:
            catalog.get(declared.name)
    except PlanError as error:
        raise script.error(statement.this, getattr(error, "problem", str(error))) from None


def _create_view(
    catalog: Catalog, script: Script, statement: exp.Create, values: Mapping[str, object]
) -> str:
    target = statement.this
    columns = [each.name for each in target.expressions]
    name = str((target.this if columns else target).name)
    if isinstance(catalog.recipe(name), Declaration):
        raise script.error(target, f"{name} is a source or an input. Give the view another name.")
    if name not in catalog or _may_redefine(script, statement, name):
        catalog.put(name, SqlView(name, script, statement.expression, values, columns))
    return name


def _may_redefine(script: Script, statement: exp.Create, name: str) -> bool:
    if not (statement.args.get("replace") or statement.args.get("exists")):
        fix = "Choose another name, or write CREATE OR REPLACE."
        raise script.error(statement.this, f"{name} is defined already. {fix}")
    return bool(statement.args.get("replace"))


def _last_alias(query: exp.Expr) -> str:
    last = query.expressions[-1] if isinstance(query, exp.Select) and query.expressions else None
    return last.alias if isinstance(last, exp.Alias) else ""


def _tables_read(query: exp.Expr) -> set[str]:
    named = [each.this for each in query.find_all(exp.Table)]
    for each in named:
        if isinstance(each, exp.Anonymous):
            named += each.expressions[: 2 if each.name.lower() in GEOFENCING else 1]
    plain = (each for each in named if isinstance(each, exp.Identifier | exp.Column))
    own = {each.alias.casefold() for each in query.find_all(exp.CTE)}
    return {each.name.casefold() for each in plain if each.name} - own
