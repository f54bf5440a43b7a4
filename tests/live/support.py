import json
from datetime import UTC, datetime, timedelta

import shapely

import flowgraph as fg

HOSTILE = '<script>window.hacked=1</script><img src=x onerror="window.hacked=1">'
NOON = datetime(2025, 1, 1, 12, tzinfo=UTC)


def trucks_flow(**order):
    """Two towns side by side, of which the western has a hostile name."""
    towns = fg.GeoSet({HOSTILE: shapely.box(0, 0, 1, 1), "East": shapely.box(1, 0, 2, 1)})
    flow, columns = fg.Flow(), {"ts": datetime, "truck": str, "lon": float, "lat": float}
    pings = flow.input("pings", columns, **order or {"in_order_per": "truck"})
    flow.source("towns", towns)
    flow.sql("""
        CREATE VIEW events AS SELECT * FROM crossings(pings, towns, key => truck);
        CREATE VIEW entries AS SELECT region_id, COUNT(*) AS n FROM events
                               WHERE event = 'enter' GROUP BY region_id
    """)
    return flow, pings


def ping(second, truck="7"):
    """At even seconds in the western town, and at odd ones in the eastern."""
    return NOON + timedelta(seconds=second), truck, 0.8 + 0.7 * (second % 2), 0.2


async def states(panel):
    """What a browser would be sent now, by kind."""
    for feed in panel.feeds:
        await feed.catch_up()
    return {each["kind"]: each for each in (json.loads(feed.json) for feed in panel.feeds)}
