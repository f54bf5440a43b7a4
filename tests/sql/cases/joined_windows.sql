-- case: hopping windows after a time bound
SELECT t.ts, count(*) FROM stream(t, 6000, slide => 4000) JOIN stream(u) ON u.ts BETWEEN t.ts AND t.ts + INTERVAL 2 SECOND
-- batch:
SELECT b, count(*) FROM t JOIN u ON u.ts BETWEEN t.ts AND t.ts + INTERVAL 2 SECOND
JOIN range(TIMESTAMP '2023-12-31 23:59:00', TIMESTAMP '2024-01-01 00:01:00', INTERVAL 4 SECOND) r(b)
ON t.ts >= b AND t.ts < b + INTERVAL 6 SECOND GROUP BY b
-- case: hopping windows after asof
SELECT window_end, max(u.ts) FROM (SELECT t.window_end, max(u.ts) AS ts
FROM stream(t, 6000, slide => 4000) ASOF JOIN stream(u) ON t.ts >= u.ts) u GROUP BY window_end
-- batch:
SELECT b + INTERVAL 6 SECOND, max(u.ts) FROM t ASOF JOIN u ON t.ts >= u.ts
JOIN range(TIMESTAMP '2023-12-31 23:59:00', TIMESTAMP '2024-01-01 00:01:00', INTERVAL 4 SECOND) r(b)
ON t.ts >= b AND t.ts < b + INTERVAL 6 SECOND GROUP BY b
-- case: a look-up by a hopping window's edge
SELECT t.id, w.id, window_end FROM stream(t, 6000, slide => 4000) LEFT JOIN w ON w.ts >= window_start AND second(window_end) < 15
-- batch:
SELECT t.id, w.id, b + INTERVAL 6 SECOND AS e
FROM t JOIN range(TIMESTAMP '2023-12-31 23:59:00', TIMESTAMP '2024-01-01 00:01:00', INTERVAL 4 SECOND) r(b)
ON t.ts >= b AND t.ts < b + INTERVAL 6 SECOND LEFT JOIN w ON w.ts >= b AND second(b + INTERVAL 6 SECOND) < 15
-- case: a look-up does not repeat the rows of hopping windows
SELECT t.id, w.id FROM stream(t, 6000, slide => 2000) JOIN w ON t.k = w.id
-- batch: SELECT t.id, w.id FROM t JOIN w ON t.k = w.id
-- case: a false condition leaves the time bound in place
SELECT t.ts, count(*), count(u.id) FROM stream(t, 6000) LEFT JOIN stream(u) ON u.ts BETWEEN t.ts AND t.ts + INTERVAL 2 SECOND AND 1 > 2
-- batch: SELECT time_bucket(INTERVAL 6 SECOND, ts), count(*), 0 FROM t GROUP BY 1
