"""Alert once for each spell in which a truck's pings show over 90 km/h for 2 minutes."""

from datetime import datetime

import flowgraph as fg

flow = fg.Flow()
pings = flow.input("pings", {"ts": datetime, "truck": str, "speed": float}, in_order_per="truck")
alerts = flow.sql("""
    WITH steps AS (  -- A spell goes on from a fast ping, but not across a long silence.
        SELECT *, lag(ts) OVER w AS before,
               lag(speed) OVER w > 90 AND ts - before <= INTERVAL 5 MINUTE AS goes_on
        FROM stream(pings) WINDOW w AS (PARTITION BY truck ORDER BY ts)
    )
    SELECT ts, truck, max(ts) FILTER (goes_on IS NOT TRUE)
        OVER (PARTITION BY truck ORDER BY ts ROWS UNBOUNDED PRECEDING) AS since
    FROM stream(steps)
    QUALIFY speed > 90 AND ts - since >= INTERVAL 2 MINUTE AND before - since < INTERVAL 2 MINUTE
""")
