"""python -m tests.random_queries --queries 20000 --seed 1"""

import argparse
import gc
import sys
from functools import partial

from tests.random_queries.campaign import campaign

parser = argparse.ArgumentParser(description="Check random queries against DuckDB.")
parser.add_argument("--queries", type=int, default=1000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--first", type=int, default=0, help="the number of the flow to begin with")
parser.add_argument("--examples", type=int, default=3, help="how many faults of a kind to show")
parser.add_argument("--seconds", type=float, default=20, help="how long to shrink each of them")
gc.set_threshold(100_000)  # Collecting after every 700 objects takes much of the time.
tally = campaign(report=partial(print, flush=True), **vars(parser.parse_args()))
print(tally)
sys.exit(bool(tally.faults))
