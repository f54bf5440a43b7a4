"""A script: its statements as sqlglot trees, and the place in the text of any part of them.

Scalar and table functions arrive as exp.Anonymous, with their arguments as written. Aggregates,
window functions, UNNEST and calls with a syntax of their own, such as CAST, are sqlglot's nodes.
Each `?` arrives as the parameter $1, $2, ... by its place in the script.
"""

from bisect import bisect_left
from itertools import pairwise

from sqlglot import Token, exp
from sqlglot import TokenType as T

from flowgraph.core.errors import SqlError
from flowgraph.sql.create import CreateParser
from flowgraph.sql.rewrite import number_parameters
from flowgraph.sql.syntax import parse_query
from flowgraph.sql.tables import TableDefinition, table_definition
from flowgraph.sql.tokens import CLOSING, OPENING, statements, tokenize, word

__all__ = ["MAX_SCRIPT_BYTES", "Script", "TableDefinition", "table_definition"]

MAX_SCRIPT_BYTES = 2**20

_SIGNS = (T.PARAMETER, T.COLON)
# sqlglot places only names and literals. These nodes start at a keyword before their first one.
_KEYWORDS: dict[type[exp.Expr], set[str]] = {
    exp.Select: {"SELECT"},
    exp.From: {"FROM"},
    exp.Join: {"JOIN", ","},
    exp.Where: {"WHERE"},
    exp.Group: {"GROUP BY"},
    exp.Having: {"HAVING"},
    exp.Qualify: {"QUALIFY"},
    exp.Order: {"ORDER BY", "ORDERED BY"},
    exp.Limit: {"LIMIT"},
    exp.Offset: {"OFFSET"},
    exp.Distinct: {"DISTINCT"},
    exp.With: {"WITH"},
    exp.Values: {"VALUES"},
    exp.Case: {"CASE"},
    exp.Exists: {"EXISTS"},
    exp.Interval: {"INTERVAL"},
    exp.Unnest: {"UNNEST"},
    exp.Null: {"NULL"},
    exp.Boolean: {"TRUE", "FALSE"},
}


class Script:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_SCRIPT_BYTES or len(text.encode(errors="replace")) > MAX_SCRIPT_BYTES:
            problem = "The script is over 1 MB. Split it, or move long lists into a source."
            raise SqlError(problem, text[:80], 0)
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self._tokens = list(number_parameters(tokenize(self.text)))
        self.statements = [self._parse(each) for each in statements(self.text, self._tokens)]

    def error(self, node: exp.Expr, problem: str) -> SqlError:
        """The error to raise for a problem with a node of any statement."""
        if not self._tokens:
            return SqlError(problem, self.text, 0)
        first, last = (self._tokens[index] for index in self._span(node))
        return SqlError(problem, self.text, first.start, last.end + 1 - first.start)

    def _parse(self, tokens: list[Token]) -> exp.Expr:
        if tokens[0].token_type == T.CREATE:
            statement: exp.Expr = CreateParser(self.text, tokens).statement()
        elif word(tokens[0]) == "ALTER":
            statement = CreateParser(self.text, tokens).alteration()
        else:
            statement = parse_query(self.text, tokens)
        places = {
            name.text: {"start": sign.start, "end": name.end}
            for name, sign in pairwise(reversed(tokens))
            if sign.token_type in _SIGNS
        }
        for parameter in statement.find_all(exp.Placeholder) if places else ():
            parameter.meta.update(places.get(parameter.name, {}))
        return statement.update_positions(tokens[0])

    def _span(self, node: exp.Expr) -> tuple[int, int]:
        """The numbers of the node's first and last tokens, or of the nearest that are known."""
        anchor: exp.Expr | None = node
        while anchor is not None and not (starts := _starts(anchor)):
            anchor = anchor.parent
        if anchor is None:
            return 0, 0
        first, last = self._index(min(starts)), self._index(max(starts))
        last += self._tokens[last].token_type in _SIGNS and last + 1 < len(self._tokens)
        keywords = _KEYWORDS.get(type(node), set())
        if anchor is not node:
            keywords = keywords or {node.name.upper(), node.sql("duckdb").partition("(")[0]}
            nearby = [*range(first, min(last + 9, len(self._tokens))), *range(first)[:-4:-1]]
            found = next((at for at in nearby if word(self._tokens[at]) in keywords), None)
            return (first, last) if found is None else (found, found)
        if isinstance(node, exp.Func) and "start" not in node.meta and not keywords:
            keywords = {node.sql_name()}
        before = range(first + 1)[:-9:-1]
        first = next((at for at in before if word(self._tokens[at]) in keywords), first)
        return first, self._closed(first, last)

    def _index(self, start: int) -> int:
        return bisect_left(self._tokens, start, hi=len(self._tokens) - 1, key=lambda t: t.start)

    def _closed(self, first: int, last: int) -> int:
        """Take in the closing brackets that follow, as far as they were opened in the span."""
        kinds = [token.token_type for token in self._tokens[first : last + 1]]
        depth = sum(kind in OPENING for kind in kinds) - sum(kind in CLOSING for kind in kinds)
        for token in self._tokens[last + 1 : last + 1 + max(0, depth)]:
            if token.token_type not in CLOSING:
                break
            last += 1
        return last


def _starts(node: exp.Expr) -> list[int]:
    return [start for each in node.walk() if (start := each.meta.get("start")) is not None]
