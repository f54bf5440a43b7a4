-- case: a mistyped column
SELECT id,
       okk FROM t
-- refused: line 2, column 8: There is no column okk. Did you mean ok?
-- case: a mistyped table
SELECT * FROM stream(tt)
-- refused: line 1, column 22: There is no source, input or view named tt. Did you mean t?
-- case: a table that is not in from
SELECT u.id FROM t
-- refused: There is no table u in FROM
-- case: an ambiguous column
SELECT id FROM t JOIN u ON t.k = u.k
-- refused: Write t.id or u.id.
-- case: a bare column beside an aggregate
SELECT count(*), s FROM t GROUP BY k
-- refused: line 1, column 18: s must be in GROUP BY
-- case: an aggregate in where
SELECT id FROM t WHERE sum(v) > 1
-- refused: An aggregate cannot be used in WHERE
-- case: an aggregate of an aggregate
SELECT sum(count(*)) FROM t
-- refused: An aggregate cannot be used in an aggregate
-- case: a sum of text
SELECT sum(s) FROM t
-- refused: sum cannot be applied to VARCHAR
-- case: an unknown aggregate
SELECT kurtosis(x) FROM t
-- refused: kurtosis
-- case: a rank with no over
SELECT row_number() FROM t
-- refused: row_number needs an OVER clause
-- case: rollup
SELECT k, count(*) FROM t GROUP BY ROLLUP (k)
-- refused: ROLLUP
-- case: recursion
WITH RECURSIVE r AS (SELECT 1) SELECT * FROM r
-- refused: WITH RECURSIVE is not supported
-- case: a view that reads itself
CREATE VIEW a AS SELECT * FROM b; CREATE VIEW b AS SELECT * FROM a
-- refused: a depends on itself
-- case: a name that is taken
CREATE VIEW a AS SELECT 1; CREATE VIEW A AS SELECT 2
-- refused: A is defined already
-- case: sampling
SELECT * FROM t TABLESAMPLE (10 PERCENT)
-- refused: Sampling is not supported
-- case: a limit with ties
SELECT * FROM t ORDER BY v FETCH FIRST 2 ROWS WITH TIES
-- refused: WITH TIES is not supported
-- case: a negative limit
SELECT * FROM t LIMIT -1
-- refused: LIMIT must be a whole number
-- case: a missing parameter
SELECT * FROM t WHERE v > $least
-- refused: The parameter least has no value
-- case: sides of different widths
SELECT k FROM t UNION SELECT k, v FROM u
-- refused: have 1 and 2 columns
-- case: a subquery of two columns
SELECT (SELECT k, v FROM u) FROM t
-- refused: gives 2 columns, but must give 1
-- case: an outer join with no condition
SELECT * FROM t LEFT JOIN u
-- refused: needs ON or USING
-- case: a stream of rows that change
SELECT * FROM stream((SELECT ts, count(*) FROM t GROUP BY ts))
-- refused: its rows can change
-- case: a stream with no time
SELECT * FROM stream((SELECT id FROM t))
-- refused: has no event time
-- case: an unknown window option
SELECT count(*) FROM stream(t, 1000, slid => 500)
-- refused: Did you mean slide?
-- case: a window of no length
SELECT count(*) FROM stream(t, 0)
-- refused: size must be a positive length of time
-- case: too many panes
SELECT count(*) FROM stream(t, INTERVAL 1 DAY, slide => INTERVAL 1 SECOND)
-- refused: 86,400 panes, and the limit is 10,000
-- case: an unknown zone
SELECT count(*) FROM stream(t, INTERVAL 1 DAY, timezone => 'Europe/Berln')
-- refused: Did you mean Europe/Berlin?
-- case: streams of different windows
SELECT * FROM stream(t, 1000) JOIN stream(u, 2000) ON t.k = u.k
-- refused: their rows cannot meet
-- case: keeping the rows of a look-up table
SELECT * FROM stream(t) FULL JOIN u ON t.k = u.k
-- refused: A stream only looks a table up
-- case: a limit on sessions
SELECT k, count(*) FROM stream(t, gap => 1000) GROUP BY k LIMIT 1
-- refused: LIMIT cannot be applied to sessions
-- case: crossings with no regions
SELECT * FROM crossings(t, u, key => k)
-- refused: u is not a set of regions
-- case: after a window's limit, the other stream's time is no event time
SELECT count(*) FROM stream((
    SELECT u.ts FROM stream(t, 5000) JOIN stream(u) ON u.ts BETWEEN t.ts - INTERVAL 2 SECOND AND t.ts LIMIT 3), 1000)
-- refused: has no event time
-- case: the other stream's time is passed while a group waits
SELECT count(*) FROM stream((
    SELECT u.ts FROM stream(t, 8000) JOIN stream(u) ON u.ts BETWEEN t.ts - INTERVAL 9 SECOND AND t.ts
    GROUP BY u.ts))
-- refused: has no event time
