"""A scorecard for the choice of join order, and a five-way join in whatever order it is written."""

import gc
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import permutations
from math import inf
from random import Random
from statistics import correlation, median
from typing import NamedTuple
from unittest.mock import patch

import duckdb
import numpy as np

import flowgraph as fg
from benchmarks.harness import OURS, Bench, Goal, difference, print_table
from benchmarks.join_queries import FIVE_WAY, QUERIES, Query, any_order, shop
from benchmarks.trial import Rows, percentile
from flowgraph.plan.cost.arranged import Arranged
from flowgraph.plan.cost.chooser import ORDERS, Chooser
from flowgraph.plan.cost.model import Model
from flowgraph.plan.cost.region import Order
from flowgraph.plan.cost.statistics import Statistics
from flowgraph.plan.graph import Graph
from flowgraph.runtime import replanning

SAMPLED_PLANS, NEAREST_RIVALS, WRITTEN_ORDERS = 10, 3, 24
SHARES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1.0)
COLOURS = "🟦🟧🟩🟪🟥🟨🟫⬛⬜"
Orders = dict[str, Order]


class Run(NamedTuple):
    seconds: float
    rows: dict[int, float]
    """What each join gave, by its set of inputs."""


def run(bench: Bench) -> None:
    if OURS not in bench.only:
        return
    shopping = Shopping(bench)
    shopping.time(FIVE_WAY, {})  # Loads the kernels.
    gc.collect()
    gc.freeze()  # Or a collection of the libraries' objects would fall on some run.
    goals = [*scorecard(shopping), five_way(shopping)]
    gc.unfreeze()
    picture(shopping)
    print_table(["Goal", "Target", "Measured", ""], [goal.cells() for goal in goals])


class Shopping:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.tables = bench, shop(bench.scale(500_000))
        self._answers: dict[str, Rows] = {}

    def flow(self, query: Query) -> fg.Flow:
        flow = fg.Flow()
        for name in query.tables.split():
            flow.source(name, self.tables[name])
        flow.sql(query.sql)
        return flow

    def best_of(self, trials: Sequence[tuple[Query, Orders]], runs: int = 2) -> list[Run]:
        """In rounds, so that a slow spell of the machine does not strike all runs of one."""
        rounds = [
            [self.time(*each) for each in trials] for _ in range(1 if self.bench.quick else runs)
        ]
        return [min(each, key=lambda run: run.seconds) for each in zip(*rounds, strict=True)]

    def time(self, query: Query, orders: Orders) -> Run:
        """The CPU time of all threads, with that of planning unless the order is given."""
        flow = self.flow(query)
        flow._notes[ORDERS] = dict(orders)
        with patch.object(replanning, "FIRST_LOOK", inf) if orders else nullcontext():
            start = time.process_time()
            flow.run_sync()
            seconds = time.process_time() - start
        answer = [tuple(row.values()) for row in flow["q1"].to_dicts()]
        if how := difference(answer, self._answer(query)):
            print(f"\n- WRONG ANSWER to {query.sql}: {how}")
            self.bench.faulty = True
        network = flow._run.engine and flow._run.engine.conductor.network
        assert network
        [(top, _)] = replanning.regions(network)
        return Run(seconds, {e.left | e.right: e.rows[2] for e in replanning.counted(network, top)})

    def _answer(self, query: Query) -> Rows:
        if query.sql not in self._answers:
            with duckdb.connect() as batch:
                for name, table in self.tables.items():
                    batch.register(name, table)
                self._answers[query.sql] = batch.sql(query.sql).fetchall()
        return self._answers[query.sql]

    def plan(self, query: Query) -> tuple[Arranged, Model]:
        chooser, queries = Chooser({}, Statistics()), self.flow(query)._catalog.views
        nodes = Graph(queries, by_cost=chooser.order_joins).nodes
        [top] = (each for each in nodes if isinstance(each, Arranged))
        assert top.region
        return top, chooser.model(top.region)


