-- case: inner
SELECT t.id, u.id FROM t JOIN u ON t.k = u.k
-- case: several keys and a residual
SELECT t.id, u.id FROM t JOIN u ON t.k = u.k AND u.ok = t.ok AND t.v < u.v + 2
-- case: keys that are expressions of different types
SELECT t.id, u.id FROM t JOIN u ON t.v + 1 = u.x
-- case: null-safe keys
SELECT t.id, u.id FROM t JOIN u ON t.k IS NOT DISTINCT FROM u.k AND t.s = u.s
-- case: no condition is a cross join
SELECT * FROM t JOIN w WHERE t.v > 6 AND w.id < 4
-- batch: SELECT * FROM t, w WHERE t.v > 6 AND w.id < 4
-- case: a comma and an equality
SELECT t.id, u.s FROM t, u WHERE t.v = u.v AND (t.ok OR u.ok)
-- case: only a residual
SELECT t.id, w.id FROM t JOIN w ON t.v > w.v
-- case: only rows are counted
SELECT count(*) FROM t, w
-- case: left
SELECT t.id, u.id, u.s FROM t LEFT JOIN u ON t.v = u.v AND u.ok AND t.x > 0
-- case: left, filtered afterwards
SELECT t.id FROM t LEFT JOIN w ON t.v = w.v WHERE w.id IS NULL AND t.ok
-- case: right
SELECT t.id, u.id FROM t RIGHT JOIN u ON t.v = u.v AND t.ok WHERE u.id > 1
-- case: full
SELECT t.v, u.v FROM t FULL JOIN u ON t.v = u.v AND t.k < u.k
-- case: semi
SELECT * FROM t SEMI JOIN u ON t.v = u.v AND t.id > u.id
-- case: anti
SELECT id, v FROM t ANTI JOIN u ON t.v = u.v AND u.ok
-- case: using
SELECT * FROM t JOIN u USING (k, v)
-- case: full, using
SELECT v, t.v, u.v, t.id FROM t FULL JOIN u USING (v)
-- case: natural
SELECT * FROM (SELECT k, v FROM t) NATURAL JOIN (SELECT k, s FROM w)
-- case: itself
SELECT a.id, b.id FROM t a JOIN t b ON a.v = b.k AND a.id < b.id
-- case: three inputs
SELECT t.id, u.id, w.id FROM t JOIN u ON t.k = u.k LEFT JOIN w ON w.v = u.v WHERE t.v > 3
-- case: in brackets
SELECT t.id, u.id, w.id FROM t LEFT JOIN (u JOIN w ON u.k = w.k) ON t.v = u.v
-- case: with its own totals
SELECT t.id, total FROM t JOIN (SELECT k, sum(v) AS total FROM t GROUP BY k) g ON t.k = g.k
-- case: grouped afterwards
SELECT u.s, count(*), sum(t.v) FROM t LEFT JOIN u ON t.k = u.k GROUP BY u.s
-- case: a time bound in plain SQL
SELECT t.id, u.id FROM t JOIN u ON t.k = u.k AND u.ts BETWEEN t.ts - INTERVAL 2 SECOND AND t.ts
-- case: an outer time bound in plain SQL
SELECT t.id, u.id FROM t LEFT JOIN u ON u.ts > t.ts AND u.ts < t.ts + INTERVAL 2 SECOND
-- case: asof on any column
SELECT t.id, u.id FROM t ASOF LEFT JOIN u ON t.k = u.k AND t.v >= u.id
-- case: asof on time
SELECT t.id, u.ts FROM t ASOF JOIN u ON t.k = u.k AND t.ts > u.ts
