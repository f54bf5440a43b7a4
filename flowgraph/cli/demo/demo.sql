CREATE VIEW visits AS
SELECT * FROM crossings(pings, towns, key => truck);

CREATE VIEW entries AS
SELECT ts, truck, name AS town, lon, lat FROM visits WHERE event = 'enter';

CREATE VIEW busiest AS
SELECT town, COUNT(*) AS entries FROM entries
GROUP BY town ORDER BY entries DESC LIMIT 10;

CREATE VIEW inflow AS
SELECT name AS town, SUM(CASE WHEN event = 'enter' THEN 1 ELSE -1 END) AS trucks FROM visits
WHERE event = 'enter' OR event = 'exit'
GROUP BY name ORDER BY trucks DESC LIMIT 10;

CREATE VIEW speeds AS
SELECT name AS town, AVG(speed) AS "km/h" FROM visits WHERE event = 'enter' AND on_road_flag
GROUP BY name ORDER BY "km/h" DESC LIMIT 10;

CREATE VIEW traffic AS
SELECT ts, AVG(speed) AS "km/h" FROM stream(pings, INTERVAL '5' MINUTE)
WHERE on_road_flag;

CREATE VIEW farthest AS
SELECT truck, MAX(km) AS km FROM pings WHERE on_road_flag
GROUP BY truck ORDER BY km DESC LIMIT 10;

CREATE VIEW entered AS
SELECT town, COUNT(*) AS entries FROM entries GROUP BY town;
