"""What a repro file leaves out of a script, its parameters and its rows."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import reduce

import pyarrow as pa
from sqlglot import Token, exp
from sqlglot import TokenType as T

from flowgraph.cli.script import Value
from flowgraph.core.types import TEXT
from flowgraph.sql.tokens import QUOTED

_SECRET_NAME = re.compile(
    r"(?i)(pass(word|wd|phrase)?|pwd|secret|token|credential|(api|access|secret|private).?key)s?$"
)
_MATCHES = exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In, exp.Like, exp.ILike
_MATCHING_CALL = re.compile(r"(?i)(starts|ends)_?with|prefix|suffix|contains|nullif|regexp_.*match")
_HARMLESS = re.compile(r"|\d{1,3}|True|False|None")


class Secrets:
    """Each has a stand-in of its own, so that queries which differ in a secret still differ."""

    def __init__(
        self,
        statements: Sequence[exp.Expr],
        params: Mapping[str, Value],
        columns: Collection[str],
        concealers: Sequence[Callable[[str], str]],
    ) -> None:
        self._concealers, self._stand_ins = concealers, dict[str, str]()
        words = (e for each in statements for e in each.find_all(exp.Identifier))
        names = (each.name for each in words if not isinstance(each.parent, exp.Column))
        self._names = {each.casefold() for each in (*columns, *names)}
        found = [value for name, value in params.items() if _SECRET_NAME.search(name)]
        for node in (e for each in statements for e in _beside_secret_names(each)):
            if isinstance(node, exp.Placeholder | exp.Parameter):
                found.append(params.get(node.name))
            elif node.is_leaf() and not isinstance(node, exp.Identifier | exp.Var):
                found += [node.this] * isinstance(node.this, str)
            elif isinstance(node, exp.Column) and self._is_text(node.name):
                found.append(node.name)
        for each in map(str, found):
            self._hide(each)

    def from_value(self, value: Value) -> Value:
        if isinstance(value, str):
            concealed = reduce(lambda text, conceal: conceal(text), self._concealers, value)
            return self._stand_ins.get(value, concealed)
        return int(found) if (found := self._stand_ins.get(str(value), "")).isdigit() else value

    def from_token(self, token: Token, written: str) -> str:
        kind, text = token.token_type, token.text
        if kind == T.NUMBER and text.isdigit():
            return self._stand_ins.get(text, written)
        if kind not in QUOTED or (kind == T.IDENTIFIER and not self._is_text(text)):
            return written
        return written if (safe := self.from_value(text)) == text else exp.convert(safe).sql()

    def from_rows(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        for at, field in enumerate(rows.schema):
            if field.type == TEXT and _SECRET_NAME.search(field.name):
                hidden = [each and self._hide(each) for each in rows[at].to_pylist()]
                rows = rows.set_column(at, field, pa.array(hidden, TEXT))
        return rows

    def _hide(self, secret: str) -> str:
        if _HARMLESS.fullmatch(secret):
            return secret
        number = len(self._stand_ins) + 1
        stand_in = str(1000 + number) if secret.isdigit() else f"***{number}"
        return self._stand_ins.setdefault(secret, stand_in)

    def _is_text(self, quoted: str) -> bool:
        """Double quotes hold text where nothing has that name."""
        return quoted.casefold() not in self._names


def _beside_secret_names(statement: exp.Expr) -> Iterator[exp.Expr]:
    """All the parts of whatever is matched with a secret's name, or is given one."""
    for node in statement.walk():
        sides: list[exp.Expr] = []
        if isinstance(node, exp.Case) and node.this:
            sides = [node.this, *(each.this for each in node.args["ifs"])]
        elif _matches(node) or (isinstance(node, exp.Alias) and not node.find(exp.Column)):
            sides = list(node.iter_expressions())
        if len(others := [each for each in sides if not _names_secret(each)]) < len(sides):
            yield from (e for each in others if not each.find(exp.Select) for e in each.walk())


def _matches(node: exp.Expr) -> bool:
    called = node.name if isinstance(node, exp.Anonymous) else node.meta.get("name", node.key)
    return isinstance(node, _MATCHES) or bool(_MATCHING_CALL.match(called))


def _names_secret(node: exp.Expr) -> bool:
    fields = (e for each in node.find_all(exp.Bracket) for e in each.expressions)
    names = (*node.find_all(exp.Identifier, exp.JSONPathKey), *fields)
    return any(_SECRET_NAME.search(each.name) for each in names)
