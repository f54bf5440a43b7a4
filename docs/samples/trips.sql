CREATE TABLE trips (pickup TIMESTAMP, town VARCHAR, km DOUBLE);

CREATE VIEW hourly AS
SELECT pickup, town, sum(km) AS km FROM stream(trips, INTERVAL 1 HOUR) GROUP BY town;
