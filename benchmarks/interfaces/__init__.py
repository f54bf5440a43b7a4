"""The ways in which rows come and go, each beside a peer that does the same."""

from dataclasses import dataclass

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyRelation as Relation

from benchmarks.trial import Case


@dataclass(frozen=True)
class Contest:
    """Two calls that must give the same answer."""

    ours: Case
    theirs: Case
    rival: str
    """What to call the peer in the table."""
    contestant: str = "by_hand"
    goal: float | None = None
    """How many times as fast as the peer flowgraph should be."""


def select(query: str, **table: Relation | pa.Table) -> Relation:
    """DuckDB's answer on one table, which is given under the name that the query reads."""
    [(name, rows)] = table.items()
    found = (rows if isinstance(rows, Relation) else duckdb.from_arrow(rows)).query(name, query)
    assert found is not None
    return found
