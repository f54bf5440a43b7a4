"""How many rows some inputs of a region give, found by joining their samples.

A sample of each partial result is carried on to the next join. So a frequent key counts as often
as it occurs, and a filter on one input shows in the keys that reach another.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.plan.cost.estimate import KEPT_BY_A_CONDITION, Estimate, codes, combined
from flowgraph.plan.cost.region import Region, members
from flowgraph.plan.cost.sampling import spread
from flowgraph.plan.lowering.block import shifted

_CARRIED_ROWS = 4096


@dataclass(frozen=True)
class _Drawn:
    rows: float
    places: Mapping[int, NDArray[np.uint16]]
    """For each input, the place in its sample of each row that stands for the result."""

    @property
    def size(self) -> int:
        return len(next(iter(self.places.values())))

    def take(self, rows: Indices) -> dict[int, NDArray[np.uint16]]:
        return {number: places[rows] for number, places in self.places.items()}


class Trial:
    def __init__(self, region: Region, inputs: Sequence[Estimate], deadline: float) -> None:
        """Past the deadline, it joins no more samples and goes by the inputs' sizes alone."""
        self._region, self._inputs, self._deadline = region, inputs, deadline
        self._drawn: dict[tuple[int, frozenset[int]], _Drawn] = {}

    def rows(self, inputs: int, untested: frozenset[int] = frozenset()) -> float:
        """`untested` are conditions to leave out."""
        return self._draw(inputs, untested).rows

    def result(self) -> Estimate:
        return self._estimate(self._draw(self._region.everything, frozenset()))

    def _draw(self, inputs: int, untested: frozenset[int]) -> _Drawn:
        if (inputs, untested) not in self._drawn:
            # The largest input comes first: in the others' samples, a frequent key is rare.
            *others, last = by_size = sorted(members(inputs), key=lambda n: -self._inputs[n].rows)
            removable = (n for n in by_size[::-1] if self._region.is_connected(inputs ^ 1 << n))
            last = next(removable, last) if others else last
            own = self._inputs[last]
            drawn = _Drawn(own.rows, {last: np.arange(own.sample.size, dtype=np.uint16)})
            if rest := inputs ^ 1 << last:
                drawn = self._extend(self._draw(rest, untested), rest, last)
                for test in sorted({*self._region.tests(rest, 1 << last)} - untested):
                    drawn = self._test(drawn, test)
            self._drawn[inputs, untested] = drawn
        return self._drawn[inputs, untested]

    def _extend(self, drawn: _Drawn, inputs: int, added: int) -> _Drawn:
        new, guess, guess_for_known = self._inputs[added], 1.0, 1.0
        ours, theirs = [], []
        for number, _, _ in self._region.keys(inputs, 1 << added):
            numbered = self._codes[number] if time.monotonic() < self._deadline else {}
            partners = [each for each in self._region.terms[number] if inputs >> each & 1]
            # With nothing to go by, the key is taken to be unique in the smaller table.
            share = 1 / max(1, min(self._inputs[each].unfiltered for each in (*partners, added)))
            if added in numbered and (known := [each for each in partners if each in numbered]):
                ours.append(numbered[known[0]][drawn.places[known[0]]])
                theirs.append(numbered[added])
                guess_for_known *= share
            else:
                guess *= share
        random, pairs = np.random.default_rng(inputs % 2**63), drawn.size * new.sample.size
        if ours and (found := _matches(ours, theirs, random)):
            total, rows, partner = found
            share = total / pairs
        else:
            unread = max(self._inputs[each].unread for each in (*drawn.places, added))
            share = min(guess_for_known, 0.5 / pairs + unread * guess_for_known) if ours else 1
            rows, partner = np.divmod(spread(pairs, _CARRIED_ROWS, random), new.sample.size)
        places = drawn.take(rows) | {added: partner.astype(np.uint16)}
        return _Drawn(drawn.rows * new.rows * share * guess, places)

    def _test(self, drawn: _Drawn, number: int) -> _Drawn:
        if time.monotonic() > self._deadline:
            return _Drawn(drawn.rows * KEPT_BY_A_CONDITION, drawn.places)
        share, rows = self._estimate(drawn).passing(self._region.conditions[number])
        return _Drawn(drawn.rows * share, drawn.take(rows))

    def _estimate(self, drawn: _Drawn) -> Estimate:
        sample, unknown = Batch([], drawn.size), set[int]()
        for number, each in enumerate(self._inputs):
            rows = drawn.places.get(number, np.zeros(drawn.size)).astype(np.int64)
            unknown |= {sample.width + column for column in each.unknown}
            sample = sample.beside(each.sample.take(rows))
        guessed = any(each.guessed for each in self._inputs)
        return Estimate(drawn.rows, drawn.rows, sample, frozenset(unknown), guessed)

    @cached_property
    def _codes(self) -> list[dict[int, Indices]]:
        """For each set of equal expressions, their values in the samples that have them."""
        found, starts = [], self._region.starts
        for terms in self._region.terms:
            values = {n: self._inputs[n].values(shifted(e, -starts[n])) for n, e in terms.items()}
            known = {number: each for number, each in values.items() if each is not None}
            numbered = codes(list(known.values())) if len(known) > 1 else None
            found.append(dict(zip(known, numbered, strict=True)) if numbered else {})
        return found


def _matches(
    ours: Sequence[Indices], theirs: Sequence[Indices], random: np.random.Generator
) -> tuple[int, Indices, Indices] | None:
    """How many pairs of rows agree in all their codes, and some of those pairs."""
    size, parts = len(ours[0]), [np.concatenate(each) for each in zip(ours, theirs, strict=True)]
    mine, other = np.split(keys := combined(parts, len(parts[0])), [size])
    sizes = np.bincount(other, minlength=keys.max() + 1)
    ends = np.cumsum(sizes[mine] * np.logical_and.reduce(ours))
    if not (total := int(ends[-1])):
        return None
    chosen = spread(total, _CARRIED_ROWS, random)
    rows = ends.searchsorted(chosen, "right")
    by_key = np.sort(other << 32 | np.arange(len(other))) & 2**32 - 1
    return total, rows, by_key[sizes.cumsum()[mine[rows]] - (ends[rows] - chosen)]
