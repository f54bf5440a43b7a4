"""Users' processes and operators carry on from a checkpoint."""

import enum
import random
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field, make_dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pyarrow as pa
import pydantic
import pytest
import shapely

import flowgraph as fg
from flowgraph.core.calling import UserCode
from flowgraph.core.classes import Classes
from flowgraph.core.errors import CheckpointError
from flowgraph.core.packing import Packer
from flowgraph.core.time import END, SECOND
from flowgraph.operators.applied import Applied
from flowgraph.operators.keyed import Keyed
from tests.support import TIMESTAMP, at, round_trip, stored

ROWS = pa.schema({"ts": TIMESTAMP, "truck": pa.float64(), "speed": pa.int64()})


class Mode(enum.Enum):
    IDLE, BUSY = 1, 2


class Lights(enum.IntFlag):
    LEFT, RIGHT = 1, 2


class Fix(NamedTuple):
    lon: float
    lat: float


class Doubled(msgspec.Struct, kw_only=True):
    n: int

    def __post_init__(self):
        self.n *= 2


@dataclass(frozen=True, slots=True)
class Leg:
    ends: tuple
    mode: Mode = Mode.IDLE


class Order(pydantic.BaseModel, extra="allow"):
    price: Decimal = pydantic.Field(alias="Price")
    notes: list[str] = []


def keyed(make, at_once=True, key=(1,)):
    code = UserCode(make, "process", None, {"said": str}, True, True)
    return Keyed(code, ROWS, 0, key, at_once, None)


def step(operator, rows=(), watermark=0):
    batches = [fg.Batch.of(list(map(pa.array, zip(*rows), ROWS.types)))] if rows else []  # noqa: B905
    output = [each for batch in batches for each in operator.on_batch(0, batch)]
    output += operator.on_step([watermark])
    return [said for batch in output for said in batch.column(0).to_pylist()]


class Holder(fg.Process):
    def on_row(self, row):
        yield (repr({name: each for name, each in vars(self).items() if name != "_seat"}),)


def after_restart(change, kind=Holder, later=None):
    """The process, once `change` has been made to it at its row and the flow has restarted."""
    made = []
    old = keyed(lambda: made.append(kind()) or made[-1])
    step(old, [(0, 1.0, 0)])
    change(made[-1])
    round_trip(old, keyed(lambda: made.append((later or kind)()) or made[-1]))
    return made[-1]


VALUES = [
    *(None, True, -(2**63), 2**64, -(10**5000), float("nan"), -0.0, "é", b"\0", bytearray(b"a")),
    *([1, [2.0]], [0.5] * 20, (1, ("list", 2)), {3}, frozenset({(1, 2)}), deque([1, 2], 3)),
    *({1: "a", (2, 3): None, None: {}, at(0): 1}, Counter("aab"), OrderedDict(b=1, a=2)),
    *(defaultdict(list, a=[1]), defaultdict(Mode), SimpleNamespace(a=1), range(1, 9, 2)),
    *(at(0.000001), datetime(2024, 1, 1), date.min, time(1, 2), timedelta(-1, 2, 3)),
    datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Rome"), fold=1),
    datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=2), "EET")),
    *(Decimal("1.50"), Fraction(1, 3), 1j, UUID(int=7), Path("a/b"), shapely.Point(1, 2)),
    *(Mode.BUSY, Lights.LEFT | Lights.RIGHT, Fix(1, 2), Doubled(n=1), Leg((Fix(1, 2), at(0)))),
    Order(Price="1.5", extra=(1, 2)),
    *(np.arange(6, dtype="f4").reshape(2, 3).T, np.array(["a", "bc"]), np.zeros((0, 2))),
    *(np.float64(1.5), np.int8(3), np.datetime64("2024-01-01"), np.True_),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda each: type(each).__name__)
def test_a_value_comes_back_with_its_type(value):
    back = after_restart(lambda process: setattr(process, "value", value)).value
    assert type(back) is type(value)
    assert back == value if type(value) is int else repr(back) == repr(value)


def test_the_stored_format_stays_as_it_is():
    tree = Packer(classes := Classes()).pack([(1, 2**64), {"a": Fix(1, 2)}, deque([Mode.BUSY], 3)])
    assert tree == [
        "list",
        ["tuple", 1, ["int", "0x10000000000000000"]],
        ["dict", ["list", "a"], ["list", [0, 1, 2]]],
        ["deque", ["list", [1, "BUSY"]], 3],
    ]
    assert classes.save() == [[__name__, "Fix", "lon", "lat"], [__name__, "Mode"]]
    assert list(keyed(Holder).save()) == ["pile", "count", "newest", "attributes", "journal"]


def test_an_object_under_two_names_is_still_one():
    def change(process):
        process.trips = [[1], [2]]
        process.current, process.next = process.trips[1], process.on_row

    back = after_restart(change)
    assert back.current is back.trips[1]
    assert back.next == back.on_row


class Configured(Holder):
    transient = ("lock",)

    def __init__(self, limit, client):
        self.limit, self.client, self.post, self.lock = (
            limit,
            client,
            client.acquire,
            threading.Lock(),
        )
        self.count, self.first = 0, True
        self.recent = defaultdict(lambda: deque(maxlen=limit))


def test_settings_are_those_of_the_new_run_and_state_is_the_old():
    def change(process):
        process.count += 1
        process.recent["a"].append(1)
        del process.first

    old, new = threading.Lock(), threading.Lock()
    back = after_restart(change, lambda: Configured(2, old), lambda: Configured(3, new))
    assert (back.limit, back.client, back.post, back.count) == (3, new, new.acquire, 1)
    assert (back.recent["a"], back.recent["b"].maxlen) == (deque([1]), 3)
    assert not hasattr(back, "first")


