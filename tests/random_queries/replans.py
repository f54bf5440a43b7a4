"""Join orders by chance rather than by cost, and changes of order on demand."""

from unittest.mock import patch

from benchmarks.join_queries import any_order
from flowgraph.plan.cost import chooser
from flowgraph.plan.cost.search import Priced


def any_orders(random):
    """Meanwhile, an order drawn at random is taken to cost nothing."""

    def drawn(model, given):
        return Priced(-1, any_order(model, random) or given)

    return patch.object(chooser, "cheapest", drawn)


async def replan(flow, random):
    """Give every region another order that it can take. Returns how many did."""
    engine = flow._run.engine
    replanner = engine.conductor.replanner
    before, replanner.is_due = replanner.made, True
    with any_orders(random):
        engine.conductor.poke()
        await engine.until(lambda: not replanner.is_due)
    return replanner.made - before
