"""Runs a scenario's queries in one flow, and compares each view with DuckDB after every step, and
with the same view of a flow whose optimizer is off.
"""

import asyncio
import re
import traceback
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby, product
from random import Random

import duckdb
import pyarrow as pa

import flowgraph as fg
from tests.random_queries.queries import make_query
from tests.random_queries.replans import any_orders, replan
from tests.random_queries.tables import STEPS, make_events, make_tables
from tests.support import T0, assert_same, tuples

_END = 2 * 10**18
_PATIENCE = 120
_SETTINGS = {"threads": 1, "memory_limit": "1GB", "autoinstall_known_extensions": False}
_UNSUPPORTED = "With outer joins, a subquery cannot be used in ON"


@dataclass(frozen=True)
class Scenario:
    tables: list
    events: list
    queries: list

    def __str__(self):
        scripts = "\n".join(f"{each.script}\n-- batch: {each.batch}" for each in self.queries)
        tables = [each for each in self.tables if each.name in scripts]
        events = [
            f"{e.step}: {'delete from' if e.deletes else 'send to'} {e.table} {_show(e.row)}"
            for e in self.events
            if e.table in scripts
        ]
        return "\n".join([scripts, *map(str, tables), *events[:30]])


def _show(row):
    return " ".join(f"{name}={value}" for name, value in row.items())


def make_scenario(seed, number, queries):
    random = Random(f"{seed} {number}")
    tables = make_tables(random)
    events = make_events(random, tables)
    return Scenario(tables, events, [make_query(f"v{n}", tables, random) for n in range(queries)])


@dataclass(frozen=True)
class Fault:
    kind: str
    query: str | None
    """None if it cannot be told which query is the cause."""
    detail: str


@dataclass
class Outcome:
    faults: list = field(default_factory=list)
    skipped: dict = field(default_factory=dict)
    """For each query that got no verdict, why."""
    counts: Counter = field(default_factory=Counter)


class Oracle:
    """DuckDB, with the rows that have been accepted so far."""

    def __init__(self):
        self._duck = duckdb.connect(config=_SETTINGS)
        self._duck.execute("SET TimeZone = 'UTC'; PRAGMA disable_optimizer")

    def load(self, table, rows, watermark):
        self._duck.register("given", pa.Table.from_pylist(rows, table.schema))
        columns = (
            f"make_timestamp(epoch_us({name})) AS {name}" if type_ == "time" else name
            for name, type_ in table.columns.items()
        )
        self._duck.execute(
            f"CREATE OR REPLACE TABLE {table.name} AS SELECT {', '.join(columns)} FROM given"
        )
        self._duck.execute(f"SET VARIABLE {table.name} = {watermark}::BIGINT")

    def ask(self, query):
        return self._duck.execute(query).fetchall()

    def ask_optimized(self, query):
        self._duck.execute("PRAGMA enable_optimizer")
        try:
            return self.ask(query)
        finally:
            self._duck.execute("PRAGMA disable_optimizer")


class Model:
    """What a table should hold."""

    def __init__(self, table):
        self.table, self.rows, self.clock = table, {}, T0.timestamp()

    def take(self, event):
        """Whether the row is accepted."""
        if event.deletes:
            self.rows.pop(event.row["id"], None)
            return True
        if self.table.kind == "growing":
            self.clock = max(self.clock, time := event.row["ts"].timestamp())
            if time < self.clock - self.table.lateness:
                return False
        self.rows[event.row.get("id", len(self.rows))] = event.row
        return True

    def load_into(self, oracle, ended):
        ended = ended or self.table.kind == "finite"
        watermark = _END if ended else int((self.clock - self.table.lateness) * 10**6)
        oracle.load(self.table, list(self.rows.values()), watermark)


