"""From text to the tokens of each statement, with the checks that sqlglot's parser leaves out."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import ClassVar

from sqlglot import Token
from sqlglot import TokenType as T
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import TokenError

from flowgraph.core.errors import SqlError
from flowgraph.core.expr import MAX_DEPTH

OPENING = {T.L_PAREN: T.R_PAREN, T.L_BRACKET: T.R_BRACKET, T.L_BRACE: T.R_BRACE}
CLOSING = set(OPENING.values())
QUOTED = {T.STRING, T.IDENTIFIER, T.BYTE_STRING, T.HEREDOC_STRING, T.NATIONAL_STRING}
SET_OPERATORS = {T.UNION, T.INTERSECT, T.EXCEPT}
OTHER_STATEMENTS = {"INSERT", "UPDATE", "DELETE", "DROP", "ALTER", "EXPLAIN", "COPY", "SET"}

_CLAUSES = [T.FROM, T.WHERE, T.GROUP_BY, T.HAVING, T.QUALIFY, T.ORDER_BY, T.LIMIT]
_VALUE_ENDS = QUOTED | CLOSING | {T.VAR, T.NUMBER, T.TRUE, T.FALSE, T.NULL, T.ASC, T.DESC, T.END}
_TYPES = DuckDB.parser_class.TYPE_TOKENS - {T.DATE}
_MAX_TYPE_DEPTH = 8
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
_CLOSED = re.compile(r"""(?:[^'"/-]++|'[^']*+'|"[^"]*+"|--.*+|/\*(?s:.*?)\*/|-|/(?!\*))*+""")


class Flowgraph(DuckDB):
    """Subclassing the parser too would fail where the host app has the compiled sqlglot."""

    ORIGINAL_NAME_META_KEY = "name"

    class Tokenizer(DuckDB.Tokenizer):
        KEYWORDS: ClassVar = {**DuckDB.Tokenizer.KEYWORDS, "ORDERED BY": T.ORDER_BY}
        COMMANDS: ClassVar[set[T]] = set()


def word(token: Token) -> str:
    """The token as a keyword or a symbol. What is in quotes is neither."""
    return "" if token.token_type in QUOTED else token.text.upper()


def retyped(token: Token, kind: T, text: str) -> Token:
    """Another token in the same place."""
    return Token(kind, text, token.line, token.col, token.start, token.end)


def error_at(text: str, token: Token, problem: str) -> SqlError:
    return SqlError(problem, text, token.start, token.end + 1 - token.start)


def tokenize(text: str) -> list[Token]:
    if undecoded := re.search(r"[\ud800-\udfff]", text):
        shown = text.encode(errors="replace").decode()
        raise SqlError(
            "This is not Unicode text. Save the script as UTF-8.", shown, undecoded.start()
        )
    try:
        tokens = Flowgraph().tokenize(text)
    except TokenError:
        raise _unreadable(text) from None
    for token in tokens:
        token.comments = []  # sqlglot takes instructions from comments.
        if token.token_type not in QUOTED and (not token.text.isascii() or "`" in token.text):
            _check_characters(text, token)
    _check_brackets(text, tokens)
    _check_type_nesting(text, tokens)
    return tokens


def _unreadable(text: str) -> SqlError:
    closed = _CLOSED.match(text)
    start = closed.end() if closed else 0
    if start == len(text):
        start = max(0, text.find("$"))
        return SqlError("This text cannot be read. Check its quotes and escapes.", text, start)
    if text[start] == "/":
        return SqlError("This comment is never closed. Add */ at its end.", text, start, 2)
    quote = text[start]
    # A missing quote pairs every later one wrongly, so a string that spans lines is the suspect.
    strings = re.finditer(r"""--.*|/\*(?s:.*?)\*/|'[^']*'|"[^"]*\"""", text[:start])
    start = next((m.start() for m in strings if m[0][0] == quote and "\n" in m[0]), start)
    problem = f"This quote is never closed. Add {quote} at its end; inside it, write {quote * 2}."
    return SqlError(problem, text, start)


def _check_characters(text: str, token: Token) -> None:
    for offset, character in enumerate(token.text):
        category = unicodedata.category(character)
        if category in ("Pi", "Pf") or character in "`\N{DOUBLE LOW-9 QUOTATION MARK}":
            problem = f"{character} is not an SQL quote. Write 'text' or \"a name\"."
        elif not character.isascii() and (category[0] in "CP" or category == "Sm"):
            name = unicodedata.name(character, f"U+{ord(character):04X}")
            problem = f"The character {name} is not SQL. Delete it, or type it as plain ASCII."
        else:
            continue
        raise SqlError(problem, text, token.start + offset)


def _check_brackets(text: str, tokens: Sequence[Token]) -> None:
    opened: list[Token] = []
    for token in tokens:
        kind = token.token_type
        if kind in OPENING:
            opened.append(token)
            if len(opened) > MAX_DEPTH:
                problem = f"Brackets are nested over {MAX_DEPTH} deep. Split the query into views."
                raise error_at(text, token, problem)
        elif kind in CLOSING and not opened:
            raise error_at(text, token, f"This {token.text} closes nothing. Remove it.")
        elif opened and kind == OPENING[opened[-1].token_type]:
            opened.pop()
        elif opened and (kind in CLOSING or kind == T.SEMICOLON):
            break
    if opened:
        bracket = opened[-1].text
        problem = f"This {bracket} is never closed. Add {')]}'['([{'.index(bracket)]} at its end."
        raise error_at(text, opened[-1], problem)


def _check_type_nesting(text: str, tokens: Sequence[Token]) -> None:
    """sqlglot reads ARRAY[...] and the like as a type and then as a value: twice at each level."""
    depths = [0]
    for before, token in pairwise([*tokens[:1], *tokens]):
        if token.token_type in CLOSING:
            depths.pop()
        elif token.token_type in OPENING:
            depths.append(depths[-1] + (before.token_type in _TYPES))
            if depths[-1] > _MAX_TYPE_DEPTH:
                problem = f"{word(before)} is nested over {_MAX_TYPE_DEPTH} deep."
                raise error_at(text, before, f"{problem} Write [...], {{...}} or CAST instead.")


def outermost(tokens: Sequence[Token], start: int = 0) -> Iterator[tuple[int, Token]]:
    """The tokens outside all brackets, and the outermost brackets themselves."""
    depth = 0
    for index in range(start, len(tokens)):
        token = tokens[index]
        depth -= token.token_type in CLOSING
        if depth <= 0:
            yield index, token
        depth += token.token_type in OPENING


def closer(tokens: Sequence[Token], opener: int) -> int:
    return next(index for index, _ in outermost(tokens, opener) if index > opener)


def statements(text: str, tokens: list[Token]) -> Iterator[list[Token]]:
    """A statement ends at `;`, or where another starts after a blank line and it is complete."""
    first, seen, awaits_query = 0, set[T](), False
    for index, token in outermost(tokens):
        kind = token.token_type
        ends = kind == T.SEMICOLON
        if ends or (index > first and not awaits_query and _starts(text, tokens, index, seen)):
            if index > first:
                yield tokens[first:index]
            first, seen, awaits_query = index + ends, set(), False
        if kind == T.SELECT and T.SELECT in seen:
            problem = "A new query starts here. Put ; or a blank line before it, or UNION ALL."
            raise error_at(text, token, problem)
        if kind in SET_OPERATORS:
            seen, awaits_query = set(), True
        elif kind == T.WITH and _opens_cte(tokens, index):
            seen.add(T.WITH)
            awaits_query = True
        elif kind == T.ALIAS and T.CREATE in seen and not seen & {T.SELECT, T.FROM, T.VALUES}:
            awaits_query = True
        elif kind in (T.SELECT, T.FROM, T.VALUES) or (
            kind == T.L_PAREN and (T.WITH not in seen or tokens[index - 1].token_type == T.R_PAREN)
        ):
            awaits_query = False
        if kind != T.WITH:
            seen.add(kind)
    if first < len(tokens):
        yield tokens[first:]


def _opens_cte(tokens: Sequence[Token], index: int) -> bool:
    after = [word(token) for token in tokens[index + 1 : index + 3]]
    return after[:1] != ["("] and (after[:1] == ["RECURSIVE"] or after[1:] in (["AS"], ["("]))


def _starts(text: str, tokens: Sequence[Token], index: int, seen: set[T]) -> bool:
    before, token = tokens[index - 1], tokens[index]
    if not _BLANK_LINE.search(text, before.end, token.start):
        return False
    match token.token_type:
        case T.SELECT | T.CREATE:
            return True
        case T.WITH:
            return _opens_cte(tokens, index)
        case T.FROM:
            return before.token_type != T.DISTINCT and (T.FROM in seen or T.SELECT not in seen)
        case T.L_PAREN:
            inside = tokens[index + 1].token_type
            return before.token_type in _VALUE_ENDS and inside in (T.SELECT, T.WITH)
    name_follows = index + 1 < len(tokens) and word(tokens[index + 1]).isidentifier()
    return word(token) in OTHER_STATEMENTS and name_follows and before.token_type in _VALUE_ENDS


def check_query(text: str, tokens: Sequence[Token]) -> None:
    """Refuse stray commas, empty clauses and clauses out of order, which sqlglot lets through."""
    end = retyped(tokens[-1], T.SEMICOLON, ";")
    stops = {*_CLAUSES, *CLOSING, *SET_OPERATORS, T.SEMICOLON, T.COMMA}
    openers = {*_CLAUSES, T.SELECT, T.ON, T.ALIAS, T.PARTITION_BY, T.JOIN, T.USING}
    clauses: list[Token | None] = [None]
    for (before, token), after in zip(pairwise([end, *tokens]), [*tokens[1:], end], strict=True):
        kind = token.token_type
        if before.token_type in (T.DOT, T.ALIAS, T.PARAMETER) and kind not in (*OPENING, T.SELECT):
            continue
        if kind == T.COMMA and (after.token_type in stops or before.token_type in OPENING):
            raise error_at(text, token, "This comma separates nothing. Remove it.")
        if kind in openers and after.token_type in stops:
            problem = f"Something is missing after {word(token)}."
            raise error_at(text, token, f"{problem} A name that is a keyword needs double quotes.")
        if word(token) in ("GROUP", "ORDER", "ORDERED") and _lacks_by(before, after):
            raise error_at(text, token, f"BY is missing. Did you mean {word(token)} BY?")
        if kind in OPENING:
            clauses.append(None)
        elif kind in CLOSING:
            clauses.pop()
        elif kind in SET_OPERATORS or kind == T.SELECT:
            clauses[-1] = None
        elif kind in _CLAUSES and before.token_type != T.DISTINCT:
            last, clauses[-1] = clauses[-1], token
            if last and last.token_type == kind:
                raise error_at(text, token, f"{word(token)} is given twice. Merge the two.")
            if last and _CLAUSES.index(last.token_type) > _CLAUSES.index(kind):
                raise error_at(text, token, f"{word(token)} must come before {word(last)}.")


def _lacks_by(before: Token, after: Token) -> bool:
    names = after.token_type in (T.VAR, T.IDENTIFIER, T.NUMBER)
    return names and before.token_type in _VALUE_ENDS
