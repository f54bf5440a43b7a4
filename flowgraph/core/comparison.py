"""A condition that compares a value with a constant, which an index or statistics can answer."""

from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from flowgraph.core.expr import Call, Expr, Literal
from flowgraph.core.types import DATE, FLOAT, INTEGER, TEXT, TIMESTAMP

_SIGNS = ("=", "<", "<=", ">", ">=")
_TYPES = (INTEGER, FLOAT, TEXT, DATE, TIMESTAMP)
Shape: TypeAlias = tuple[str, Expr]


class Comparison(NamedTuple):
    condition: Call
    sign: str
    subject: Expr
    constant: pa.Scalar
    """Never NULL, NaN or -0.0, so that constants which differ are in order."""

    @staticmethod
    def of(condition: Expr) -> "Comparison | None":
        match condition:
            case Call(name=sign, args=[subject, Literal() as constant]) if sign in _SIGNS:
                is_odd = constant.type == FLOAT and str(constant) in ("nan", "-0.0")
                if constant.type in _TYPES and constant.scalar.is_valid and not is_odd:
                    return Comparison(condition, sign, subject, constant.scalar)
        return None

    @property
    def shape(self) -> Shape:
        """All but the constant."""
        return self.sign, self.subject

    def fails_within(self, least: Any, most: Any) -> bool:
        """Whether it holds for no value between these, nor for NaN. Times are in microseconds."""
        type_ = self.subject.type
        constant = self.constant.value if type_ == TIMESTAMP else self.constant.as_py()
        if self.sign == "=":
            return bool(constant < least or constant > most)
        if self.sign[0] == "<":
            return bool(least >= constant if self.sign == "<" else least > constant)
        return type_ != FLOAT and bool(most <= constant if self.sign == ">" else most < constant)
