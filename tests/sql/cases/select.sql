-- case: all columns
SELECT * FROM t
-- case: filter and expressions
SELECT id, v * 2 + 1 AS odd, x / 2, s || '!' FROM t WHERE ok AND (v > 2 OR x IS NULL)
-- case: names in any letter case
SELECT T.ID, K FROM t WHERE S = 'a'
-- case: an alias is used later
SELECT v + 1 AS next, next * 2 AS twice FROM t WHERE next > 3
-- case: a star with changes
SELECT * EXCLUDE (ts, ok) REPLACE (v + 1 AS v) FROM t
-- case: no table
SELECT 1 + 1 AS two, 'a' AS letter
-- case: values
SELECT * FROM (VALUES (1, 'a'), (2, NULL), (2, NULL)) AS v(n, letter) WHERE n > 0
-- case: from first
FROM t SELECT id WHERE k = 2
-- case: nothing passes
SELECT id FROM t WHERE false
-- case: double quotes are text only where no column has the name
SELECT id FROM t WHERE s = "ab" OR "s" = 'a'
-- batch: SELECT id FROM t WHERE s = 'ab' OR s = 'a'
-- case: distinct
SELECT DISTINCT k, ok FROM t
-- case: distinct expressions, in order
SELECT DISTINCT v % 3 AS rest FROM t ORDER BY rest DESC
-- case: distinct on
SELECT DISTINCT ON (k) k, id, v FROM t ORDER BY k, v DESC, id
-- case: sorted, in order
SELECT id, s FROM t ORDER BY s DESC NULLS FIRST, id
-- case: sorted by what is not selected, in order
SELECT id FROM t ORDER BY x, -id
-- case: top rows, in order
SELECT id, v FROM t ORDER BY v DESC, id LIMIT 4
-- case: ties go by the output columns, in order
SELECT s, id FROM t ORDERED BY k DESC LIMIT 5
-- batch: SELECT s, id FROM t ORDER BY k DESC, s, id LIMIT 5
-- case: duplicates count towards a limit, in order
SELECT k FROM t ORDER BY 1 LIMIT 9
-- case: limit with no order
SELECT v, id FROM t LIMIT 3
-- batch: SELECT v, id FROM t ORDER BY v, id LIMIT 3
-- case: offset, in order
SELECT id, x FROM t ORDER BY x DESC, id LIMIT 3 OFFSET 2
-- case: offset alone, in order
SELECT id FROM t ORDER BY ALL OFFSET 5
-- case: a limit of nothing
SELECT id FROM t LIMIT 0
-- case: a filter after a limit
SELECT * FROM (SELECT id, v FROM t ORDER BY v DESC, id LIMIT 8) WHERE id % 2 = 0
-- case: common table expressions
WITH big(n, key) AS (SELECT v, k FROM t WHERE v > 2), totals AS (SELECT key, sum(n) AS n FROM big GROUP BY key)
SELECT a.key, a.n, b.n FROM totals a JOIN big b ON a.key = b.key
-- case: views over views, in any order
CREATE VIEW first AS SELECT k, v FROM second WHERE v > 0;
CREATE VIEW second AS SELECT k, v + 1 AS v FROM t;
CREATE VIEW third (key, total) AS SELECT k, sum(v) FROM first GROUP BY k
-- batch: SELECT k, sum(v + 1) FROM t WHERE v + 1 > 0 GROUP BY k
-- case: union all
SELECT k, v FROM t UNION ALL SELECT k, x FROM u UNION ALL SELECT 1, NULL
-- case: union, in order
SELECT k FROM t UNION SELECT v FROM u ORDER BY k LIMIT 6
-- case: union by name
SELECT k, v FROM t UNION ALL BY NAME SELECT s, k FROM u
-- case: intersect
SELECT k, ok FROM t INTERSECT SELECT k, ok FROM u
-- case: intersect all
SELECT k FROM t INTERSECT ALL SELECT k FROM u
-- case: except
SELECT v FROM t EXCEPT SELECT v FROM w
-- case: except all
SELECT k FROM t EXCEPT ALL SELECT k FROM u
-- case: unnest in the select list
SELECT id, unnest([k, v, 7]) + 1 FROM t
-- case: unnest in from
SELECT id, item FROM t, unnest([k, v]) AS items(item) WHERE item > 2 AND id > 1
-- case: unnest of a constant
SELECT * FROM unnest([1, 2, 2])
-- case: a struct's fields
SELECT p.a, q.p.b FROM (SELECT {'a': k, 'b': s} AS p FROM t) AS q
-- case: replace after a bracket is a function
SELECT DISTINCT ON (id) replace(s, 'a', 'b') FROM t
-- case: calls with one window see equal rows in one order
SELECT k, row_number() OVER w, count(*) OVER (w ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) FROM t WINDOW w AS (ORDER BY k)
