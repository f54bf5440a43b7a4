"""Kill a job's process at random moments, until it gets to its end.

python -m tests.checkpoint.kills --kills 500 --seed 1
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from flowgraph.cli import main
from tests.checkpoint.job import arguments, results, write_inputs

_GROWING = ("windows.jsonl", "visits.jsonl", "fuelled.jsonl", "sessions.csv", "_rejected.jsonl")


def _quietly(argv):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with Path(argv[argv.index("--out") + 1], "stderr.txt").open("a") as log:
        os.dup2(log.fileno(), 2)
    sys.exit(main(argv))


def _start(argv):
    """A fork of this process has its kernels loaded, so a life is spent on the job itself."""
    process = multiprocessing.get_context("fork").Process(target=_quietly, args=(argv,))
    process.start()
    return process


def kill_often(folder, kills, seed):
    """Returns how many jobs were finished."""
    rng, inputs, jobs = random.Random(seed), folder / "inputs", 0
    write_inputs(inputs)
    assert main(arguments(inputs, folder / "whole", interval=None)) == 3
    expected = results(folder / "whole")
    assert all(expected.values()), "every output must have rows"
    assert main(arguments(inputs, folder / "warm")) == 3
    started = time.monotonic()
    _start(arguments(inputs, folder / "timed")).join()
    life = time.monotonic() - started
    while kills > 0:
        out, shown, left = folder / f"job{jobs}", {}, kills
        while True:
            process = _start(arguments(inputs, out))
            process.join(rng.uniform(0, 0.7 * life) if kills > 0 else None)
            process.kill()
            process.join()
            for file in (out / name for name in _GROWING if (out / name).exists()):
                before, shown[file] = shown.get(file, b""), file.read_bytes()
                assert shown[file].startswith(before), f"{file} took back what it had shown"
            if process.exitcode != -9:
                break
            kills -= 1
        assert process.exitcode == 3, (out / "stderr.txt").read_text()
        found = results(out)
        assert found == expected, [name for name in expected if found[name] != expected[name]]
        jobs += 1
        life *= 0.7 if left - kills < 4 else 1.1  # The machine's load may change.
    return jobs


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        finished = kill_often(Path(scratch), args.kills, args.seed)
    print(f"{args.kills} kills over {finished} jobs, each equal to an uninterrupted run")
