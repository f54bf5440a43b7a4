-- case: in
SELECT id FROM t WHERE v IN (SELECT v FROM w)
-- case: not in, without nulls
SELECT id FROM t WHERE v NOT IN (SELECT v FROM w WHERE v IS NOT NULL)
-- case: in has three values
SELECT id, v IN (SELECT v FROM u WHERE ok), k NOT IN (SELECT k FROM w WHERE v > 100) FROM t
-- case: in, of several values
SELECT id FROM t WHERE (k, v) IN (SELECT k, v FROM u)
-- case: in, under or
SELECT id FROM t WHERE ok OR v IN (SELECT max(v) FROM u GROUP BY k)
-- case: exists
SELECT id FROM t WHERE EXISTS (SELECT 1 FROM u WHERE u.k = t.k AND u.v > t.v AND u.ok)
-- case: not exists
SELECT id FROM t WHERE NOT EXISTS (SELECT * FROM u WHERE u.v = t.v)
-- case: exists, on its own
SELECT id, EXISTS (SELECT 1 FROM w WHERE v > 3) FROM t
-- case: exists, with groups
SELECT id FROM t WHERE EXISTS (SELECT 1 FROM u WHERE u.k = t.k GROUP BY ok HAVING count(*) > 1)
-- case: correlated in
SELECT id, v IN (SELECT v FROM u WHERE u.k = t.k) FROM t
-- case: any and all
SELECT id, v > ALL (SELECT v FROM w WHERE ok), x < ANY (SELECT x FROM w) FROM t
-- case: a value
SELECT id, v - (SELECT avg(v) FROM u) FROM t WHERE x >= (SELECT min(x) FROM t)
-- case: a value for each row, with counts of zero
SELECT id, (SELECT count(*) FROM u WHERE u.v = t.v), (SELECT max(x) + count(*) FROM u WHERE u.k < t.k) FROM t
-- case: a value by key
SELECT id, (SELECT s FROM u WHERE u.id = t.v) FROM t
-- case: the top value for each row
SELECT id, (SELECT u.id FROM u WHERE u.k = t.k ORDER BY u.v DESC, u.id LIMIT 1) FROM t
-- case: in having
SELECT k, count(*) FROM t GROUP BY k HAVING count(*) >= (SELECT count(*) FROM u WHERE u.k = t.k)
-- case: in an aggregate
SELECT sum((SELECT max(v) FROM u WHERE u.k = t.k)) FROM t
-- case: two deep
SELECT id FROM t WHERE EXISTS (SELECT 1 FROM u WHERE u.k = t.k AND u.v > (SELECT min(v) FROM w WHERE w.id <= t.id))
-- case: in a join's condition
SELECT t.id, w.id FROM t JOIN w ON t.k = w.k AND t.v IN (SELECT v FROM u)
-- case: in a join's condition, with an outer join of its own
SELECT t.id, w.id FROM t JOIN w ON t.k = w.k AND t.v IN (SELECT u.v FROM w RIGHT JOIN u ON u.id = w.id)
