"""Whatever stops a job, and when, its output ends up as that of an uninterrupted run."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from flowgraph.cli import main
from tests.checkpoint.job import arguments, results, write_inputs
from tests.checkpoint.stores import Faults

LEFT_OUT = 3


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("job") / "inputs", files=3)
    return folder


@pytest.fixture(scope="module")
def expected(inputs):
    assert main(arguments(inputs, inputs.parent / "whole", interval=None)) == LEFT_OUT
    return results(inputs.parent / "whole")


def files_of(folder):
    return {each: (each.read_bytes(), each.stat().st_mtime_ns) for each in folder.glob("*.*")}


def test_kills_at_random_moments_change_no_output():
    command = [sys.executable, "-m", "tests.checkpoint.kills", "--kills", "10"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.splitlines()[-1].startswith("10 kills over")


@pytest.mark.parametrize(
    ("lasting", "interval"),
    [(False, "1h"), (True, "1ms")],
    ids=["each failure in turn", "a disk that fills in mid-run"],
)
def test_a_failing_write_sync_or_removal_changes_no_output(
    inputs, expected, tmp_path, monkeypatch, capsys, lasting, interval
):
    faults, failed = Faults(monkeypatch, lasting=lasting), 0
    assert main(arguments(inputs, tmp_path / "clean", interval)) == LEFT_OUT
    # Of the many writes to one file, the first and the last. The store's own test fails each.
    log = ["", *faults.log, ""]
    points = [at for at in range(len(faults.log)) if {*log[at : at + 3]} != {"write"}]
    for point in points[:: len(points) // 6 if lasting else 1]:
        faults.at, faults.log, out = point, [], tmp_path / str(point)
        if main(arguments(inputs, out, interval)) == 1:
            failed += 1
            assert "No space left on device" in capsys.readouterr().err
        faults.at = None
        assert main(arguments(inputs, out, "1h")) == LEFT_OUT
        assert results(out) == expected
    assert failed >= (3 if lasting else 15)


def test_running_a_finished_job_again_changes_nothing(inputs, expected, tmp_path):
    assert main(arguments(inputs, tmp_path)) == LEFT_OUT
    before = files_of(tmp_path)
    for _ in range(3):
        assert main(arguments(inputs, tmp_path)) == LEFT_OUT
    after = files_of(tmp_path)
    assert [each.name for each in before if after[each] != before[each]] == []
    assert results(tmp_path) == expected


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_with_a_checkpoint_and_leaves_windows_open(tmp_path, number):
    (tmp_path / "job.sql").write_text(
        "CREATE VIEW seen AS SELECT v FROM t;"
        "CREATE VIEW sums AS SELECT sum(v) AS total FROM stream(t, 10000);"
    )
    log, seen = tmp_path / "t.csv", tmp_path / "out" / "seen.jsonl"
    log.write_text("ts,v\n1700000000,1\n1700000001,2\n")
    command = [sys.executable, "-m", "flowgraph", "run", "job.sql", "--out", "out"]
    command += ["--source", "t=t.csv?follow=true&lateness=0s", "--checkpoint", "state"]

    def run_until(rows):
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            while not (seen.exists() and len(seen.read_text().splitlines()) >= rows):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.02)
            os.kill(process.pid, number)
            assert "Stopped at a checkpoint" in process.stderr.read()
            assert process.wait() == 0
        return (tmp_path / "out" / "sums.jsonl").read_text()

    assert run_until(2) == ""
    with log.open("a") as file:
        file.write("1700000002,4\n1700000020,8\n")
    assert run_until(4) == '{"total":7}\n'
