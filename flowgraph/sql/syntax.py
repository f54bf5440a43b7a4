"""Runs sqlglot's parser on some tokens, and words its complaints for a user."""

import difflib
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqlglot import Token, exp
from sqlglot import TokenType as T
from sqlglot.errors import ParseError

from flowgraph.core.errors import SqlError
from flowgraph.core.expr import MAX_DEPTH
from flowgraph.sql.rewrite import BARE, MARK, rewrite
from flowgraph.sql.tokens import Flowgraph, check_query, error_at, word

TOO_DEEP = f"This is nested over {MAX_DEPTH} deep. Split it into views."

_KEYWORDS = """SELECT FROM WHERE GROUP ORDER HAVING LIMIT OFFSET JOIN LEFT RIGHT INNER OUTER UNION
    DISTINCT BETWEEN LIKE INTERVAL QUALIFY CREATE VIEW TABLE WITH CASE WHEN THEN ELSE AND NOT NULL
    DESC OVER PARTITION USING EXCEPT INTERSECT"""
_QUERY_STARTS = (T.SELECT, T.WITH, T.FROM, T.VALUES, T.L_PAREN)
_FRAMES_PER_LEVEL = 50
_recursion_lock = threading.RLock()


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Room for MAX_DEPTH levels of nesting, each of which takes the parser dozens of frames."""
    with _recursion_lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _FRAMES_PER_LEVEL * MAX_DEPTH)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


def parse_query(text: str, tokens: list[Token]) -> exp.Expr:
    first = tokens[0]
    if first.token_type not in _QUERY_STARTS:
        if keyword := _misspelt(first):
            raise error_at(text, first, f"Unexpected {first.text}. Did you mean {keyword}?")
        what = f"{word(first)} is not supported" if word(first).isalpha() else "Unexpected text"
        problem = f"{what}. A statement is a SELECT, a CREATE VIEW, or a CREATE or ALTER TABLE."
        raise error_at(text, first, problem)
    check_query(text, tokens)
    query = parse(text, rewrite(text, tokens))
    if not isinstance(query, exp.Query | exp.Values):
        raise error_at(text, first, "This is not a query. Start it with SELECT.")
    for node in query.find_all(exp.Anonymous, exp.Identifier, exp.Var, exp.Join):
        if isinstance(node.this, str) and not node.args.get("quoted"):
            node.set("this", node.this.removesuffix(MARK))
        elif isinstance(node, exp.Join) and node.kind == BARE:
            node.set("kind", None)
    return query


def parse(text: str, tokens: list[Token], into: type[exp.Expr] | None = None) -> exp.Expr:
    parser = Flowgraph().parser()
    try:
        with deep_recursion():
            parsed = parser.parse_into(into, tokens, text) if into else parser.parse(tokens, text)
    except ParseError as error:
        raise _explained(text, tokens, error) from None
    except RecursionError:
        raise error_at(text, tokens[0], TOO_DEEP) from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        parsed = []  # sqlglot trips over some malformed input.
    if len(parsed) != 1 or parsed[0] is None:
        raise error_at(text, tokens[0], "This cannot be read as SQL. Check its syntax.")
    return parsed[0]


def _explained(text: str, tokens: Sequence[Token], error: ParseError) -> SqlError:
    detail = error.errors[0] if error.errors else {}
    description = str(detail.get("description"))
    if "recursion" in description:
        return error_at(text, tokens[0], TOO_DEEP)
    place = detail.get("line"), detail.get("col")
    at = next((i for i, each in enumerate(tokens) if (each.line, each.col) == place), 0)
    # A misspelt keyword passes for an alias, so the parser stops a little after it.
    for token in tokens[max(0, at - 2) : at + 1][::-1]:
        if (keyword := _misspelt(token)) and token.text.strip().upper() != keyword:
            problem = f"Unexpected {token.text.strip()}. Did you mean {keyword}?"
            return error_at(text, token, problem)
    token = tokens[at]
    found = text[token.start : token.end + 1][:40]
    if description.startswith("Required keyword"):
        advice = "A value is missing, or a function has too few arguments."
    elif "number of provided arguments" in description:
        advice = "The function has too many arguments."
    elif expected := re.match(r"Expect(?:ed|ing) ([^<]+?)(?: but got.*)?\.?$", description):
        advice = f"Expected {expected[1]}."
    else:
        advice = "Check for a missing comma or operator, or a keyword used as a name."
    return error_at(text, token, f"Syntax error at {found}. {advice}")


def _misspelt(token: Token) -> str | None:
    name = word(token).strip()
    if token.token_type != T.VAR or len(name) < 3:
        return None
    keywords = _KEYWORDS.split()
    swapped = [each for each in keywords if sorted(each) == sorted(name)]
    return next(iter(swapped or difflib.get_close_matches(name, keywords, 1, 0.8)), None)
