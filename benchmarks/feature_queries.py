"""One query for each feature.

`t` is a stream of (id, ts, k, v), 10,000 rows a second. `s` is the same, 50 microseconds later.
`u` is `t` as upserts: its second half replaces its first. `d` has one row (k, w) for each key,
and half of its keys are in the others.
"""

_SUMS = "count(*), sum(v), avg(v)"
_AGGREGATES = {
    "sums": _SUMS,
    "filter": "count(*) FILTER (WHERE v > 0.5), bool_or(v > 0.9)",
    "variance": "stddev(v)",
    "distinct": "count(DISTINCT id % 1000)",
}
_ORDERED_AGGREGATES = {
    "extremes": "min(v), max(v)",
    "arg_max": "arg_max(id, v)",
    "median": "median(v)",
    "list": "len(list(v))",
}
_BY_TIME = "PARTITION BY k ORDER BY ts"
_TOP = "QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC) <= 3"
_NEWEST = "QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC) = 1"


def _grouped(kind: str, table: str, aggregates: dict[str, str]) -> dict[str, str]:
    return {
        f"{kind}-{name}": f"SELECT k, {calls} FROM {table} GROUP BY k"
        for name, calls in aggregates.items()
    }


PLAIN = {
    "filter": "SELECT * FROM t WHERE v > 0.5",
    "expressions": "SELECT k, CASE WHEN v > 0.5 THEN round(v * 3.6) ELSE hour(ts) END FROM t",
    "text": "SELECT upper(k::TEXT) FROM t WHERE k::TEXT LIKE '%1%'",
    "unnest": "SELECT k, unnest([v, -v]) FROM t",
    "upsert": "SELECT count(*), sum(v) FROM u",
    "window-tumbling": f"SELECT ts, k, {_SUMS} FROM stream(t, '1m') GROUP BY k",
    "window-hopping": f"SELECT ts, k, {_SUMS} FROM stream(t, '1m', slide => '20s') GROUP BY k",
    "window-session": f"SELECT ts, k, {_SUMS} FROM stream(t, gap => '10s') GROUP BY k",
    "window-rows": f"SELECT ts, k, {_SUMS} FROM stream(t, rows => 100000) GROUP BY k",
    "window-day": f"SELECT ts, k, {_SUMS} FROM stream(t, '1d', timezone => 'CET') GROUP BY k",
    **_grouped("aggregate", "t", _AGGREGATES | _ORDERED_AGGREGATES),
    **_grouped("retract", "u", _AGGREGATES),
    "top-all": "SELECT * FROM t ORDER BY v DESC LIMIT 10",
    "top-per-key": f"SELECT * FROM t {_TOP}",
    "top-per-window": f"SELECT * FROM stream(t, '1m') {_TOP}",
    "distinct": "SELECT DISTINCT k FROM t",
    "deduplicate": f"SELECT * FROM t {_NEWEST}",
    **{
        f"join-{kind}": f"SELECT t.id, d.w FROM t {kind} JOIN d ON t.k = d.k"
        for kind in ("inner", "left", "right", "full")
    },
    "join-semi": "SELECT id FROM t SEMI JOIN d ON t.k = d.k",
    "join-anti": "SELECT id FROM t ANTI JOIN d ON t.k = d.k",
    "join-window": "SELECT t.v, s.v FROM stream(t, 10) JOIN stream(s, 10) ON t.k = s.k",
    "join-interval": """SELECT t.v, s.v FROM stream(t) JOIN stream(s)
        ON t.k = s.k AND s.ts BETWEEN t.ts AND t.ts + INTERVAL 5 MILLISECOND""",
    "join-asof": "SELECT t.v, s.v FROM stream(s) ASOF JOIN stream(t) ON t.k = s.k AND s.ts >= t.ts",
    "join-lookup": "SELECT t.id, d.w FROM stream(t) JOIN d ON t.k = d.k",
    "retract-join": "SELECT u.id, u.v, d.w FROM u JOIN d ON u.k = d.k",
    **{
        f"set-{name}": f"SELECT k FROM t {name} SELECT k FROM d"
        for name in ("union", "intersect", "except")
    },
    "subquery-in": "SELECT id FROM t WHERE k IN (SELECT k FROM d)",
    "subquery-exists": "SELECT id FROM t WHERE EXISTS (FROM d WHERE d.k = t.k AND d.w > t.v)",
    "subquery-scalar": "SELECT id, (SELECT max(w) FROM d WHERE d.k = t.k) FROM t",
    "over-lag": f"SELECT k, lag(v) OVER ({_BY_TIME}) FROM stream(t)",
    "over-running": f"SELECT k, sum(v) OVER ({_BY_TIME}) FROM stream(t)",
    "over-rows": f"SELECT k, avg(v) OVER ({_BY_TIME} ROWS 9 PRECEDING) FROM stream(t)",
    "over-range": f"""SELECT k, max(v) OVER ({_BY_TIME} RANGE INTERVAL 1 SECOND PRECEDING)
        FROM stream(t)""",
    "over-window": "SELECT k, rank() OVER (PARTITION BY k ORDER BY v) FROM stream(t, '10s')",
}

ORDERED = {
    **_grouped("retract", "u", _ORDERED_AGGREGATES),
    "retract-top-all": "SELECT * FROM u ORDER BY v DESC LIMIT 10",
    "retract-top-per-key": f"SELECT * FROM u {_TOP}",
    "retract-deduplicate": f"SELECT * FROM u {_NEWEST}",
    "retract-over": "SELECT id, lag(v) OVER (PARTITION BY k ORDER BY id) FROM u",
}
"""Ordered state under retraction, which has a lower goal."""

STATEFUL = {
    "state-aggregate": "SELECT k, sum(v) FROM t GROUP BY k",
    "state-distinct": "SELECT count(DISTINCT k) FROM t",
    "state-median": "SELECT median(v) FROM t",
    "state-retract-max": "SELECT max(v) FROM u",
    "state-retract-top": "SELECT * FROM u ORDER BY v DESC LIMIT 10",
    "state-deduplicate": f"SELECT * FROM t {_NEWEST}",
    "state-join": "SELECT sum(a.v * b.v) FROM t a JOIN t b ON a.k = b.k",
    "state-window": "SELECT ts, k, sum(v) FROM stream(t, '1d') GROUP BY k",
    "state-session": "SELECT ts, k, sum(v) FROM stream(t, gap => '1d') GROUP BY k",
    "state-asof": """SELECT a.v, b.v FROM stream(t) a ASOF JOIN stream(t) b
        ON a.k = b.k AND a.ts > b.ts""",
    "state-lag": f"SELECT k, lag(v) OVER ({_BY_TIME}) FROM stream(t)",
}
"""With a key for each row, these keep every row. Each reads `t` or `u` alone."""
