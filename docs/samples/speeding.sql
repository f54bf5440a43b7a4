CREATE VIEW speeding AS SELECT ts, truck, speed FROM pings WHERE speed > $limit;