class Trial:
    def __init__(self, scenario, oracle):
        self._scenario, self._oracle, self._flow = scenario, oracle, fg.Flow()
        self._plain = fg.Flow(optimize=False)
        self._models = {table.name: Model(table) for table in scenario.tables}
        self._open, self._answers, self.outcome = {}, {}, Outcome()

    async def run(self):
        try:
            self._define()
            async with asyncio.timeout(_PATIENCE):
                with any_orders(Random(len(self._scenario.events))):
                    await self._play()
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            detail = "".join(traceback.format_exception(error, limit=-4))
            self._fail(f"{type(error).__name__} in {place.name}", None, detail)
        return self.outcome

    def _define(self):
        for table, flow in product(self._scenario.tables, (self._flow, self._plain)):
            if table.kind == "finite":
                events = [each for each in self._scenario.events if each.table == table.name]
                self._models[table.name] = model = Model(table)
                rows = pa.Table.from_pylist([e.row for e in events if model.take(e)], table.schema)
                flow.source(table.name, rows, batch_size=table.batch_size)
            elif table.is_keyed:
                flow.input(table.name, table.schema, primary_key="id")
            else:
                flow.input(table.name, table.schema, lateness=f"{table.lateness}s")
        for query in self._scenario.queries:
            try:
                self._flow.sql(query.script)
                self._plain.sql(query.script)
                self._open[query.name] = query
            except fg.SqlError as error:
                cause = str(error).splitlines()[0].partition(": ")[2]
                if cause.startswith(_UNSUPPORTED):
                    self.outcome.skipped[query.name] = f"refused: {_UNSUPPORTED}"
                else:
                    self._fail(f"refused: {re.sub(r'[0-9]', '', cause)[-50:]}", query.name, cause)

    async def _play(self):
        flow, plain = self._flow, self._plain
        followers = {
            name: asyncio.create_task(_follow(flow[name].subscribe())) for name in self._open
        }
        try:
            async with flow, plain:
                for table in self._scenario.tables:
                    if table.kind == "growing":
                        await flow.input(table.name).advance(T0)
                        await plain.input(table.name).advance(T0)
                for step in range(STEPS + 1):
                    await self._send([each for each in self._scenario.events if each.step == step])
                    self.outcome.counts["join orders replaced"] += await replan(flow, Random(step))
                    await flow.sync()
                    await plain.sync()
                    if step:
                        self._compare(f"step {step}")
            self._compare("the end", ended=True)
            for name in list(self._open):
                self._check_changes(name, *await followers[name])
        finally:
            for each in followers.values():
                each.cancel()
            await asyncio.gather(*followers.values(), return_exceptions=True)
        fired = flow._run.engine.conductor.network.job.graph.fired.values()
        self.outcome.counts.update(f"queries changed by {rule}" for each in fired for rule in each)
        if errors := flow.errors.rows() + plain.errors.rows():
            self._fail("row errors", None, str(errors[:2]))

    async def _send(self, events):
        for (name, deletes), alike in groupby(events, lambda each: (each.table, each.deletes)):
            if (model := self._models[name]).table.kind == "finite":
                continue
            run = list(alike)
            accepted = sum(map(model.take, run))
            for input_ in (self._flow.input(name), self._plain.input(name)):
                if deletes:
                    for each in run:
                        await input_.delete(each.row["id"])
                else:
                    receipt = await input_.send_many([each.row for each in run])
                    assert tuple(receipt) == (accepted, len(run) - accepted)

    def _compare(self, when, ended=False):
        for model in self._models.values():
            model.load_into(self._oracle, ended)
        for name, query in list(self._open.items()):
            on, off = (tuples(each[name].to_arrow()) for each in (self._flow, self._plain))
            self.outcome.counts["comparisons with the optimizer off"] += 1
            if difference := _difference(on, off, query.is_ordered):
                self._fail("the optimizer changed rows", name, f"at {when}: {difference}")
            elif ended or query.is_known_at_each_step:
                try:
                    self._compare_view(query, when, ended)
                except duckdb.Error as error:
                    self._skip(name, f"DuckDB failed: {str(error).splitlines()[0][:70]}")

    def _compare_view(self, query, when, ended):
        # At the end the rows are those of the last step, and only the clocks have moved.
        if not ended or "getvariable" in query.batch or query.name not in self._answers:
            self._answers[query.name] = self._oracle.ask(query.batch)
        found, expected = tuples(self._flow[query.name].to_arrow()), self._answers[query.name]
        self.outcome.counts["comparisons"] += 1
        self.outcome.counts["comparisons with rows"] += bool(expected)
        if difference := _difference(found, expected, query.is_ordered):
            if _difference(found, self._oracle.ask_optimized(query.batch), query.is_ordered):
                self._fail("wrong rows", query.name, f"at {when}, ours and DuckDB's: {difference}")
            else:
                self._skip(query.name, "DuckDB agrees only with its optimizer on")

    def _check_changes(self, name, added, removed):
        view = self._flow[name]
        if view.grows and removed:
            self._fail("a growing view retracted", name, str(removed[:3]))
        elif difference := _difference(added, tuples(view.to_arrow()) + removed):
            self._fail("changes do not add up", name, difference)

    def _fail(self, kind, name, detail):
        self._open.pop(name, None)
        self.outcome.faults.append(Fault(kind, name, detail))

    def _skip(self, name, reason):
        del self._open[name]
        self.outcome.skipped[name] = reason


async def _follow(subscription):
    rows = {1: [], -1: []}
    async for change in subscription:
        for *row, diff in tuples(change.to_arrow()):
            rows[diff].append(tuple(row))
    return rows[1], rows[-1]


def _difference(found, expected, ordered=False):
    if found == expected or (
        not ordered and Counter(map(repr, found)) == Counter(map(repr, expected))
    ):
        return None
    try:
        assert_same(found, expected, ordered)
    except AssertionError as error:
        return f"{len(found)} and {len(expected)} rows; {str(error)[:600]}"
    return None


def check(scenario, oracle):
    return asyncio.run(Trial(scenario, oracle).run())
