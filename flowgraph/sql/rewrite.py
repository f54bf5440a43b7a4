"""A pass over a query's tokens, after which sqlglot's stock parser reads it without loss."""

from collections.abc import Iterator, Sequence

from sqlglot import Token, exp
from sqlglot import TokenType as T

from flowgraph.sql.tokens import (
    CLOSING,
    OPENING,
    QUOTED,
    closer,
    error_at,
    outermost,
    retyped,
    word,
)

MARK = " "
"""Added to a function's name, so that sqlglot does not know it and leaves its arguments alone."""

BARE = "BARE"
"""The kind that a join with no ON has while it is parsed."""

_NEED_ON = {T.LEFT, T.RIGHT, T.FULL, T.OUTER, T.SEMI, T.ANTI, T.ASOF}
_PARSED_CALLS = {
    *(name for name, node in exp.FUNCTION_BY_NAME.items() if issubclass(node, exp.AggFunc)),
    *("LIST", "BIT_AND", "BIT_OR", "BIT_XOR", "STRING_AGG", "LISTAGG", "ROW_NUMBER"),
    *("QUANTILE_CONT", "QUANTILE_DISC", "ARG_MAX_NULL", "ARG_MIN_NULL"),
    *("CAST", "TRY_CAST", "EXTRACT", "TRIM", "SUBSTRING", "POSITION", "STRUCT_PACK"),
    *("EXCLUDE", "RENAME", "GROUP", "MATERIALIZED", "COLUMNS", "BY", "NAME", "ZONE", "SETS"),
    *("LEADING", "TRAILING", "BOTH", "REPEATABLE"),
} - {"ANY_VALUE"}  # sqlglot would give it an IGNORE NULLS, and move that to the call around it.
_KEYWORD_CALLS = {"LEFT", "RIGHT", "REPLACE", "DATE", "XOR", "FORMAT", "RANGE", "STREAM", "SESSION"}
_WINDOW_ARGUMENTS = {
    "TUMBLE": ("DATA", "TIMECOL", "SIZE"),
    "HOP": ("DATA", "TIMECOL", "SLIDE", "SIZE"),
    "SESSION": ("DATA", "TIMECOL", "GAP"),
}


def rewrite(text: str, tokens: list[Token]) -> list[Token]:
    tokens = _bare_joins(text, list(_flink_windows(text, tokens)))
    for index in range(len(tokens) - 1):
        token, after = tokens[index], tokens[index + 1].token_type
        if after in (T.FARROW, T.COLON_EQ) and token.token_type not in QUOTED:
            tokens[index] = retyped(token, T.VAR, token.text)
        elif after == T.L_PAREN and index and _is_plain_call(tokens[index - 1], token):
            tokens[index] = retyped(token, T.VAR, token.text + MARK)
    return tokens


def number_parameters(tokens: Sequence[Token]) -> Iterator[Token]:
    """Each `?` becomes $1, $2, ... by its place in the script."""
    count = 0
    for token in tokens:
        if token.token_type == T.PLACEHOLDER:
            count += 1
            yield from (retyped(token, T.PARAMETER, "$"), retyped(token, T.NUMBER, str(count)))
        else:
            yield token


def _bare_joins(text: str, tokens: list[Token]) -> list[Token]:
    """Mark each JOIN that has no ON before the next, or sqlglot's time doubles with each."""
    waiting, bare = [0], set[int]()
    for index, token in enumerate(tokens):
        kind = token.token_type
        if kind in OPENING:
            waiting.append(0)
        elif kind in CLOSING:
            waiting.pop()
        elif kind in (T.JOIN, T.ON, T.USING, T.SELECT, T.FROM):
            if kind == T.JOIN and waiting[-1]:
                bare.add(waiting[-1])
            waiting[-1] = index if kind == T.JOIN else 0
    marked: list[Token] = []
    for index, token in enumerate(tokens):
        if index in bare and not _needs_no_condition(tokens[max(0, index - 3) : index]):
            if marked[-1].token_type in _NEED_ON:
                raise error_at(text, token, "This join needs a condition. Add ON after its table.")
            if marked[-1].token_type == T.INNER:
                marked.pop()
            marked.append(retyped(token, T.CROSS, BARE))
        marked.append(token)
    return marked


