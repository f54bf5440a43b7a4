"""What is believed of a node's rows, and how filters, projections and groups change it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.calling import PythonCall
from flowgraph.core.expr import Expr, compute

KEPT_BY_A_CONDITION = 0.25
"""The guess for one that cannot be tried on a sample."""


@dataclass(frozen=True)
class Estimate:
    rows: float
    unfiltered: float
    """How many rows it would have without its conditions."""
    sample: Batch
    """Never empty. Each of its rows stands for equally many."""
    unknown: frozenset[int] = frozenset()
    """The columns of the sample that hold no real values."""
    guessed: bool = False
    """Whether it rests on a source of unknown size."""
    unread: float = 0
    """The share of its source that lies beyond the part that was sampled."""

    @staticmethod
    def blind(schema: pa.Schema, rows: float, guessed: bool) -> "Estimate":
        sample = Batch([pa.nulls(1, each) for each in schema.types], 1)
        return Estimate(rows, rows, sample, frozenset(range(len(schema))), guessed)

    def values(self, expr: Expr) -> pa.Array | None:
        """For each row of the sample. A user's function is never called just to plan."""
        if expr.reads() & self.unknown or any(isinstance(e, PythonCall) for e in expr.walk()):
            return None
        _, values, failures = compute([expr], self.sample)
        return None if failures else values.column(0)

    def passing(self, condition: Expr) -> tuple[float, Indices]:
        """The share of rows for which it holds, and the places in the sample that stand for those.

        Where none is seen to pass, half a row is taken to, and to be like any other. But a
        source may be sorted, and have all such rows in the part that is unread.
        """
        size = self.sample.size
        if (verdicts := self.values(condition)) is None:
            return KEPT_BY_A_CONDITION, np.arange(size)
        places = arrays.truth(verdicts).nonzero()[0]
        if len(places):
            return len(places) / size, places
        return 0.5 / size + self.unread * KEPT_BY_A_CONDITION, np.arange(size)

    def where(self, condition: Expr) -> "Estimate":
        share, places = self.passing(condition)
        return replace(self, rows=self.rows * share, sample=self.sample.take(places))

    def select(self, exprs: Sequence[Expr]) -> "Estimate":
        size, columns = self.sample.size, [self.values(each) for each in exprs]
        unknown = frozenset(at for at, each in enumerate(columns) if each is None)
        for at in unknown:
            columns[at] = pa.nulls(size, exprs[at].type)
        return replace(self, sample=Batch(columns, size), unknown=unknown)

    def groups(self, keys: Sequence[Expr]) -> "Estimate":
        """One row for each value of the keys, by the estimator of Haas and Stokes."""
        chosen, size = self.select(keys), self.sample.size
        numbered = [] if chosen.unknown else [codes([each]) for each in chosen.sample.columns()]
        if chosen.unknown or not all(numbered):
            return replace(chosen, rows=self.rows / 10, unfiltered=self.unfiltered / 10)
        key = combined([each[0] for each in numbered if each], size)
        _, firsts, counts = np.unique(key, return_index=True, return_counts=True)
        unseen = 1 - min(1, size / max(1, self.rows))
        rows = min(self.rows, len(counts) / (1 - unseen * np.count_nonzero(counts == 1) / size))
        return replace(chosen, rows=rows, unfiltered=rows, sample=chosen.sample.take(firsts))


def codes(columns: Sequence[pa.Array]) -> list[Indices] | None:
    """Small numbers that are equal where the values are, in all the columns. NULL is 0."""
    try:
        numbers = pc.dictionary_encode(pa.concat_arrays(columns)).indices
    except pa.ArrowNotImplementedError:  # Lists and structs.
        return None
    found = arrays.buffer(numbers, np.int32).astype(np.int64) + 1
    if (valid := arrays.validity(numbers)) is not None:
        found *= valid
    return np.split(found, np.cumsum([len(each) for each in columns[:-1]], dtype=np.int64))


def combined(parts: Sequence[Indices], size: int) -> Indices:
    """A small number for each combination of codes."""
    key = parts[0] if parts else np.zeros(size, np.int64)
    for part in parts[1:]:
        key = np.unique(key * (part.max() + 1) + part, return_inverse=True)[1]
    return key