def test_a_process_may_save_itself():
    class Own(Holder):
        def __init__(self):
            self.random = random.Random(1)

        def save(self):
            return self.random.getstate()

        def restore(self, saved):
            self.random.setstate(saved)
            self.restored = self.key

    twin = random.Random(1)
    back = after_restart(lambda process: process.random.random() + twin.random(), Own)
    assert (back.random.random(), back.restored) == (twin.random(), 1.0)


def circular():
    (items := []).append(items)
    return items


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ([threading.Lock()], "holds a lock"),
        (lambda: 0, "holds a function"),
        (np.array([None]), "holds a NumPy array of object"),
        (defaultdict(lambda: 0), "holds a function"),
        (circular(), "contains itself"),
    ],
)
def test_what_cannot_be_stored_is_refused_by_name(value, problem):
    with pytest.raises(CheckpointError, match=rf"Holder .*: odd {problem}.*transient = \['odd'\]"):
        after_restart(lambda process: setattr(process, "odd", value))


def test_a_class_is_never_imported_and_may_gain_a_field(monkeypatch):
    def define(*more):
        kind = make_dataclass("Trip", ["km", *more])
        kind.__module__ = "trips"
        monkeypatch.setitem(sys.modules, "trips", SimpleNamespace(Trip=kind))
        return kind

    old = keyed(Holder)
    step(old, [(0, 1.0, 0)])
    [seat] = old._seats.values()
    seat.process.trip = define()(5)
    saved = stored(old.save())
    define(("stops", list, field(default_factory=list)))
    (new := keyed(Holder)).restore(saved)
    assert step(new, [(1, 1.0, 0)]) == ["{'trip': Trip(km=5, stops=[])}"]
    define("driver")
    with pytest.raises(CheckpointError, match=r"its trip .*new field driver has no default"):
        keyed(Holder).restore(saved)
    for module, name in [("this", "Trip"), ("subprocess", "Popen")]:
        saved["attributes"]["classes"] = [[module, name, "km"]]
        with pytest.raises(CheckpointError, match=f"has not loaded a class {module}.{name}"):
            keyed(Holder).restore(saved)
    assert "this" not in sys.modules


class Driver(fg.Process):
    def __init__(self):
        self.rows, self.total = deque(maxlen=2), 0

    def on_row(self, row):
        yield (f"{self.key} {self.total} {self.rows} {row in self.rows}",)
        self.rows.append(row)
        self.total += row.speed
        self.set_timer(f"{1 + row.speed}s", "ab"[row.speed % 2])
        if not row.speed:
            self.forget()

    def on_timer(self, name):
        yield (f"{self.key} {name} {self.now} {self.total}",)
        self.total += 1
        if self.total % 5 == 0:
            self.forget()

    def on_end(self):
        yield (f"{self.key} ends {self.now} {self.total}",)


@pytest.mark.parametrize("key", [(1,), (), (1, 2)])
@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_a_restart_after_any_step_changes_nothing(seed, at_once, key):
    rng, now, said = random.Random(seed), 0, 0
    steady, restarted = keyed(Driver, at_once, key), keyed(Driver, at_once, key)
    for count in range(60):
        trucks = rng.choices([None, float("nan"), *map(float, range(8))], k=rng.randrange(5))
        rows = [((now := now + rng.randrange(2)) * SECOND, t, rng.randrange(8)) for t in trucks]
        watermark = END if count == 59 else (now - 3) * SECOND
        expected = step(steady, rows, watermark)
        assert step(restarted, rows, watermark) == expected
        said += len(expected)
        if count % (1 + 3 * seed):
            restarted.save()
        else:
            restarted = round_trip(restarted, keyed(Driver, at_once, key))
    assert said > 100
    assert not restarted.save()["journal"]


def test_a_checkpoint_follows_the_keys_that_were_called():
    operator = keyed(Driver)
    step(operator, [(0, float(truck), 1) for truck in range(1000)])
    known, written = operator.save()["journal"], 0
    for truck in range(200):
        step(operator, [(0, float(truck), 1)])
        journal = operator.save()["journal"]
        written += sum(each.size for each in journal if each not in known)
        known = journal
    assert written < 200 * 5
    assert len(known) < 9
    step(operator, [(0, float(truck), 0) for truck in range(2000)])
    assert not operator.save()["journal"]


class Total(fg.Operator):
    def __init__(self):
        self.total = np.zeros(1, np.int64)

    def on_batch(self, port, batch):
        self.total += batch.size
        yield fg.Batch.of([pa.array(self.total.copy())])


class Listed(Total):
    kept = ("total",)


class Saving(Total):
    def save(self):
        return int(self.total[0])

    def restore(self, saved):
        self.total[0] = saved


def applied(make):
    return Applied(UserCode(make, "own"), pa.schema({"n": pa.int64()}), True)


@pytest.mark.parametrize("kind", [Total, Listed, Saving])
@pytest.mark.parametrize("made_once", [True, False])
def test_a_users_operator_carries_on(kind, made_once):
    old, new = (applied((lambda own=own: own) if made_once else kind) for own in (kind(), kind()))
    step(old, [(0, 1.0, 0)] * 3)
    assert step(round_trip(old, new), [(0, 1.0, 0)]) == [4]


def test_an_operator_that_cannot_be_saved_is_refused():
    class Opaque(Total):
        def __init__(self):
            self.state = [threading.Lock()]

    class Half(Total):
        def save(self):
            return 1

    with pytest.raises(CheckpointError, match=r"Opaque .* state holds a lock.* a save\(\)"):
        applied(Opaque).save()
    with pytest.raises(CheckpointError, match=r"Half .* only one of"):
        applied(Half).save()
    with pytest.raises(CheckpointError, match=r"Total cannot carry on"):
        round_trip(applied(Saving), applied(Total))
