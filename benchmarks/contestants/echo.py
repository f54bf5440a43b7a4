"""The app's side of the latency workload, for peers that run in a thread of their own."""

import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue

from benchmarks.trial import Trial, percentile


def latencies(trips: Sequence[tuple[int, float]]) -> Trial:
    """Sum up each event's number, as it arrived, and the seconds that it took."""
    seconds = [each for _, each in trips]
    numbers = [(number,) for number, _ in trips]
    figures = {"p50": percentile(seconds, 50), "p99": percentile(seconds, 99)}
    return Trial(figures["p50"], numbers, figures)


class Echo:
    """Sends an event when the one before has reached `receive`, the subscriber."""

    def __init__(self) -> None:
        self._arrived: SimpleQueue[tuple[int, float]] = SimpleQueue()

    def receive(self, number: int) -> None:
        self._arrived.put((number, time.perf_counter()))

    def measure(self, send: Callable[[int], object], pauses: Sequence[float]) -> Trial:
        send(0)  # Its arrival shows that the peer has started.
        self._arrived.get(timeout=60)
        trips = []
        for number, pause in enumerate(pauses):
            if pause:
                time.sleep(pause)
            sent = time.perf_counter()
            send(number)
            received, arrived = self._arrived.get(timeout=60)
            trips.append((received, arrived - sent))
        return latencies(trips)
