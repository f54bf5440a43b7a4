"""Finding the cheapest order of a region's joins."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations
from typing import NamedTuple

from flowgraph.plan.cost.model import Model
from flowgraph.plan.cost.region import Order

MOST_FOR_ALL_ORDERS = 10


class Priced(NamedTuple):
    seconds: float
    order: Order


def cheapest(model: Model, given: Order) -> Priced:
    """The given order stands unless another is clearly better."""
    search = _of_all if len(model.region.inputs) <= MOST_FOR_ALL_ORDERS else _greedily
    seconds, best = model.seconds(given), search(model)
    return best if best and best.seconds < 0.95 * seconds else Priced(seconds, given)


def _of_all(model: Model) -> Priced | None:
    """Dynamic programming: the best tree for a set of inputs joins those of two parts of it."""
    best = {1 << each: Priced(0, each) for each in range(len(model.region.inputs))}
    for inputs in range(model.region.everything + 1):
        found = [each for parts in _splits(inputs) for each in _joined(model, best, *parts)]
        if found:
            best[inputs] = min(found, key=lambda each: each.seconds)
    return best.get(model.region.everything)


def _greedily(model: Model) -> Priced | None:
    """Always make the join that gives the fewest rows."""
    trees = {1 << each: Priced(0, each) for each in range(len(model.region.inputs))}
    ways = cache(lambda a, b: [(a, b, each) for each in _joined(model, trees, a, b)])
    while len(trees) > 1:
        found = [way for pair in combinations(trees, 2) for way in ways(*pair)]
        if not found:
            return None
        a, b, best = min(found, key=lambda each: (model.rows(each[0] | each[1]), each[2].seconds))
        del trees[a], trees[b]
        trees[a | b] = best
    return trees[model.region.everything]


def _splits(inputs: int) -> Iterator[tuple[int, int]]:
    part = inputs
    while (part := part - 1 & inputs) > inputs ^ part:
        yield inputs ^ part, part


def _joined(model: Model, best: dict[int, Priced], a: int, b: int) -> Iterator[Priced]:
    if a in best and b in best:
        for left, right, resident in model.ways(a, b):
            seconds = best[a].seconds + best[b].seconds + model.join(left, right, resident)
            yield Priced(seconds, (best[left].order, best[right].order, resident))
