"""What only a real process shows: signals, pipes and a terminal."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE

import pytest

pty = pytest.importorskip("pty")


@contextmanager
def running(options, **streams):
    command = [sys.executable, "-m", "flowgraph", "run", "adults.sql", *options.split()]
    with subprocess.Popen(command, **{"stdout": PIPE, "stderr": PIPE} | streams) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_run_that_waits_for_input(number):
    with running("--source people=- --sink adults=-", stdin=PIPE) as process:
        process.stdin.write(b'{"name": "Ada", "age": 36}\n')
        process.stdin.flush()
        assert json.loads(process.stdout.readline()) == {"name": "Ada", "age": 36}
        process.send_signal(number)
        assert process.wait(timeout=60) == 128 + number
        [summary] = process.stderr.read().decode().splitlines()
        assert summary.startswith("Interrupted") and "1 row read" in summary


def test_a_signal_does_not_wait_for_kernels_to_compile():
    program = """if True:
        import sys, time, flowgraph.cli, flowgraph.runtime.workforce as workforce
        workforce.load_kernels = lambda _: (print("compiling", flush=True), time.sleep(600))
        sys.exit(flowgraph.cli.main())"""
    command = [sys.executable, "-c", program, "run", "adults.sql", "--source", "people=people.csv"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE) as process:
        try:
            assert process.stdout.readline() == b"compiling\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == 130
        finally:
            process.kill()


@pytest.mark.parametrize("output", ["--sink adults=-", ""])
def test_a_closed_pipe_is_quiet(output):
    with running(f"--source people=people.csv {output}") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_standard_input_is_not_overwritten_either():
    options = "--source people=- --sink adults=people.csv"
    with Path("people.csv").open() as file, running(options, stdin=file) as process:
        assert process.wait() == 2
    assert "Bo" in Path("people.csv").read_text()


def test_a_terminal_gets_a_progress_bar_and_its_cursor_back():
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    shown = b""
    with running(
        "--source people=people.csv", stdout=terminal, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        with suppress(OSError):  # How Linux says that the other end has closed.
            while more := os.read(screen, 4096):
                shown += more
        os.close(screen)
        assert process.wait() == 0
    during, _, after = shown.decode().rpartition("\x1b[?25h")
    assert "━" in during
    assert "Ada" in after and "Finished" in after and "\x1b[?25l" not in after


def test_a_character_that_the_terminal_lacks_is_no_failure():
    Path("people.csv").write_text("name,age\nZoë,36\n", "utf-8")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    with running("--source people=people.csv", env=environment) as process:
        assert b"Zo?" in process.stdout.read()
        assert process.wait() == 0
