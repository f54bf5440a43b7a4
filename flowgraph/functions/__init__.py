"""Builds typed scalar expressions, with DuckDB's names and meanings."""

from flowgraph.functions import dates, lists, logic, maths, operators, strings
from flowgraph.functions.casts import cast, try_cast
from flowgraph.functions.coercion import common_type, literal
from flowgraph.functions.logic import case, conjuncts
from flowgraph.functions.registry import call, names

__all__ = [
    *("call", "case", "cast", "common_type", "conjuncts", "literal", "names", "try_cast"),
    *("dates", "lists", "logic", "maths", "operators", "strings"),
]
