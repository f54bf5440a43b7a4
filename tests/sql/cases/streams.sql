-- case: a plain filter does not wait
SELECT * FROM stream(t, 5000) WHERE ok
-- batch: SELECT * FROM t WHERE ok
-- case: each instant is a table
SELECT ts, count(*), max(v) FROM stream(t) WHERE ok
-- batch: SELECT ts, count(*), max(v) FROM t WHERE ok GROUP BY ts
-- case: the event time is the window's start
SELECT ts, window_start, window_end, k, avg(x), max(ts) FROM stream(t, 5000) GROUP BY k
-- batch:
SELECT time_bucket(INTERVAL 5 SECOND, ts) AS b, b, b + INTERVAL 5 SECOND, k, avg(x), max(ts) FROM t GROUP BY b, k
-- case: grouping by the window changes no answer
SELECT ts, count(*) FROM stream(t, INTERVAL '4' SECOND) GROUP BY ts, window_end HAVING count(*) > 6
-- batch: SELECT time_bucket(INTERVAL 4 SECOND, ts) AS b, count(*) FROM t GROUP BY b HAVING count(*) > 6
-- case: first and last go by event time
SELECT ts, first(ts), last(ts) FROM stream(t, '6s')
-- batch: SELECT time_bucket(INTERVAL 6 SECOND, ts) AS b, min(ts), max(ts) FROM t GROUP BY b
-- case: edges of plain rows
SELECT id, window_start, window_end FROM stream(t, 5000) WHERE window_start > '2024-01-01'
-- batch: SELECT id, time_bucket(INTERVAL 5 SECOND, ts) AS b, b + INTERVAL 5 SECOND FROM t WHERE b > '2024-01-01'
-- case: top rows of each instant
SELECT ts, id FROM stream(t) ORDER BY v DESC LIMIT 1
-- batch: SELECT ts, id FROM t QUALIFY row_number() OVER (PARTITION BY ts ORDER BY v DESC, id) = 1
-- case: top rows of each window, in order
SELECT id, x FROM stream(t, 10000) ORDER BY x LIMIT 3 OFFSET 1
-- batch:
SELECT id, x FROM t QUALIFY row_number() OVER (PARTITION BY time_bucket(INTERVAL 10 SECOND, ts) ORDER BY x, id) BETWEEN 2 AND 4
ORDER BY time_bucket(INTERVAL 10 SECOND, ts), x, id
-- case: each window is sorted, in order
SELECT id FROM stream(t, 10000) ORDER BY id DESC
-- batch: SELECT id FROM t ORDER BY time_bucket(INTERVAL 10 SECOND, ts), id DESC
-- case: top groups of each window
SELECT ts, k, count(*) AS n FROM stream(t, 8000) GROUP BY k ORDER BY n DESC LIMIT 2
-- batch:
SELECT time_bucket(INTERVAL 8 SECOND, ts) AS b, k, count(*) AS n FROM t GROUP BY b, k
QUALIFY row_number() OVER (PARTITION BY b ORDER BY n DESC, k) <= 2
-- case: distinct within each window
SELECT DISTINCT k FROM stream(t, 8000)
-- batch: SELECT k FROM t GROUP BY k, time_bucket(INTERVAL 8 SECOND, ts)
-- case: windows over windows
SELECT window_start, window_end, max(n)
FROM stream((SELECT window_start, window_end, count(*) AS n FROM stream(t, 2000)), 8000)
-- batch:
SELECT time_bucket(INTERVAL 8 SECOND, b) AS c, c + INTERVAL 8 SECOND, max(n)
FROM (SELECT time_bucket(INTERVAL 2 SECOND, ts) AS b, count(*) AS n FROM t GROUP BY b) GROUP BY c
-- case: plain SQL over windows
SELECT k, max(n) FROM (SELECT k, count(*) AS n FROM stream(t, 4000) GROUP BY k) GROUP BY k
-- batch: SELECT k, max(n) FROM (SELECT k, count(*) AS n FROM t GROUP BY k, time_bucket(INTERVAL 4 SECOND, ts)) GROUP BY k
-- case: windows over a union
SELECT ts, count(*) FROM stream((SELECT ts FROM t UNION ALL SELECT ts FROM u), 4000)
-- batch: SELECT time_bucket(INTERVAL 4 SECOND, ts) AS b, count(*) FROM (FROM t UNION ALL FROM u) GROUP BY b
-- case: hopping
SELECT ts, window_end, k, sum(v) FROM stream(t, 6000, slide => 4000) GROUP BY k
-- batch:
SELECT b, b + INTERVAL 6 SECOND, k, sum(v) FROM t JOIN range(TIMESTAMP '2023-12-31 23:59:00', TIMESTAMP '2024-01-01 00:01:00', INTERVAL 4 SECOND) r(b)
ON ts >= b AND ts < b + INTERVAL 6 SECOND GROUP BY b, k
-- case: top rows of hopping windows
SELECT window_start, id FROM stream(t, 8000, slide => 4000) ORDER BY id LIMIT 2
-- batch:
SELECT b, id FROM t JOIN range(TIMESTAMP '2023-12-31 23:59:00', TIMESTAMP '2024-01-01 00:01:00', INTERVAL 4 SECOND) r(b)
ON ts >= b AND ts < b + INTERVAL 8 SECOND QUALIFY row_number() OVER (PARTITION BY b ORDER BY id) <= 2
-- case: sessions
SELECT k, ts, window_end, count(*) FROM stream(t, gap => INTERVAL '2' SECOND) GROUP BY k
-- batch:
SELECT k, min(ts), max(ts) + INTERVAL 2 SECOND, count(*) FROM (
    SELECT *, sum(fresh) OVER (PARTITION BY k ORDER BY ts) AS session FROM (
        SELECT *, (ts - lag(ts) OVER (PARTITION BY k ORDER BY ts) >= INTERVAL 2 SECOND) IS NOT FALSE AS fresh FROM t))
