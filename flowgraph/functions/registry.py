"""The table of functions, and the choice among a function's signatures."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import pyarrow as pa

from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.expr import Call, Expr, Literal, RowError
from flowgraph.core.types import TEXT, sql_name
from flowgraph.functions.casts import cast
from flowgraph.functions.coercion import MONTHS, MONTHS_MISUSED, cast_cost
from flowgraph.functions.kernels import Kernel, configured, folded, sentence

Builder = Callable[..., Expr | None]
Guard = Callable[..., bool]
B = TypeVar("B", bound=Builder)

_UNSTABLE = """now today random rand uuid uuidv4 uuidv7 gen_random_uuid current_timestamp
    current_date current_time localtime localtimestamp get_current_timestamp get_current_time
    transaction_timestamp current_localtimestamp proctime nextval getdate sysdate"""
_TAKE_MONTHS = ("+", "-", "*", "time_bucket", "date_add")
_ELSEWHERE = {
    "date_format to_char format_date format_timestamp": "strftime(time, '%Y-%m-%d')",
    "to_date str_to_date parse_date parse_timestamp": "strptime(text, '%Y-%m-%d')",
    "timestampdiff timestamp_diff age": "date_sub('day', start, end), or end - start",
    "timestampadd timestamp_add dateadd add_months": "time + INTERVAL 1 DAY",
    "unix_timestamp to_unixtime": "epoch(time)",
    "from_unixtime to_timestamp_ltz": "to_timestamp(seconds) or epoch_ms(milliseconds)",
    "convert_tz convert_timezone": "time AT TIME ZONE 'Europe/Rome'",
    "split_index substring_index": "split_part(text, separator, n), which counts from 1",
    "nvl isnull": "coalesce(a, b)",
    "iif iff": "if(condition, a, b)",
    "regexp_like rlike regexp regexp_contains": "regexp_matches(text, pattern)",
    "charindex locate": "strpos(text, part)",
    "cardinality size": "len(list)",
}


@dataclass(frozen=True)
class _Signature:
    name: str
    parameters: Sequence[pa.DataType]
    result: pa.DataType
    kernel: Kernel
    fallible: bool
    make: Callable[..., Kernel] | None


_signatures: dict[str, list[_Signature]] = {}
_builders: dict[str, list[tuple[inspect.Signature, Guard | None, Builder]]] = {}


def define(
    names: str,
    parameters: Sequence[pa.DataType],
    result: pa.DataType,
    kernel: Kernel,
    fallible: bool = False,
    make: Callable[..., Kernel] | None = None,
) -> None:
    """Add a signature of a function that is NULL if an argument is. Later names are aliases."""
    signature = _Signature(names.split()[0], parameters, result, kernel, fallible, make)
    for name in names.split():
        _signatures.setdefault(name, []).append(signature)


def define_configured(
    names: str,
    parameters: Sequence[pa.DataType],
    result: pa.DataType,
    make: Callable[..., Kernel],
    fallible: bool = False,
) -> None:
    """`make` takes the arguments after the first, and raises RowError if they are wrong."""
    make = lru_cache(256)(make)
    define(names, parameters, result, configured(make, result), fallible, make)


def builder(names: str, guard: Guard | None = None) -> Callable[[B], B]:
    """Add a function that chooses its own types. It returns None for those it does not take."""

    def add(build: B) -> B:
        for name in names.split():
            _builders.setdefault(name, []).append((inspect.signature(build), guard, build))
        return build

    return add


def names() -> list[str]:
    return sorted({*_signatures, *_builders})


def known(name: str) -> str:
    """The name in lower case. Raises PlanError if there is no such function."""
    name = name.lower()
    if name in _UNSTABLE.split():
        raise PlanError(
            f"{name} is not supported: its value changes between runs, and a view must depend on "
            "its rows alone. Use a column, such as the event time, or a parameter."
        )
    if name not in _signatures and name not in _builders:
        raise PlanError(f"There is no function {name}. {_alternative(name)}")
    return name


def call(name: str, *args: Expr) -> Expr:
    """A function or an operator applied to arguments. Raises PlanError if they do not suit it."""
    name = known(name)
    if name not in _TAKE_MONTHS and any(arg.type == MONTHS for arg in args):
        raise PlanError(MONTHS_MISUSED)
    for shape, guard, build in _builders.get(name, ()):
        suits = _takes(shape, len(args)) and (guard is None or guard(*args))
        if suits and (built := build(*args)) is not None:
            return built
    return resolve(name, *args)


def _alternative(name: str) -> str:
    for others, ours in _ELSEWHERE.items():
        if name in others.split():
            return f"Use {ours}."
    hint = suggest(name, filter(_is_word, names()))
    return hint if hint.endswith("?") else "docs/functions.md lists them all."


def constant_of(arg: Expr, type_: pa.DataType, what: str) -> Any:
    """The value of an argument that must be known when the query is planned."""
    if not (isinstance(arg, Literal) and arg.type == type_ and arg.scalar.is_valid):
        raise PlanError(f"{what} must be a constant {sql_name(type_)}, not {arg}.")
    return arg.scalar.as_py()


def resolve(name: str, *args: Expr) -> Expr:
    """Apply the signature that is nearest to the arguments' types."""
    fitting = []
    for signature in _signatures.get(name, ()):
        costs = list(map(cast_cost, args, signature.parameters))
        if len(args) == len(signature.parameters) and None not in costs:
            fitting.append((sum(filter(None, costs)), signature))
    if not fitting:
        raise _mismatch(name, args)
    chosen = min(fitting, key=lambda each: each[0])[1]
    args = tuple(map(cast, args, chosen.parameters))
    if any(isinstance(arg, Literal) and not arg.scalar.is_valid for arg in args):
        return Literal.of(None, chosen.result)
    fallible = chosen.fallible
    if chosen.make:
        settings = [arg.scalar.as_py() for arg in args[1:] if isinstance(arg, Literal)]
        if len(settings) < len(args) - 1:
            fallible = True
        else:
            try:
                chosen.make(*settings)(pa.nulls(1, args[0].type))
            except (RowError, pa.ArrowInvalid) as error:
                raise PlanError(f"{name}: {sentence(error)}") from None
    return applied(chosen.name, args, chosen.result, chosen.kernel, fallible)