def _needs_no_condition(before: Sequence[Token]) -> bool:
    kinds = (token.token_type for token in reversed(before))
    first = next((kind for kind in kinds if kind not in (*_NEED_ON, T.INNER)), None)
    return first in (T.CROSS, T.NATURAL, T.POSITIONAL)


def _is_plain_call(before: Token, token: Token) -> bool:
    name = word(token)
    if name == "REPLACE" and before.token_type in (T.STAR, T.R_PAREN):
        return False
    return name in _KEYWORD_CALLS or (token.token_type == T.VAR and name not in _PARSED_CALLS)


def _flink_windows(text: str, tokens: list[Token]) -> Iterator[Token]:
    """TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), size)) becomes TUMBLE(t, ts, size), and so on."""
    words = [word(token) for token in tokens]
    index, dropped = 0, set[int]()
    while index < len(tokens):
        name, called = words[index], words[index + 1 : index + 2] == ["("]
        if name == "TABLE" and called and words[index + 3 : index + 4] == ["("]:
            dropped |= {index, index + 1, closer(tokens, index + 1)}
        if name == "CUMULATE" and called:
            raise error_at(text, tokens[index], "CUMULATE is not supported. Use TUMBLE or HOP.")
        if name in _WINDOW_ARGUMENTS and called and _is_flink(words, index):
            end = closer(tokens, index + 1)
            yield from (retyped(tokens[index], T.VAR, name), tokens[index + 1])
            arguments = _window_arguments(text, tokens[index], tokens[index + 2 : end])
            for position, argument in enumerate(arguments):
                if position:
                    yield retyped(argument[0], T.COMMA, ",")
                yield from _flink_windows(text, argument)
            index = end
        if index not in dropped:
            yield tokens[index]
        index += 1


def _is_flink(words: Sequence[str], index: int) -> bool:
    return words[index + 2] in ("TABLE", "(") or words[index + 3 : index + 4] == ["=>"]


def _window_arguments(text: str, function: Token, tokens: list[Token]) -> list[list[Token]]:
    names = _WINDOW_ARGUMENTS[word(function)]
    intervals = ", ".join(name.lower() for name in names[2:])
    usage = f"Write {word(function)}(TABLE t, DESCRIPTOR(ts), {intervals})."
    given: dict[str, list[Token]] = {}
    keys: list[list[Token]] = []
    for argument in _split(tokens):
        if len(argument) > 2 and argument[1].token_type == T.FARROW:
            name, value = word(argument[0]), argument[2:]
        elif keys and len(given) == 1 and len(argument) == 1:
            keys.append(argument)
            continue
        else:
            name, value = (*names, "")[len(given)], argument
        if name not in names or name in given:
            raise error_at(text, argument[0], f"This argument is not supported. {usage}")
        if name == "DATA":
            value = value[word(value[0]) == "TABLE" :]
            at = next((i for i, each in outermost(value) if each.token_type == T.PARTITION_BY), 0)
            if at and word(function) == "SESSION":
                value, keys = value[:at], _split(_unwrapped(value[at + 1 :]))
        elif word(value[0]) == "DESCRIPTOR":
            value = _unwrapped(value[1:])
        given[name] = value
    if not all(given.get(name) for name in names):
        raise error_at(text, function, f"An argument is missing. {usage}")
    return [*(given[name] for name in names), *keys]


def _split(tokens: list[Token]) -> list[list[Token]]:
    commas = [index for index, token in outermost(tokens) if token.token_type == T.COMMA]
    bounds = zip([-1, *commas], [*commas, len(tokens)], strict=True)
    return [tokens[start + 1 : stop] for start, stop in bounds if stop > start + 1]


def _unwrapped(tokens: list[Token]) -> list[Token]:
    wrapped = tokens and tokens[0].token_type == T.L_PAREN and closer(tokens, 0) == len(tokens) - 1
    return tokens[1:-1] if wrapped else tokens
