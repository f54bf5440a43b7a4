"""Builds typed scalar expressions, with DuckDB's names and meanings."""

from flowgraph.functions import dates, intervals, lists, logic, maths, operators, patterns
from flowgraph.functions import strings, structs, templates, timetext, zones
from flowgraph.functions.casts import cast, try_cast
from flowgraph.functions.coercion import common_type, literal
from flowgraph.functions.logic import case, conjuncts
from flowgraph.functions.registry import call, names

__all__ = [
    *("call", "case", "cast", "common_type", "conjuncts", "literal", "names", "try_cast"),
    *("dates", "intervals", "lists", "logic", "maths", "operators", "patterns", "strings"),
    *("structs", "templates", "timetext", "zones"),
]
