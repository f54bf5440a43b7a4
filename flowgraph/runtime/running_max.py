"""The one kernel of the runtime, apart so that only flows with `in_order_per` load it."""

import numpy as np

from flowgraph.core.arrays import Indices
from flowgraph.core.kernel import Ints, OutInts, kernel


@kernel
def running_max(codes: Ints, times: Ints, newest: OutInts) -> Indices:
    met = np.empty(len(codes), np.int64)
    for row in range(len(codes)):
        met[row] = newest[codes[row]] = max(newest[codes[row]], times[row])
    return met