def applied(
    name: str, args: Sequence[Expr], type_: pa.DataType, kernel: Kernel, fallible: bool = False
) -> Expr:
    template = None if _is_word(name) else f"{{}} {name} {{}}" if len(args) > 1 else name + "{}"
    return folded(Call(name, tuple(args), type_, kernel, fallible, template))


def _is_word(name: str) -> bool:
    return name[0].isalpha()


def _takes(shape: inspect.Signature, count: int) -> bool:
    try:
        shape.bind(*range(count))
    except TypeError:
        return False
    return True


def _shown(parameter: inspect.Parameter) -> str:
    if parameter.kind == parameter.VAR_POSITIONAL:
        return "..."
    return parameter.name if parameter.default is parameter.empty else f"[{parameter.name}]"


def _mismatch(name: str, args: Sequence[Expr]) -> PlanError:
    if any(arg.type == MONTHS for arg in args):
        return PlanError(MONTHS_MISUSED)
    given = ", ".join(sql_name(arg.type) for arg in args)
    forms = [
        f"({', '.join(map(sql_name, each.parameters))})"
        for each in _signatures.get(name, ())
        if MONTHS not in each.parameters
    ]
    if forms and any(guard for _, guard, _ in _builders.get(name, ())):
        forms.append("a list in place of the text")
    if not forms:
        shapes = (shape.parameters.values() for shape, _, _ in _builders[name])
        forms = [f"({', '.join(map(_shown, shape))})" for shape in shapes]
    takes = f"It takes {' or '.join(forms)}. " if _is_word(name) else ""
    fix = "Check the arguments, or convert one with CAST(value AS type)."
    if name in ("+", "-") and any(pa.types.is_temporal(arg.type) for arg in args):
        fix = "Write a length of time as in INTERVAL 5 MINUTE."
    elif name == "+" and any(arg.type == TEXT for arg in args):
        fix = "Join text with ||, or convert it with CAST(value AS type)."
    return PlanError(f"{name} cannot be applied to ({given}). {takes}{fix}")