GROUP BY k, session
-- case: rows are counted after where
SELECT ts, count(*), sum(id) FROM stream(t, rows => 5) WHERE ok
-- batch:
SELECT min(ts), count(*), sum(id) FROM (SELECT *, (row_number() OVER (ORDER BY ts, id) - 1) // 5 AS n FROM t WHERE ok) GROUP BY n
-- case: two streams meet within an instant
SELECT t.id, u.id FROM stream(t) JOIN stream(u)
-- batch: SELECT t.id, u.id FROM t JOIN u USING (ts)
-- case: two streams meet within a window
SELECT t.id, u.id FROM stream(t, 5000) FULL JOIN stream(u, 5000) ON t.k = u.k
-- batch:
SELECT t.id, u.id FROM t FULL JOIN u ON t.k = u.k AND time_bucket(INTERVAL 5 SECOND, t.ts) = time_bucket(INTERVAL 5 SECOND, u.ts)
-- case: joined windows are aggregated
SELECT t.ts, u.ts, t.k, count(*) FROM stream(t, 5000) JOIN stream(u, 5000) ON t.k = u.k GROUP BY t.k
-- batch:
SELECT time_bucket(INTERVAL 5 SECOND, t.ts) AS b, b, t.k, count(*) FROM t JOIN u
ON t.k = u.k AND time_bucket(INTERVAL 5 SECOND, t.ts) = time_bucket(INTERVAL 5 SECOND, u.ts) GROUP BY ALL
-- case: three streams
SELECT t.id, u.id, w.id FROM stream(t, 8000) JOIN stream(u, 8000) ON t.k = u.k LEFT JOIN stream(w, 8000) ON w.k = u.k
-- batch:
SELECT t.id, u.id, w.id FROM t JOIN u ON t.k = u.k
AND time_bucket(INTERVAL 8 SECOND, t.ts) = time_bucket(INTERVAL 8 SECOND, u.ts)
LEFT JOIN w ON w.k = u.k AND time_bucket(INTERVAL 8 SECOND, t.ts) = time_bucket(INTERVAL 8 SECOND, w.ts)
-- case: a time bound decides what meets
SELECT t.id, u.id FROM stream(t) JOIN stream(u) ON t.k = u.k AND u.ts BETWEEN t.ts - INTERVAL 1 SECOND AND t.ts + INTERVAL 3 SECOND
-- batch: SELECT t.id, u.id FROM t JOIN u ON t.k = u.k AND u.ts BETWEEN t.ts - INTERVAL 1 SECOND AND t.ts + INTERVAL 3 SECOND
-- case: a full join within a time bound
SELECT t.id, u.id FROM stream(t) FULL JOIN stream(u) ON t.k = u.k AND u.ts - t.ts > INTERVAL 1 SECOND AND u.ts - t.ts <= INTERVAL 4 SECOND
-- batch: SELECT t.id, u.id FROM t FULL JOIN u ON t.k = u.k AND u.ts - t.ts > INTERVAL 1 SECOND AND u.ts - t.ts <= INTERVAL 4 SECOND
-- case: windows after a time bound
SELECT t.ts, count(*), count(u.id) FROM stream(t, 6000) LEFT JOIN stream(u) ON u.ts BETWEEN t.ts AND t.ts + INTERVAL 2 SECOND AND t.k = u.k
-- batch:
SELECT time_bucket(INTERVAL 6 SECOND, t.ts), count(*), count(u.id) FROM t LEFT JOIN u ON u.ts BETWEEN t.ts AND t.ts + INTERVAL 2 SECOND AND t.k = u.k GROUP BY 1
-- case: what is not followed in time
SELECT id FROM stream(t) WHERE NOT EXISTS (SELECT 1 FROM stream(u) WHERE u.k = t.k AND u.ts BETWEEN t.ts AND t.ts + INTERVAL 4 SECOND)
-- batch: SELECT id FROM t WHERE NOT EXISTS (SELECT 1 FROM u WHERE u.k = t.k AND u.ts BETWEEN t.ts AND t.ts + INTERVAL 4 SECOND)
-- case: a subquery on the same windows
SELECT id FROM stream(t, 6000) WHERE v = (SELECT max(v) FROM stream(t, 6000))
-- batch: SELECT id FROM t QUALIFY v = max(v) OVER (PARTITION BY time_bucket(INTERVAL 6 SECOND, ts))
-- case: asof
SELECT t.id, u.ts FROM stream(t) ASOF LEFT JOIN stream(u) ON t.k = u.k AND t.ts >= u.ts
-- batch: SELECT t.id, u.ts FROM t ASOF LEFT JOIN u ON t.k = u.k AND t.ts >= u.ts
-- case: a look-up, and then windows
SELECT t.ts, w.s, count(*) FROM stream(t, 8000) LEFT JOIN w ON t.k = w.id GROUP BY w.s
-- batch: SELECT time_bucket(INTERVAL 8 SECOND, t.ts), w.s, count(*) FROM t LEFT JOIN w ON t.k = w.id GROUP BY ALL
-- case: a look-up in a subquery
SELECT id, k IN (SELECT k FROM w), (SELECT count(*) FROM w WHERE w.k = t.k) FROM stream(t)
-- batch: SELECT id, k IN (SELECT k FROM w), (SELECT count(*) FROM w WHERE w.k = t.k) FROM t
-- case: a stream looks itself up
SELECT a.id, b.n FROM stream(t) a JOIN (SELECT k, count(*) AS n FROM t GROUP BY k) b USING (k)
-- batch: SELECT a.id, b.n FROM t a JOIN (SELECT k, count(*) AS n FROM t GROUP BY k) b USING (k)
-- case: tumble, as in Flink
SELECT window_start, window_end, window_time, k, sum(v)
FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECONDS)) GROUP BY window_start, window_end, window_time, k
-- batch:
SELECT time_bucket(INTERVAL 5 SECOND, ts) AS b, b + INTERVAL 5 SECOND, b + INTERVAL 4999 MILLISECOND, k, sum(v) FROM t GROUP BY b, k
-- case: Flink's windows are only columns
SELECT k, count(*) FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECONDS) GROUP BY k
-- batch: SELECT k, count(*) FROM t GROUP BY k
-- case: hop, as in Flink
SELECT window_start, window_end, count(*) FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '4' SECOND, INTERVAL '8' SECOND))
GROUP BY window_start, window_end
-- batch:
SELECT b, b + INTERVAL 8 SECOND, count(*) FROM t JOIN range(TIMESTAMP '2023-12-31 23:59:00', TIMESTAMP '2024-01-01 00:01:00', INTERVAL 4 SECOND) r(b)
ON ts >= b AND ts < b + INTERVAL 8 SECOND GROUP BY b
-- case: session, as in Flink
SELECT k, window_start, count(*) FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), INTERVAL '1' HOUR))
GROUP BY k, window_start, window_end
-- batch: SELECT k, min(ts), count(*) FROM t GROUP BY k
-- case: top rows of Flink's windows
SELECT * FROM (
    SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY n DESC, k) AS place FROM (
        SELECT window_start, window_end, k, count(*) AS n FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '8' SECOND))
        GROUP BY window_start, window_end, k))
