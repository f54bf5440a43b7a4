"""A shop whose data is skewed and correlated, and joins over it."""

import functools
from dataclasses import dataclass
from itertools import combinations
from random import Random

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flowgraph.plan.cost.model import Model
from flowgraph.plan.cost.region import Order, covered


@functools.cache
def shop(sales: int) -> dict[str, pa.Table]:
    """Low ids are the frequent ones: gold customers, cheap products and large cities."""
    random = np.random.default_rng(8)
    people, items, shops, towns = sales // 10, sales // 50, 500, 1000

    def skewed(values: int, rows: int, power: float = 1.0) -> NDArray[np.int64]:
        weights = 1 / np.arange(1, values + 1) ** power
        return random.choice(values, rows, p=weights / weights.sum())

    def shuffled(**columns: object) -> pa.Table:
        table = pa.table(columns)
        return table.take(random.permutation(len(table)))

    def rank(rows: int) -> NDArray[np.float64]:
        return np.arange(rows) / rows

    home, buyer = skewed(towns, people), skewed(people, sales, 0.9)
    at_home = random.random(sales) < 0.7
    product, amount = skewed(items, sales), random.random(sales) * 100
    returned = random.choice(sales, sales // 8, replace=False, p=amount**3 / (amount**3).sum())
    return {
        "sales": pa.table(
            {
                "id": np.arange(sales),
                "customer": buyer,
                "product": product,
                "store": np.where(at_home, home[buyer] % shops, random.integers(0, shops, sales)),
                "day": np.arange(sales) * 365 // sales,
                "amount": amount,
            }
        ),
        "customers": shuffled(
            id=np.arange(people),
            city=home,
            tier=np.array(["gold", "silver", "plain"])[np.digitize(rank(people), [0.02, 0.2])],
            age=20 + 60 * random.random(people),
        ),
        "products": shuffled(
            id=np.arange(items),
            category=np.arange(items) * 20 // items,
            price=100 * rank(items) + random.random(items),
        ),
        "stores": shuffled(id=np.arange(shops), city=np.arange(shops), area=random.random(shops)),
        "cities": shuffled(
            id=np.arange(towns), country=np.arange(towns) // 50, size=1 - rank(towns)
        ),
        "returns": shuffled(sale=returned, refund=amount[returned] * random.random(len(returned))),
        "reviews": shuffled(
            product=skewed(items, items * 2, 0.3),
            customer=skewed(people, items * 2, 0.5),
            stars=random.random(items * 2) * 5,
        ),
    }


_VALUES = {
    "sales": "amount",
    "customers": "age",
    "products": "price",
    "stores": "area",
    "cities": "size",
    "returns": "refund",
    "reviews": "stars",
}
_KEYS = {
    ("sales", "customers"): "sales.customer = customers.id",
    ("sales", "products"): "sales.product = products.id",
    ("sales", "stores"): "sales.store = stores.id",
    ("sales", "returns"): "sales.id = returns.sale",
    ("customers", "cities"): "customers.city = cities.id",
    ("products", "reviews"): "products.id = reviews.product",
}


@dataclass(frozen=True)
class Query:
    tables: str
    where: str

    @property
    def sql(self) -> str:
        """It reads a column of every table, as a wide report would."""
        tables = self.tables.split()
        means = ", ".join(f"avg({each}.{_VALUES[each]})" for each in sorted(tables))
        keys = [text for pair, text in _KEYS.items() if set(pair) <= set(tables)]
        where = " AND ".join([*keys, self.where])
        return f"SELECT count(*), {means} FROM {', '.join(tables)} WHERE {where}"


FIVE_WAY = Query(
    "sales customers products stores cities", "country = 7 AND price < 40 AND area < 0.5"
)
QUERIES = {
    "few customers, many sales": Query("sales customers products", "tier = 'gold' AND price > 60"),
    "many customers, few sales": Query("sales customers products", "tier = 'plain' AND price < 2"),
    "correlated conditions": Query(
        "sales products stores", "category = 0 AND price < 5 AND area < 0.3"
    ),
    "one day": Query("sales customers products stores", "day = 300"),
    "a chain": Query("sales customers cities products", "country = 12"),
    "large cities": Query("sales customers cities stores", "size > 0.99 AND area < 0.1"),
    "two large tables": Query("sales returns customers products", "refund > 90"),
    "correlated across a join": Query("sales returns customers", "amount < 40 AND age < 70"),
    "many to many": Query("sales products reviews customers", "stars > 4.5 AND tier = 'silver'"),
    "a cycle": Query("sales customers stores products", "customers.city = stores.city"),
    "five tables": FIVE_WAY,
    "six tables": Query(
        "sales returns customers cities products stores", "category > 3 AND country < 2"
    ),
}


def any_order(model: Model, random: Random) -> Order | None:
    """One of those that the planner could choose, or None if the draw leads nowhere."""
    trees: list[Order] = list(range(len(model.region.inputs)))
    while len(trees) > 1:
        by_inputs = {covered(each): each for each in trees}
        if not (ways := [way for pair in combinations(by_inputs, 2) for way in model.ways(*pair)]):
            return None
        left, right, resident = random.choice(ways)
        joined = by_inputs.pop(left), by_inputs.pop(right), resident
        trees = [*by_inputs.values(), joined]
    return trees[0]
