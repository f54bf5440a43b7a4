"""The queries, each with its twin in batch SQL.

Every event time is called `ts`. Flink's own functions are written under DuckDB's names. Where the
benchmark leaves a tie open, further sort keys settle it, so that answers can be compared.
"""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Query:
    title: str
    sql: str
    batch: str | None = None
    """For DuckDB, where it needs more than `stream(x)` read as `x`."""

    @property
    def twin(self) -> str:
        return self.batch or re.sub(r"stream\((\w+)\)", r"\1", self.sql)


_WINNING_BIDS = """
    SELECT a.id, a.category, a.seller, a.expires, max(b.price) AS price
    FROM auction a JOIN bid b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.expires
    GROUP BY a.id, a.category, a.seller, a.expires
"""
_DAY = "strftime(ts, '%Y-%m-%d') AS day"
_BANDS = {"low": "price < 10000", "mid": "price >= 10000 AND price < 1000000"}
_BANDS["high"] = "price >= 1000000"


def _by_price(aggregate: str, name: str) -> str:
    """The aggregate over all bids, and over those of each band of prices."""
    bands = (f"{aggregate} FILTER (WHERE {test}) AS {band}_{name}" for band, test in _BANDS.items())
    return ", ".join([f"{aggregate} AS {name}", *bands])


_BIDS = _by_price("count(*)", "bids")
_BIDDERS = _by_price("count(DISTINCT bidder)", "bidders")
_AUCTIONS = _by_price("count(DISTINCT auction)", "auctions")