WHERE place <= 2
-- batch:
SELECT time_bucket(INTERVAL 8 SECOND, ts) AS b, b + INTERVAL 8 SECOND, k, count(*) AS n, row_number() OVER (PARTITION BY b ORDER BY n DESC, k) AS place
FROM t GROUP BY b, k QUALIFY place <= 2
-- case: distinct keeps the end of a hopping window
SELECT DISTINCT window_end, count(*) FROM stream(t, 8000, slide => 4000) GROUP BY k
-- batch:
SELECT DISTINCT b + INTERVAL 8 SECOND, count(*) FROM t JOIN range(TIMESTAMP '2023-12-31 23:59:00', TIMESTAMP '2024-01-01 00:01:00', INTERVAL 4 SECOND) r(b)
ON ts >= b AND ts < b + INTERVAL 8 SECOND GROUP BY b, k
-- case: each session is distinct by itself
SELECT DISTINCT count(*) > 0 FROM stream(t, gap => INTERVAL 1 HOUR) GROUP BY k
-- batch: SELECT count(*) > 0 FROM t GROUP BY k
-- case: the start of a window's top rows is an event time
SELECT window_start, sum(id) FROM stream((SELECT window_start, id FROM stream(t, 2000) ORDER BY id LIMIT 1), 8000)
-- batch:
SELECT time_bucket(INTERVAL 8 SECOND, b), sum(id) FROM (SELECT time_bucket(INTERVAL 2 SECOND, ts) AS b, min(id) AS id FROM t GROUP BY b) GROUP BY 1
-- case: the start of a window's ranked rows is an event time
SELECT window_start, sum(n) FROM stream((SELECT window_start, rank() OVER (ORDER BY v) AS n FROM stream(t, 2000)), 8000)
-- batch:
SELECT time_bucket(INTERVAL 8 SECOND, ts), sum(n) FROM (SELECT ts, rank() OVER (PARTITION BY time_bucket(INTERVAL 2 SECOND, ts) ORDER BY v) AS n FROM t) GROUP BY 1
-- case: a limit of nothing keeps the event time
SELECT count(*) FROM stream((SELECT window_start FROM stream(t, 2000) LIMIT 0), 8000)
-- batch: SELECT 1 WHERE false
-- case: a limit of nothing on hopping windows
SELECT id FROM stream(t, 4000, slide => 2000) LIMIT 0
-- batch: SELECT 1 WHERE false
-- case: distinct times with a limit are still an event time
SELECT count(*) FROM stream((SELECT DISTINCT ts FROM stream(t, 4000) LIMIT 1), 8000)
-- batch: SELECT count(DISTINCT time_bucket(INTERVAL 4 SECOND, ts)) FROM t GROUP BY time_bucket(INTERVAL 8 SECOND, ts)
-- case: distinct ranks over all windows
SELECT DISTINCT ts, rank() OVER (ORDER BY sum(n)), rank() OVER (PARTITION BY ts ORDER BY sum(n))
FROM (SELECT ts, count(*) AS n FROM stream(t, 4000)) GROUP BY ts
-- batch:
SELECT time_bucket(INTERVAL 4 SECOND, ts) AS b, rank() OVER (ORDER BY count(*)), 1 FROM t GROUP BY b
-- case: a window's start is an event time after a look-up too
SELECT sum(n + m) FROM stream((SELECT window_start, rank() OVER (ORDER BY v) AS n, (SELECT max(id) FROM w) AS m FROM stream(t, 2000)), 8000)
-- batch:
SELECT sum(n + (SELECT max(id) FROM w)) FROM (SELECT ts, rank() OVER (PARTITION BY time_bucket(INTERVAL 2 SECOND, ts) ORDER BY v) AS n FROM t)
GROUP BY time_bucket(INTERVAL 8 SECOND, ts)
-- case: distinct rows keep their own event time
SELECT ts, count(*) FROM stream((SELECT DISTINCT ts, k, window_start FROM stream(t, 5000)))
-- batch: SELECT ts, count(*) FROM (SELECT DISTINCT ts, k FROM t) GROUP BY ts
