"""Persons, auctions and bids from a seed, in Nexmark's proportions of 1 : 3 : 46."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Integers = NDArray[np.int64]

ROUND = 50
"""So many events are one person, three auctions, and the rest bids."""
SIDE_ROWS = 10_000
MIDNIGHT_MS = 1_700_006_400_000
CHANNELS = ("Apple", "Google", "Facebook", "Baidu")
STATES = ("AZ", "CA", "ID", "OR", "WA", "WY")
CITIES = ("Bend", "Boise", "Cheyenne", "Fresno", "Phoenix", "Portland", "Seattle")


def generate(events: int, per_second: int = 10_000, seed: int = 0) -> dict[str, pa.Table]:
    """The three streams, each in time order, and q13's table. Midnight falls half-way."""
    random, number = np.random.default_rng(seed), np.arange(events)
    millis = MIDNIGHT_MS + (number - events // 2) * 1000 // per_second
    rounds, place = np.divmod(number, ROUND)
    is_auction, is_bid = (place >= 1) & (place <= 3), place > 3
    keys = np.arange(SIDE_ROWS)
    return {
        "person": _persons(random, millis[place == 0]),
        "auction": _auctions(random, millis[is_auction], rounds[is_auction], per_second),
        "bid": _bids(random, millis[is_bid], rounds[is_bid]),
        "side_input": pa.table({"key": keys, "value": _text("value-", keys)}),
    }


def _persons(random: np.random.Generator, millis: Integers) -> pa.Table:
    ids = np.arange(len(millis))
    return pa.table(
        {
            "id": ids,
            "name": _text("person-", ids),
            "email": _text("person-", ids, "@example.com"),
            "credit_card": _text(random.integers(10**15, 10**16, len(ids))),
            "city": _choose(random, CITIES, len(ids)),
            "state": _choose(random, STATES, len(ids)),
            "ts": _times(millis),
            "extra": _padding(random, len(ids), 140),
        }
    )


def _auctions(
    random: np.random.Generator, millis: Integers, rounds: Integers, per_second: int
) -> pa.Table:
    ids, initial = np.arange(len(millis)), _prices(random, len(millis))
    hundred_auctions_ms = 100 * ROUND // 3 * 1000 // per_second
    return pa.table(
        {
            "id": ids,
            "item_name": _text("item-", ids),
            "description": _padding(random, len(ids), 50),
            "initial_bid": initial,
            "reserve": initial + _prices(random, len(ids)),
            "ts": _times(millis),
            "expires": _times(millis + 1 + random.integers(2 * hundred_auctions_ms, size=len(ids))),
            "seller": _recent(random, rounds, among=1000, hot=0.75),
            "category": random.integers(10, 15, len(ids)),
            "extra": _padding(random, len(ids), 380),
        }
    )


def _bids(random: np.random.Generator, millis: Integers, rounds: Integers) -> pa.Table:
    size = len(millis)
    channel = random.integers(10_000, size=size)
    folders = [part for _ in range(3) for part in ("/d", random.integers(1000, size=size))]
    page = _text("https://example.com", *folders, "/item.htm?query=1")
    is_named, is_tagged = random.random(size) < 0.5, random.random(size) < 0.9
    return pa.table(
        {
            "auction": _recent(random, 3 * rounds + 2, among=100, hot=0.5),
            "bidder": _recent(random, rounds, among=1000, hot=0.75),
            "price": _prices(random, size),
            "channel": pc.if_else(
                is_named, _choose(random, CHANNELS, size), _text("channel-", channel)
            ),
            "url": pc.if_else(is_tagged & ~is_named, _text(page, "&channel_id=", channel), page),
            "ts": _times(millis),
            "extra": _padding(random, size, 68),
        }
    )


def _recent(random: np.random.Generator, newest: Integers, among: int, hot: float) -> Integers:
    """For the share `hot`, the first id of the newest hundred; else any of the newest `among`."""
    anyone = newest - random.integers(np.minimum(newest + 1, among))
    return np.where(random.random(len(newest)) < hot, newest // 100 * 100, anyone)


def _prices(random: np.random.Generator, size: int) -> Integers:
    """In cents, spread evenly over six powers of ten."""
    return (100 * 10 ** random.uniform(0, 6, size)).astype(np.int64)


def _times(millis: Integers) -> pa.Array:
    return pa.array(millis * 1000, pa.timestamp("us", "UTC"))


def _choose(random: np.random.Generator, words: Sequence[str], size: int) -> pa.Array:
    return pa.array(words).take(random.integers(len(words), size=size))


def _padding(random: np.random.Generator, size: int, width: int) -> pa.Array:
    letters = random.integers(ord("a"), ord("z") + 1, size * width, np.uint8)
    return pa.array(letters.view(f"S{width}")).cast(pa.string())


def _text(*parts: str | Integers | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*(pc.cast(part, pa.string()) for part in parts), "")
