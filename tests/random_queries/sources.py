"""FROM clauses: tables and their joins, and streams with the windows that DuckDB works out."""

from dataclasses import dataclass, field, replace

from tests.random_queries.choices import part
from tests.random_queries.draft import UNKNOWN_CLOCK, Scope, Value, batch, either, listed
from tests.random_queries.expressions import SIGNS, condition, key

SECOND = 10**6
WHERE, KEYS = "\x04\x05"
"""Stand for the query's condition and its keys, in the twin of a window that depends on them."""
_KINDS = ["", "", "LEFT", "LEFT", "SEMI", "ANTI", "RIGHT", "FULL"]


@dataclass(frozen=True)
class Window:
    """DuckDB's rows have `w`, which tells the windows apart, and their edges `w0` and `w1`."""

    kind: str
    size: int = 1
    slide: int = 1

    def __str__(self):
        size, slide = self.size // 1000, self.slide // 1000
        return {
            "instant": "",
            "tumbling": f", {size}",
            "hopping": f", {size}, slide => INTERVAL {slide} MILLISECOND",
            "sessions": f", gap => {size}",
            "rows": f", rows => {self.size}",
        }[self.kind]

    def clock_after(self, clock):
        """The start of the first window that is still open."""
        if self.kind in ("sessions", "rows"):
            return UNKNOWN_CLOCK
        return f"((({clock} - {self.size}) // {self.slide} + 1) * {self.slide})"


@dataclass(frozen=True)
class Source:
    sql: str
    values: list[Value]
    clock: str | None = None
    """If the first of `values` is an event time."""
    window: Window | None = None
    alias: str = ""
    """Of the table that has the window's columns."""
    shown: list[str] = field(default_factory=list)
    """Conditions by which DuckDB leaves out the rows that must still wait."""
    times_may_meet: bool = True
    """False where a condition on two times would be taken as a time bound."""


@part
def table(draft, relation):
    rows, alias = relation(), draft.fresh("a")
    return Source(f"{rows.sql} {alias}", rows.values(alias), rows.clock)


@part
def _on(draft, left, right, tables=()):
    tests = []
    for _ in range(draft.pick([1, 1, 1, 1, 2, 0])):
        if left and (others := Scope(right).of((ours := key(draft, Scope(left))).type)):
            signs = ["="] * 4 + ["IS NOT DISTINCT FROM"] + SIGNS[:2] * (ours.type != "list")
            tests.append(f"({ours} {draft.pick(signs)} {draft.pick(others)})")
    if draft.chance(0.35):
        tests.append(condition(draft, Scope([*left, *right], tables, [*left, *right])))
    return tests


def _joined(left, kind, right, tests):
    sql = f"{left.sql} {kind} JOIN {right.sql} ON {' AND '.join(tests) or 'true'}"
    values = left.values + right.values * (kind not in ("SEMI", "ANTI"))
    return replace(left, sql=sql, values=values)


def _band(draft, left, right):
    low = draft.pick([0, -1, -3, 1])
    high, a, b = low + draft.pick([2, 1, 4]), left.values[0], right.values[0]
    first, last = (f"INTERVAL ({each}) SECOND" for each in (low, high))
    if draft.chance(0.4):
        return f"{b} - {a} > {first} AND {a} + {last} > {b}", low * SECOND + 1, high * SECOND - 1
    return f"{b} BETWEEN {a} + {first} AND {a} + {last}", low * SECOND, high * SECOND


def _as_of(draft, left, right, ours, theirs):
    """Of the right row only the key and the time are read, since other rows may tie with it."""
    tests, seen = [f"{ours} {draft.pick(['>=', '>', '<=', '<'])} {theirs}"], [theirs]
    mine, others = Scope(left.values).of("int"), Scope(right.values).of("int")
    if mine and others and draft.chance(0.7):
        seen.append(draft.pick(others))
        tests.append(f"{draft.pick(mine)} = {seen[1]}")
    return _joined(left, draft.pick(["ASOF", "ASOF LEFT"]), replace(right, values=seen), tests)


@part
def _chain(draft, left, relation):
    """Three to five tables in inner joins, which the optimizer may put in any order."""
    for _ in range(2 + draft.below(3)):
        right, tests = table(draft, relation), []
        ours, theirs = (Scope(each.values).of("int") for each in (left, right))
        if ours and theirs and draft.chance(0.85):
            tests.append(f"{draft.pick(ours)} = {draft.pick(theirs)}")
        if not tests or draft.chance(0.25):
            tests += _on(draft, left.values, right.values)
        left = replace(_joined(left, "", right, tests), clock=None)
        if draft.room < 6:
            break
    return left


@part
def tables(draft, relation, readable):
    left = table(draft, relation)
    if draft.chance(0.15 * (draft.room > 100)):
        left = _chain(draft, left, relation)
    while draft.chance(0.25 * (draft.room > 10)):
        left = replace(_join(draft, left, table(draft, relation), readable), clock=None)
    return left


@part
def _join(draft, left, right, readable):
    ours = draft.pick(Scope(left.values).of("time", "int", "float") or [None])
    theirs = Scope(right.values).of(ours and ours.type)
    timed = bool(left.clock and right.clock)
    how = draft.weighted({"on": 10, "cross": 1, "as of": 2 * bool(theirs), "band": 4 * timed})
    if how == "cross":
        return Source(f"{left.sql} CROSS JOIN {right.sql}", left.values + right.values)
    if how == "as of":
        return _as_of(draft, left, right, ours, draft.pick(theirs))
    kind = draft.pick(_KINDS)
    tests = _on(draft, left.values, right.values, readable * (kind == ""))
    return _joined(left, kind, right, tests + [_band(draft, left, right)[0]] * (how == "band"))


