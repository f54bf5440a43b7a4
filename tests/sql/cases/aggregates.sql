-- case: the usual ones
SELECT k, count(*), count(v), sum(v), avg(v), min(v), max(x), sum(x), avg(x) FROM t GROUP BY k
-- case: with no keys there is always one row
SELECT count(*), sum(v), min(s), max(ts), avg(x) FROM t WHERE v > 100
-- case: keys of every type
SELECT s, ok, x, ts > '2024-01-01 00:00:10', count(*) FROM t GROUP BY ALL
-- case: keys by position and alias
SELECT v % 2 AS parity, k, count(*) + 1, sum(v) / count(*) FROM t GROUP BY parity, 2
-- case: an expression of a key
SELECT k + 1, max(v) - min(v) FROM t GROUP BY k
-- case: having
SELECT k, sum(v) AS v FROM t GROUP BY k HAVING count(*) > 2 AND v > 0
-- case: having with no group
SELECT count(*) FROM t HAVING count(*) > 3
-- case: top groups, in order
SELECT s, count(*) AS n FROM t GROUP BY s ORDER BY n DESC, sum(v), s LIMIT 3
-- case: distinct arguments
SELECT k, count(DISTINCT v), sum(DISTINCT v), avg(DISTINCT x), count(DISTINCT (v, s)) FROM t GROUP BY k
-- case: filters
SELECT k, count(*) FILTER (WHERE ok), sum(v) FILTER (WHERE s = 'a'), count_if(v > 2) FROM t GROUP BY k
-- case: spread
SELECT k, stddev(v), stddev_pop(x), variance(x), var_pop(v) FROM t GROUP BY k
-- case: quantiles
SELECT k, median(v), median(x), quantile_cont(x, 0.3), quantile_disc(v, 0.8), median(s), median(ts) FROM t GROUP BY k
-- case: within group
SELECT percentile_cont(0.25) WITHIN GROUP (ORDER BY x) FROM t
-- case: arguments of extremes
SELECT k, arg_min(s, id), arg_max(v, id), max_by(x, -id) FROM t GROUP BY k
-- case: truth
SELECT k, bool_and(ok), bool_or(ok), min(ok) FROM t GROUP BY k
-- case: extremes of text
SELECT k, min(s), max(s) FROM t GROUP BY k
-- case: lists in a given order
SELECT k, list(s ORDER BY id DESC), string_agg(s, '-' ORDER BY id) FROM t GROUP BY k
-- case: lists with no order are sorted
SELECT k, list(v), array_agg(DISTINCT s), string_agg(s) FROM t GROUP BY k
-- batch:
SELECT k, list(v ORDER BY v), list(DISTINCT s ORDER BY s), string_agg(s ORDER BY s) FROM t GROUP BY k
-- case: first and last
SELECT k, first(v ORDER BY id), last(v ORDER BY id), any_value(v ORDER BY id) FROM t GROUP BY k
-- case: decimals
SELECT k, sum(x::DECIMAL(9, 2)), avg(x::DECIMAL(9, 2)), max(x::DECIMAL(9, 2)) FROM t GROUP BY k
-- case: with no aggregate, other columns are sorted lists
SELECT s, k FROM t WHERE ok GROUP BY k
-- batch: SELECT list(s ORDER BY s), k FROM t WHERE ok GROUP BY k
-- case: keys alone
SELECT k FROM t GROUP BY k, ok
-- case: groups of groups
SELECT n, count(*), max(total) FROM (SELECT v, count(*) AS n, sum(x) AS total FROM t GROUP BY v) GROUP BY n
-- case: any_value does not make the call around it skip nulls
SELECT k, lag(any_value(v ORDER BY id)) OVER (ORDER BY k), first_value(any_value(nullif(k, 1))) OVER (ORDER BY k) FROM t GROUP BY k
-- case: any_value with a filter, and over a frame
SELECT k, any_value(k) FILTER (WHERE ok), any_value(DISTINCT k), any_value(max(v)) OVER (PARTITION BY k) FROM t GROUP BY k
-- case: one value has no spread, even if it is infinite
SELECT id, var_pop(x / 0), stddev_pop(x / 0), variance(x / 0) FROM t GROUP BY id
-- case: one value has no spread in a frame either
SELECT id, var_pop(x / 0) OVER (PARTITION BY id ORDER BY v) FROM t
-- case: a quantile between infinity and a number
SELECT id, quantile_cont(y, 0.3), quantile_cont(-y, 0.3) FROM (SELECT id, unnest([x, x / 0]) AS y FROM t) GROUP BY id
