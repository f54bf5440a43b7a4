"""Typed expressions. None can fail on a row, and none gives a float that depends on rounding."""

import re

from tests.random_queries.choices import part
from tests.random_queries.draft import Value

SQL_TYPES = {
    "int": "BIGINT",
    "float": "DOUBLE",
    "text": "VARCHAR",
    "bool": "BOOLEAN",
    "time": "TIMESTAMP",
    "date": "DATE",
    "decimal": "DECIMAL(9, 2)",
    "list": "BIGINT[]",
}
ORDERED = [each for each in SQL_TYPES if each != "list"]
SIGNS = ["=", "<", "<=", ">", ">=", "<>"]
_LITERALS = {
    "int": ["1", "0", "2", "3", "(-1)"],
    "float": ["0.5::DOUBLE", "2::DOUBLE", "(-1.25::DOUBLE)"],
    "text": ["'a'", "''", "'ab'", "'b'"],
    "bool": ["true", "false"],
    "time": ["TIMESTAMP '2024-01-01 00:00:07'", "TIMESTAMP '2024-01-01 00:00:02.5'"],
    "date": ["DATE '2024-01-01'", "DATE '2024-02-01'"],
    "decimal": ["1.25::DECIMAL(9, 2)", "0::DECIMAL(9, 2)"],
    "list": ["[1, 2]", "[1]"],
}
_OF_ANY_TYPE = """
    coalesce(<same>, <same>); CASE WHEN <bool> THEN <same> END; nullif(<same>, <same>);
    CASE WHEN <bool> THEN <same> WHEN <bool> THEN <same> ELSE <same> END;
    if(<bool>, <same>, <same>); CASE <int> WHEN 1 THEN <same> ELSE <same> END"""
_FORMS = {
    "int": """(<int> + <int>); (<int> - <int>); (<int> * 3); (<int> % 2); (<int> // 2); (- <int>);
        abs(<int>); length(<text>); CAST(<bool> AS BIGINT); TRY_CAST(<float> AS BIGINT);
        second(<time>); month(<date>); len(<list>); list_extract(<list>, 1); least(<int>, <int>);
        TRY_CAST(<decimal> AS BIGINT); strpos(<text>, 'a'); struct_extract({'a': <int>}, 'a')""",
    "float": """(<float> + <float>); (<float> - <int>); (<float> * 2); (<int> / 4); abs(<float>);
        floor(<float>); round(<float>); CAST(<int> AS DOUBLE); greatest(<float>, <float>)""",
    "text": """(<text> || <text>); upper(<text>); left(<text>, 1); substring(<text>, 2, 3);
        CAST(<int> AS VARCHAR); concat(<text>, <int>); replace(<text>, 'a', 'b');
        strftime(<time>, '%S'); regexp_extract(<text>, '[a-c]+'); least(<text>, <text>)""",
    "bool": """(<any> <sign> <any>); (<any> <sign> <any>); (<any> <sign> <any>);
        (<int> <sign> <int>); (<any> IS NULL);
        (<any> IS NOT NULL); (<bool> AND <bool>); (<bool> OR <bool>); (NOT <bool>);
        (<bool> OR <bool>); (<any> IS DISTINCT FROM <any>); (<any> IS NOT DISTINCT FROM <any>);
        (<any> BETWEEN <any> AND <any>); (<any> IN (<any>, <any>)); (<int> NOT IN (1, <int>));
        (<int> <sign> <float>); (<decimal> <sign> <int>); (<text> LIKE 'a%'); (<bool> IS NOT TRUE);
        list_contains(<list>, <int>); regexp_matches(<text>, 'b|1')""",
    "time": """(<time> + INTERVAL 1 SECOND); (<time> - INTERVAL 2 SECOND); greatest(<time>, <time>);
        date_trunc('second', <time>); time_bucket(INTERVAL 4 SECOND, <time>)""",
    "date": "CAST(<time> AS DATE); (<date> + 1); last_day(<date>)",
    "decimal": "(<decimal> + <decimal>); (<decimal> - <decimal>); abs(<decimal>)",
    "list": "[<int>, <int>]; list_sort(<list>); list_append(<list>, <int>); range(<int> % 3)",
}
FORMS = {
    type_: [each.strip() for each in f"{forms};{forms};{_OF_ANY_TYPE}".split(";")]
    for type_, forms in _FORMS.items()
}


def some_type(draft, scope, among=tuple(SQL_TYPES)):
    return draft.pick([*(each.type for each in scope.of(*among)), among[0]])


@part
def expression(draft, scope, type_=None, depth=2, nesting=0.2):
    type_ = type_ or some_type(draft, scope)
    if draft.chance(0.04 * bool(scope.tables and draft.room > 500)):
        return Value(draft.subquery(draft, scope, type_), type_)
    if draft.chance(nesting * (depth > 0)):
        return Value(fill(draft, draft.pick(FORMS[type_]), scope, type_, depth - 1), type_)
    if (values := scope.of(type_)) and not draft.chance(0.15):
        return draft.pick(values)
    null = f"NULL::{SQL_TYPES[type_]}"
    return Value(null if draft.chance(0.08) else draft.pick(_LITERALS[type_]), type_)


def fill(draft, form, scope, same=None, depth=1):
    """`<any>` is one type throughout the form."""
    types = {"same": same, "any": some_type(draft, scope, ORDERED)}

    def filled(hole):
        if hole[1] == "sign":
            return draft.pick(SIGNS)
        nesting = 0.6 if hole[1] == "bool" else 0.15
        return expression(draft, scope, types.get(hole[1], hole[1]), depth, nesting).sql

    return re.sub(r"<(\w+)>", filled, form)


@part
def condition(draft, scope):
    if draft.chance(0.25 * bool(scope.tables and draft.room > 10)):
        return draft.subquery(draft, scope, "bool")
    return expression(draft, scope, "bool", nesting=0.95).sql


@part
def key(draft, scope):
    """Never a constant, which in GROUP BY or ORDER BY would be a position."""
    value = draft.pick(scope.values)
    if draft.chance(0.25):
        forms = [(type_, form) for type_, forms in FORMS.items() for form in forms]
        type_, form = draft.pick([each for each in forms if f"<{value.type}>" in each[1]])
        form = form.replace(f"<{value.type}>", "@", 1)
        return Value(fill(draft, form, scope, type_, 0).replace("@", value.sql, 1), type_)
    return value


def direction(draft):
    return draft.pick(["", " DESC", " DESC", " NULLS FIRST", " DESC NULLS FIRST"])