@part
def unnested(draft, source):
    lists, alias = [each.sql for each in Scope(source.values).of("list")], draft.fresh("a")
    items = draft.pick(
        lists * 3 + [f"[{each}, 1]" for each in Scope(source.values).of("int")] or ["[1]"]
    )
    sql = f"{source.sql} CROSS JOIN unnest({items}) AS {alias}(item)"
    return replace(source, sql=sql, values=[*source.values, Value(f"{alias}.item", "int")])


def _window(draft):
    kind = draft.weighted({"instant": 4, "tumbling": 5, "hopping": 3, "sessions": 2, "rows": 2})
    if kind in ("instant", "rows"):
        return Window(kind, 1 if kind == "instant" else draft.pick([2, 1, 3, 7]))
    size = draft.pick([2, 1, 3, 4, 7]) * SECOND
    slides = [each * SECOND for each in (1, 2, 3) if each * SECOND != size]
    return Window(kind, size, draft.pick(slides) if kind == "hopping" else size)


@part
def _stream(draft, timed, window):
    rows, alias = timed(), draft.fresh("a")
    values = rows.values(alias)
    time, size, named = f"epoch_us({values[0]})", window.size, f"{rows.sql} {alias}"
    if window.kind == "sessions":
        order = f"PARTITION BY {KEYS} ORDER BY {time}"
        starts = f"({time} - lag({time}) OVER ({order}) >= {size}) IS NOT FALSE"
        twin = f"(SELECT *, {starts} AS starts FROM {named} WHERE {WHERE}) {alias}"
        twin = f"(SELECT *, sum(starts::INT) OVER ({order}) AS w FROM {twin}) {alias}"
        whole = f"OVER (PARTITION BY w, {KEYS})"
        edges = f"min({time}) {whole} AS w0, max({time}) {whole} + {size} AS w1"
    elif window.kind == "rows":
        number = f"(row_number() OVER (ORDER BY {listed(values)}) - 1) // {size}"
        twin = f"(SELECT *, {number} AS w FROM {named} WHERE {WHERE}) {alias}"
        whole = "OVER (PARTITION BY w)"
        end = f"if(count(*) {whole} = {size}, max({time}) {whole} + 1, 1e18::BIGINT)"
        twin = f"(SELECT *, min({time}) {whole} AS w0, {end} AS full_at FROM {twin}) {alias}"
        # Windows that start at the same instant close together.
        edges = "max(full_at) OVER (PARTITION BY w0) AS w1"
    else:
        first, slide = window.clock_after(time), window.slide
        start = (
            f"unnest(range({first}, {time} + 1, {slide}))" if window.kind == "hopping" else first
        )
        twin = f"(SELECT *, {start} AS w FROM {named}) {alias}"
        edges = f"w AS w0, w + {size} AS w1"
    sql = either(f"stream({rows.sql}{window})", f"(SELECT *, {edges} FROM {twin})")
    return Source(f"{sql} {alias}", values, rows.clock, window, alias)


@part
def streams(draft, timed, steady):
    """`timed` makes a relation with an event time, and `steady`, if given, one to look up."""
    window = _window(draft)
    source = _stream(draft, timed, window)
    if window.kind in ("sessions", "rows"):
        return source
    if draft.chance(0.35 * (draft.room > 5)):
        source = replace(_join_streams(draft, source, timed), times_may_meet=False)
    if draft.chance(0.2 * bool(steady and draft.room > 5)):
        right = table(draft, steady)
        source = _joined(
            source, draft.pick(_KINDS[:6]), right, _on(draft, source.values, right.values)
        )
    return source


@part
def _join_streams(draft, left, timed):
    how, kind = draft.pick(["window", "band", "window", "band", "as of"]), draft.pick(_KINDS)
    right = _stream(draft, timed, left.window if how == "window" else Window("instant"))
    a, b = left.values[0], right.values[0]
    if how == "as of":
        joined = _as_of(draft, left, right, a, b)
        return replace(joined, clock=UNKNOWN_CLOCK, shown=[f"{UNKNOWN_CLOCK} > 0"])
    tests = _on(draft, *(Scope(each.values).without("time").values for each in (left, right)))
    if how == "window":
        same = batch(f"{left.alias}.w = {right.alias}.w AND ") + "true"
        joined = _joined(left, kind, right, [same, *tests])
        clock = f"least({left.clock}, {right.clock})"
        ends = [f"{each.alias}.w1" for each in (left, right)[: 1 + (kind in ("RIGHT", "FULL"))]]
        joined = replace(joined, clock=clock, shown=[f"coalesce({listed(ends)}) <= {clock}"])
        if left.window.kind == "tumbling":
            joined = replace(joined, clock=left.window.clock_after(clock))
    else:
        band, low, high = _band(draft, left, right)
        left_done = f"epoch_us({a}) + {high} < {right.clock}"
        right_done = f"epoch_us({b}) - ({low}) < {left.clock}"
        waits = f"({b} IS NOT NULL OR {left_done}) AND ({a} IS NOT NULL OR {right_done})"
        shown = {"SEMI": "true", "ANTI": left_done}.get(kind, waits)
        if left.window.kind == "hopping" and kind in ("RIGHT", "FULL"):
            shown = f"{UNKNOWN_CLOCK} > 0"  # The left clock is that of its open windows.
        joined = replace(
            _joined(left, kind, right, [band, *tests]), clock=UNKNOWN_CLOCK, shown=[shown]
        )
    if kind == "RIGHT" and (how == "window" or left.window.kind == "instant"):
        return replace(joined, values=right.values + left.values, alias=right.alias)
    return replace(joined, clock=None) if kind in ("RIGHT", "FULL") else joined
