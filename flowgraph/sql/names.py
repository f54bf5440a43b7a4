"""The names of functions, and of select items that have no alias."""

from sqlglot import ErrorLevel, exp
from sqlglot.dialects.duckdb import DuckDB

OPERATORS: dict[type[exp.Expr], str] = {
    exp.EQ: "=",
    exp.NEQ: "!=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "//",
    exp.Mod: "%",
    exp.Pow: "**",
    exp.DPipe: "||",
    exp.BitwiseAnd: "&",
    exp.BitwiseOr: "|",
    exp.BitwiseLeftShift: "<<",
    exp.BitwiseRightShift: ">>",
    exp.NullSafeEQ: "is_not_distinct_from",
    exp.NullSafeNEQ: "is_distinct_from",
}
_KEYWORD_NAMES = {"hour", "minute", "second", "day", "month", "year", "week", "quarter", "left"}
_KEYWORD_NAMES |= {"right", "if", "nullif", "replace", "substring", "trim", "first", "last"}


def function_name(node: exp.Expr) -> str:
    """The lower-case name of any function node, as the user wrote it if that is known."""
    while isinstance(node, exp.IgnoreNulls | exp.RespectNulls) and "name" not in node.meta:
        node = node.this
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    if not node.meta.get("name"):
        node.meta["name"] = _written(node).partition("(")[0]  # Writing it out is slow.
    return str(node.meta["name"]).strip().lower()


def operands(node: exp.Expr) -> list[exp.Expr]:
    """The operands of a chain of ANDs or of ORs, however long."""
    found, waiting = [], [node]
    while waiting:
        if type(each := waiting.pop()) is type(node):
            waiting += (each.expression, each.this)
        else:
            found.append(each)
    return found


def output_name(node: exp.Expr) -> str:
    """The name that DuckDB gives a select item."""
    while isinstance(node, exp.Paren):
        node = node.this
    named = isinstance(node, exp.Alias | exp.Column)
    if named or (isinstance(node, exp.Dot) and isinstance(node.this, exp.Column)):
        return node.alias_or_name
    try:
        return _shown(node)
    except RecursionError:
        return "expression"


def _shown(node: exp.Expr) -> str:
    if operator := OPERATORS.get(type(node)):
        return (
            f"({_shown(node.this)} {operator.replace('_', ' ').upper()} {_shown(node.expression)})"
        )
    match node:
        case exp.Paren():
            return _shown(node.this)
        case exp.Boolean():
            return str(node.this).lower()
        case exp.And() | exp.Or():
            return "(" + f" {node.key.upper()} ".join(map(_shown, operands(node))) + ")"
        case exp.Not(this=exp.Is(expression=exp.Null()) as test):
            return f"({_shown(test.this)} IS NOT NULL)"
        case exp.Not():
            return f"(NOT {_shown(node.this)})"
        case exp.Neg() if not node.this.is_number:
            return f"-({_shown(node.this)})"
        case exp.Like() | exp.ILike():
            sign = "!" * bool(node.args.get("negate")) + "~~" + "*" * isinstance(node, exp.ILike)
            return f"({_shown(node.this)} {sign} {_shown(node.expression)})"
        case exp.Is() | exp.In() | exp.Between():
            return f"({_written(node)})"
        case exp.Case() if node.this is None:
            pairs = ((_shown(each.this), _shown(each.args["true"])) for each in node.args["ifs"])
            whens = " ".join(f"WHEN ({test}) THEN ({value})" for test, value in pairs)
            return f"CASE  {whens} ELSE {_shown(node.args.get('default') or exp.Null())} END"
        case exp.Cast():
            type_ = _written(node.to)
            type_ = {"INT": "INTEGER", "TEXT": "VARCHAR"}.get(type_, type_)
            return f"{node.sql_name()}({_shown(node.this)} AS {type_})"
        case exp.Count() if node.this is None or isinstance(node.this, exp.Star):
            return "count_star()"
        case exp.Distinct():
            return "DISTINCT " + ", ".join(map(_shown, node.expressions))
        case exp.Filter():
            return f"{_shown(node.this)} FILTER (WHERE {_shown(node.expression.this)})"
        case exp.Window():
            return f"{_shown(node.this)} OVER {_written(node).rpartition(' OVER ')[2]}"
        case exp.Anonymous() | exp.AggFunc() | exp.RowNumber() | exp.Substring() | exp.Explode():
            name = function_name(node)
            name = f'"{name}"' if name in _KEYWORD_NAMES else name.replace("coalesce", "COALESCE")
            return f"{name}({', '.join(map(_shown, node.iter_expressions()))})"
    return _written(node)


def _written(node: exp.Expr) -> str:
    """Without sqlglot's warnings, which are about what it could not translate."""
    return node.sql(DuckDB, unsupported_level=ErrorLevel.IGNORE)
