"""Builds typed scalar expressions, with DuckDB's names and meanings."""

from flowgraph.functions import (  # noqa: F401 (importing these registers their functions)
    cells,
    dates,
    geometry,
    intervals,
    lists,
    logic,
    maths,
    operators,
    patterns,
    strings,
    structs,
    templates,
    timetext,
    zones,
)
from flowgraph.functions.casts import cast, try_cast
from flowgraph.functions.coercion import common_type, literal
from flowgraph.functions.conditionals import case
from flowgraph.functions.logic import conjuncts
from flowgraph.functions.registry import call, names

__all__ = ["call", "case", "cast", "common_type", "conjuncts", "literal", "names", "try_cast"]
