"""Reads CREATE and ALTER, where commas are optional and Flink's clauses are known."""

from sqlglot import Token, exp
from sqlglot import TokenType as T

from flowgraph.core.errors import SqlError, suggest
from flowgraph.sql.syntax import parse, parse_query
from flowgraph.sql.tokens import closer, error_at, retyped, word

_CONSTRAINTS = {"DEFAULT", "CHECK", "UNIQUE", "REFERENCES", "FOREIGN KEY", "CONSTRAINT", "AS"}
_MODIFIERS = {"GENERATED", "METADATA", "COLLATE", "AUTO_INCREMENT", "AUTOINCREMENT"}
_ALTER = "Write ALTER TABLE name ADD COLUMN column TYPE."
_WATERMARK = "Write WATERMARK FOR ts AS ts - INTERVAL '5' SECOND."


class CreateParser:
    """A WATERMARK clause arrives as the properties `time` and `lateness`."""

    def __init__(self, text: str, tokens: list[Token]) -> None:
        self._text, self._tokens, self._at = text, tokens, 1
        self._words = [word(token) for token in tokens]
        self._properties: list[exp.Expr] = []

    def statement(self) -> exp.Create:
        replace = self._take("OR", "REPLACE")
        self._take_any("TEMP", "TEMPORARY", "MATERIALIZED")
        if not (kind := self._take_any("VIEW", "TABLE")):
            hint = suggest(self._peek(), ["VIEW", "TABLE"])
            raise self._error(f"CREATE {self._peek()} is not supported. {hint}")
        exists = self._take("IF", "NOT", "EXISTS")
        target: exp.Expr = exp.Table(this=self._name())
        if self._peek() == "(":
            columns = self._names() if kind == "VIEW" else self._columns()
            target = exp.Schema(this=target, expressions=columns)
        if kind == "TABLE" and self._take("WITH"):
            self._options()
        query = None
        if kind == "VIEW" or self._at < len(self._tokens):
            usual = "Write CREATE VIEW name AS SELECT ..."
            self._expect("AS", usual if kind == "VIEW" else "End the statement with ; before it.")
            if self._at == len(self._tokens):
                raise self._error(f"The query is missing. {usual}")
            query = parse_query(self._text, self._tokens[self._at :])
        create = exp.Create(this=target, kind=kind, replace=replace, exists=exists)
        create.set("expression", query)
        if self._properties:
            create.set("properties", exp.Properties(expressions=self._properties))
        return create

    def alteration(self) -> exp.Alter:
        self._expect("TABLE", _ALTER)
        table, actions = exp.Table(this=self._name()), list[exp.Expr]()
        while not actions or self._at < len(self._tokens):
            self._expect("ADD", _ALTER)
            self._take("COLUMN")
            exists, name = self._take("IF", "NOT", "EXISTS"), self._name()
            actions.append(exp.ColumnDef(this=name, kind=self._type(name.name), exists=exists))
            self._take("NULL")
            if self._peek() in {"NOT", "PRIMARY KEY", *_CONSTRAINTS}:
                raise self._error("An added column is NULL in earlier rows, so it has only a type.")
            self._take(",")
        return exp.Alter(this=table, kind="TABLE", actions=actions)

    def _columns(self) -> list[exp.Expr]:
        self._take("(")
        items: list[exp.Expr] = []
        while not self._take(")"):
            if self._peek() == "CONSTRAINT" and self._peek(2) == "PRIMARY KEY":
                self._at += 2
            if self._take("WATERMARK", "FOR"):
                self._watermark()
            elif self._take("PRIMARY KEY"):
                items.append(exp.PrimaryKey(expressions=self._names()))
                self._take("NOT", "ENFORCED")
            else:
                items += self._column()
            self._take(",")
        return items

    def _column(self) -> list[exp.Expr]:
        self._refuse(_CONSTRAINTS)
        name = self._name()
        self._refuse(_CONSTRAINTS)
        column = exp.ColumnDef(this=name, kind=self._type(name.name))
        items: list[exp.Expr] = [column]
        while True:
            if self._take("NOT", "NULL"):
                column.append("constraints", exp.NotNullColumnConstraint())
            elif self._peek(1) != "(" and self._take("PRIMARY KEY"):
                items.append(exp.PrimaryKey(expressions=[name.copy()]))
                self._take("NOT", "ENFORCED")
            elif self._peek() == "COMMENT" and self._token(1).token_type == T.STRING:
                self._at += 2
            elif not self._take("NULL"):
                break
        if self._token().line == self._token(-1).line:
            self._refuse(_MODIFIERS)
        return items

    def _type(self, column: str) -> exp.Expr:
        start, first = self._at, self._token()
        if not self._peek()[:1].isalpha():
            raise self._error(f"The column {column} needs a type, as in: {column} VARCHAR.")
        self._at += 1
        if self._peek() == "<":
            depth = 0
            while self._at < len(self._tokens) - 1 and (depth or self._at == start + 1):
                depth += {"<": 1, ">": -1}.get(self._peek(), 0)
                self._at += 1
        elif self._peek() == "(":
            self._at = closer(self._tokens, self._at) + 1
        if self._take_any("WITH", "WITHOUT"):
            self._take("LOCAL")
            self._take("TIME", "ZONE")
        while self._peek() == "[":
            self._at = closer(self._tokens, self._at) + 1
        if first.token_type == T.VAR:
            parsed: exp.Expr = exp.DataType(this=exp.DType.USERDEFINED, kind=first.text)
        else:
            parsed = parse(self._text, self._tokens[start : self._at], exp.DataType)
        return parsed.update_positions(first)

    def _watermark(self) -> None:
        token, column = self._token(), self._name().name
        self._expect("AS", _WATERMARK)
        if self._name().name.casefold() != column.casefold():
            raise self._error(f"A watermark follows its own column. {_WATERMARK}", -1)
        lateness = "0"
        if self._take("-"):
            self._expect("INTERVAL", _WATERMARK)
            lateness = self._value()
            if not lateness[-1:].isalpha():
                lateness += " " + self._name().name.lower()
        self._option(retyped(token, T.STRING, "time"), column)
        self._option(retyped(token, T.STRING, "lateness"), lateness)

    def _options(self) -> None:
        usage = "Write WITH (name = 'value', ...)."
        self._expect("(", usage)
        while not self._take(")"):
            key = self._token()
            self._at += 1
            self._expect("=", usage)
            self._option(key, self._value())
            self._take(",")

    def _option(self, key: Token, value: str) -> None:
        name = exp.Literal.string(key.text).update_positions(key)
        self._properties.append(exp.Property(this=name, value=exp.Literal.string(value)))

    def _value(self) -> str:
        token = self._token()
        if self._peek() and not self._peek()[0].isalnum():
            raise self._error("A value is missing. Write it in single quotes.")
        self._at += 1
        if token.token_type == T.NUMBER and self._token().start == token.end + 1:
            return token.text + (self._name().name if self._peek().isalpha() else "")
        return token.text.lower() if token.token_type in (T.TRUE, T.FALSE) else token.text

    def _names(self) -> list[exp.Expr]:
        self._expect("(", "List the columns in brackets.")
        names: list[exp.Expr] = [self._name()]
        while self._take(","):
            names.append(self._name())
        self._expect(")", "Separate the names with commas.")
        return names

    def _name(self) -> exp.Identifier:
        token = self._token()
        quoted = token.token_type == T.IDENTIFIER and self._at < len(self._tokens)
        if not quoted and (not self._peek().isidentifier() or self._peek() in ("AS", "SELECT")):
            raise self._error("A name is missing. Put an unusual one in double quotes.")
        self._at += 1
        return exp.Identifier(this=token.text, quoted=quoted).update_positions(token)

    def _refuse(self, words: set[str]) -> None:
        if self._peek() in words:
            supported = "A column has a name, a type, and perhaps NOT NULL or PRIMARY KEY."
            raise self._error(f"{self._peek()} is not supported in CREATE TABLE. {supported}")

    def _token(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._at + ahead, len(self._tokens) - 1)]

    def _peek(self, ahead: int = 0) -> str:
        return "".join(self._words[self._at + ahead : self._at + ahead + 1])

    def _take(self, *words: str) -> bool:
        found = tuple(self._words[self._at : self._at + len(words)]) == words
        self._at += len(words) * found
        return found

    def _take_any(self, *words: str) -> str | None:
        return next((each for each in words if self._take(each)), None)

    def _expect(self, expected: str, advice: str) -> None:
        if not self._take(expected):
            ended = self._at >= len(self._tokens)
            found = "The statement ends early" if ended else f"Unexpected {self._token().text}"
            raise self._error(f"{found}. {advice}")

    def _error(self, problem: str, ahead: int = 0) -> SqlError:
        return error_at(self._text, self._token(ahead), problem)
