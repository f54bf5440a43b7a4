"""What running joins have counted, which beats any estimate and is kept with the checkpoint."""

from collections.abc import Callable, Sequence
from itertools import combinations
from math import exp, log, prod
from typing import Any

import numpy as np

from flowgraph.plan.cost.region import Region, members
from flowgraph.plan.cost.statistics import Statistics

SIZES, SHARES = "input rows", "join shares"


class Measured:
    """The counts of one region, in a flow's notes.

    A join is kept as the share of its inputs' product that it gave, which holds as they grow.
    """

    def __init__(self, region: Region, notes: dict[str, Any]) -> None:
        self._region = region
        self._sizes: dict[str, list[float]] = notes.setdefault(SIZES, {})
        self._shares: dict[str, float] = notes.setdefault(SHARES, {}).setdefault(region.key, {})

    def note_input(self, number: int, rows: float, ended: bool) -> None:
        # A look-up that took over from another has counted only the rows since.
        if rows >= self._so_far(number)[0] or not self._region.inputs[number].grows:
            self._sizes[self._region.input_keys[number]] = [rows, ended]

    def note_join(self, left: int, right: int, counts: Sequence[float]) -> None:
        """`counts` are the rows of the two sides and of the result. Note lower joins first."""
        below = [self._shares.get(str(e)) if e.bit_count() > 1 else 1.0 for e in (left, right)]
        if below[0] and below[1] and counts[0] > 0 and counts[1] > 0:
            share = max(counts[2], 0.5) / counts[0] / counts[1]
            self._shares[str(left | right)] = share * below[0] * below[1]

    def _so_far(self, number: int) -> tuple[float, bool]:
        """An input's rows, and whether they are all."""
        rows, ended = self._sizes.get(self._region.input_keys[number], (0, False))
        return rows, bool(ended)

    def _size(self, number: int, statistics: Statistics) -> float:
        """A live input is taken to go on for as long again."""
        node, (rows, ended) = self._region.inputs[number], self._so_far(number)
        if ended or (rows and statistics.is_guessed(node)):
            return rows if ended else 2 * rows
        return max(rows, statistics.rows(node))

    def share_to_come(self, statistics: Statistics) -> float:
        """Of the input that is least far along."""
        if any(map(statistics.is_guessed, self._region.inputs)):
            return 1
        numbers = range(len(self._region.inputs))
        return 1 - min(self._so_far(n)[0] / max(1, self._size(n, statistics)) for n in numbers)

    def corrected(self, statistics: Statistics) -> Callable[[int, frozenset[int]], float]:
        """The estimates, put right. One that was not measured errs as its conditions did."""
        region, numbers = self._region, range(len(self._region.inputs))
        expected = [max(1e-3, statistics.joined(region, 1 << each)) for each in numbers]
        sizes = [self._size(each, statistics) for each in numbers]

        def share(inputs: int, untested: frozenset[int] = frozenset()) -> float:
            rows = max(1e-3, statistics.joined(region, inputs, untested))
            return exp(log(rows) - sum(log(expected[each]) for each in members(inputs)))

        errors = {int(k): log(s / share(int(k))) for k, s in self._shares.items() if s}
        links = [self._links(each) for each in errors]
        known = sorted({link for each in links for link in each})
        matrix = np.array([[each.get(link, 0) for link in known] for each in links])
        fitted = np.linalg.lstsq(matrix, list(errors.values()))[0] if known else ()
        blame = dict(zip(known, fitted, strict=True))

        def rows(inputs: int, untested: frozenset[int]) -> float:
            error = errors.get(inputs)
            if error is None:
                weights = self._links(inputs) if blame else {}
                error = sum(blame.get(link, 0) * weight for link, weight in weights.items())
            return (
                prod(sizes[each] for each in members(inputs)) * share(inputs, untested) * exp(error)
            )

        return rows

    def _links(self, inputs: int) -> dict[tuple[int, ...], float]:
        """The conditions among these inputs. Of n equal expressions, n - 1 pairs count."""
        links: dict[tuple[int, ...], float] = {}
        for number, span in enumerate(self._region.spans):
            if number < len(self._region.equal):
                among = members(span & inputs)
                links |= {(number, *pair): 2 / len(among) for pair in combinations(among, 2)}
            elif not span & ~inputs:
                links[number,] = 1
        return links