def rank_correlation(a: list[float], b: list[float]) -> float:
    return correlation(*np.argsort(np.argsort([a, b])).tolist())


def scorecard(shopping: Shopping) -> list[Goal]:
    table, correlations, ratios, all_errors = [], [], [], []
    for name in shopping.bench.chosen(QUERIES):
        query, random = QUERIES[name], Random(name)
        top, model = shopping.plan(query)
        drawn = list(dict.fromkeys(filter(None, (any_order(model, random) for _ in range(300)))))
        sampled, rivals = drawn[:SAMPLED_PLANS], sorted(drawn, key=model.seconds)[:NEAREST_RIVALS]
        orders = dict.fromkeys([top.order, *sampled, *rivals])
        timed = shopping.best_of([(query, {top.key: order}) for order in orders])
        runs = dict(zip(orders, timed, strict=True))
        true = {inputs: rows for each in runs.values() for inputs, rows in each.rows.items()}
        pairs = ((max(1, model.rows(inputs)), max(1, rows)) for inputs, rows in true.items())
        errors = [max(pair) / min(pair) for pair in pairs]
        seconds, chosen = [each.seconds for each in runs.values()], runs[top.order].seconds
        costs, times = ([model.seconds(e) for e in sampled], [runs[e].seconds for e in sampled])
        correlations.append(rank_correlation(costs, times))
        ratios.append(chosen / min(seconds))
        all_errors += errors
        figures = median(errors), max(errors), correlations[-1], ratios[-1], max(seconds) / chosen
        table.append([name, f"{chosen * 1e3:.0f}", *(f"{each:.2f}" for each in figures)])
    print(f"\n## Join orders over {len(shopping.tables['sales']):,} sales")
    head = ["Median error", "Worst error", "Correlation", "Chosen / best", "Worst / chosen"]
    print_table(["", "Chosen, ms", *head], table)
    print(
        f"\nRow estimates of {len(all_errors)} joins are off by {median(all_errors):.2f}x at the "
        f"median, {percentile(all_errors, 90):.2f}x at the 90th percentile and "
        f"{max(all_errors):.2f}x at most."
    )
    near = 100 * sum(each <= 1.5 for each in ratios) / len(ratios)
    return [
        Goal(
            "Rank correlation of cost with time, mean", float(np.mean(correlations)), 0.8, unit=""
        ),
        Goal("Queries whose plan is within 1.5x of the best", near, 90, unit="%"),
    ]


def five_way(shopping: Shopping) -> Goal:
    orders = Random(5).sample(list(permutations(FIVE_WAY.tables.split())), WRITTEN_ORDERS)
    written = [replace(FIVE_WAY, tables=" ".join(each)) for each in orders]
    seconds = [each.seconds for each in shopping.best_of([(query, {}) for query in written], 3)]
    print(
        f"\nWritten in {len(orders)} orders, the five-way join takes {min(seconds) * 1e3:.0f} to "
        f"{max(seconds) * 1e3:.0f} ms, planning included."
    )
    return Goal(
        "Five-way join, slowest order over fastest", max(seconds) / min(seconds), at_most=1.5
    )


def picture(shopping: Shopping) -> None:
    print("\n## The chosen plan, by the share of sales (down) and of customers (across) kept\n")
    plans: dict[str, str] = {}
    for sales in SHARES:
        line = ""
        for customers in SHARES:
            where = f"amount < {100 * sales} AND age < {20 + 60 * customers} AND price > 20"
            top, _ = shopping.plan(Query("sales customers products", where))
            line += plans.setdefault(top.detail, COLOURS[min(len(plans), len(COLOURS) - 1)])
        print(f"    {sales:6.1%} {line}")
    print(f"\nAcross: {', '.join(f'{each:.1%}' for each in SHARES)}. [x] is resident.\n")
    print(*(f"- {colour} `{plan}`" for plan, colour in plans.items()), sep="\n")