QUERIES = {
    "q0": Query("Pass through", "SELECT auction, bidder, price, ts, extra FROM bid"),
    "q1": Query(
        "Prices in euros", "SELECT auction, bidder, 0.908 * price AS price, ts, extra FROM bid"
    ),
    "q2": Query("Bids on some auctions", "SELECT auction, price FROM bid WHERE auction % 123 = 0"),
    "q3": Query(
        "Sellers in three states",
        """SELECT p.name, p.city, p.state, a.id FROM auction a JOIN person p ON a.seller = p.id
        WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA')""",
    ),
    "q4": Query(
        "Mean winning price by category",
        f"SELECT category, avg(price) AS price FROM ({_WINNING_BIDS}) GROUP BY category",
    ),
    "q5": Query(
        "Auctions with most bids, hopping",
        """WITH counts AS (
            SELECT window_start, auction, count(*) AS bids
            FROM stream(bid, '10s', slide => '2s') GROUP BY auction
        )
        SELECT * FROM counts QUALIFY rank() OVER (PARTITION BY window_start ORDER BY bids DESC) = 1
        """,
        """WITH counts AS (
            SELECT time_bucket(INTERVAL 2 SECOND, ts) - to_seconds(2 * back) AS window_start,
                   auction, count(*) AS bids
            FROM bid, range(5) AS hops(back) GROUP BY ALL
        )
        SELECT * FROM counts QUALIFY bids = max(bids) OVER (PARTITION BY window_start)""",
    ),
    "q6": Query(
        "Mean of a seller's last ten sales",
        f"""SELECT seller, avg(price) OVER (
            PARTITION BY seller ORDER BY expires, id ROWS BETWEEN 9 PRECEDING AND CURRENT ROW
        ) AS price FROM ({_WINNING_BIDS})""",
    ),
    "q7": Query(
        "Highest bids, tumbling",
        """SELECT auction, price, bidder, ts, extra FROM stream(bid, '10s')
        QUALIFY rank() OVER (ORDER BY price DESC) = 1""",
        """SELECT auction, price, bidder, ts, extra FROM bid
        WHERE (time_bucket(INTERVAL 10 SECOND, ts), price) IN (
            SELECT (time_bucket(INTERVAL 10 SECOND, ts), max(price)) FROM bid
            GROUP BY time_bucket(INTERVAL 10 SECOND, ts)
        )""",
    ),
    "q8": Query(
        "New persons who sell at once",
        """SELECT p.id, p.name, p.window_start
        FROM stream(person, '10s') p SEMI JOIN stream(auction, '10s') a ON p.id = a.seller""",
        """SELECT p.id, p.name, time_bucket(INTERVAL 10 SECOND, p.ts) AS window_start
        FROM person p SEMI JOIN auction a ON p.id = a.seller
        AND time_bucket(INTERVAL 10 SECOND, p.ts) = time_bucket(INTERVAL 10 SECOND, a.ts)""",
    ),
    "q9": Query(
        "Winning bids",
        """SELECT a.*, b.bidder, b.price, b.ts AS bid_ts, b.extra AS bid_extra
        FROM auction a JOIN bid b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.expires
        QUALIFY row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.ts, b.extra) = 1""",
    ),
    # The benchmark writes these rows to a folder for each day and minute. Here they stay in a view.
    "q10": Query(
        "Bids by day and minute",
        f"""SELECT auction, bidder, price, ts, extra, {_DAY}, strftime(ts, '%H:%M') AS minute
        FROM bid""",
    ),
    "q11": Query(
        "Bids in each session",
        """SELECT bidder, count(*) AS bids, window_start, window_end
        FROM stream(bid, gap => '10s') GROUP BY bidder""",
        """WITH marked AS (
            SELECT bidder, ts, ts - lag(ts) OVER (PARTITION BY bidder ORDER BY ts) AS pause,
                   pause >= INTERVAL 10 SECOND AS fresh
            FROM bid
        ), numbered AS (
            SELECT *, count(*) FILTER (fresh) OVER (PARTITION BY bidder ORDER BY ts) AS session
            FROM marked
        )
        SELECT bidder, count(*), min(ts), max(ts) + INTERVAL 10 SECOND
        FROM numbered GROUP BY bidder, session""",
    ),
    # The benchmark cuts by processing time. Here it is event time, on which alone a view depends.
    "q12": Query(
        "Bids by bidder, tumbling",
        """SELECT bidder, count(*) AS bids, window_start, window_end
        FROM stream(bid, '10s') GROUP BY bidder""",
        """SELECT bidder, count(*), time_bucket(INTERVAL 10 SECOND, ts) AS window_start,
               window_start + INTERVAL 10 SECOND
        FROM bid GROUP BY bidder, window_start""",
    ),
    # The benchmark looks up as of processing time. The table is fixed, so that makes no difference.
    "q13": Query(
        "Look-up in a table",
        """SELECT b.auction, b.bidder, b.price, b.ts, s.value
        FROM stream(bid) b JOIN side_input s ON b.auction % 10000 = s.key""",
    ),
    # The benchmark counts the letter with a user's function.
    "q14": Query(
        "Calculations",
        """SELECT auction, bidder, 0.908 * price AS euros,
               CASE WHEN hour(ts) BETWEEN 8 AND 18 THEN 'day'
                    WHEN hour(ts) <= 6 OR hour(ts) >= 20 THEN 'night' ELSE 'other' END AS period,
               ts, extra, length(extra) - length(replace(extra, 'c', '')) AS letters
        FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000""",
    ),
    "q15": Query(
        "Distinct counts by day",
        f"SELECT {_DAY}, {_BIDS}, {_BIDDERS}, {_AUCTIONS} FROM bid GROUP BY 1",
    ),
    "q16": Query(
        "Distinct counts by channel and day",
        f"""SELECT channel, {_DAY}, max(strftime(ts, '%H:%M')) AS minute,
               {_BIDS}, {_BIDDERS}, {_AUCTIONS}
        FROM bid GROUP BY 1, 2""",
    ),
    "q17": Query(
        "Prices by auction and day",
        f"""SELECT auction, {_DAY}, {_BIDS}, min(price), max(price), avg(price), sum(price)
        FROM bid GROUP BY 1, 2""",
    ),
    "q18": Query(
        "Each bidder's last bid on each auction",
        """SELECT * FROM bid QUALIFY
        row_number() OVER (PARTITION BY bidder, auction ORDER BY ts DESC, price, extra) = 1""",
    ),
    "q19": Query(
        "Each auction's ten highest bids",
        """SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, extra) AS place
        FROM bid QUALIFY place <= 10""",
    ),
    "q20": Query(
        "Bids with their auctions",
        """SELECT b.*, a.item_name, a.description, a.initial_bid, a.reserve, a.ts AS auction_ts,
               a.expires, a.seller, a.category, a.extra AS auction_extra
        FROM bid b JOIN auction a ON b.auction = a.id WHERE a.category = 10""",
    ),
    "q21": Query(
        "Channel ids",
        """SELECT auction, bidder, price, channel,
               CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1'
                    WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
                    ELSE regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) END AS channel_id
        FROM bid WHERE regexp_matches(url, '(&|^)channel_id=')
           OR lower(channel) IN ('apple', 'google', 'facebook', 'baidu')""",
    ),
    "q22": Query(
        "Folders of the URL",
        """SELECT auction, bidder, price, channel, split_part(url, '/', 4) AS dir1,
               split_part(url, '/', 5) AS dir2, split_part(url, '/', 6) AS dir3
        FROM bid""",
    ),
}
