import asyncio
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager

from benchmarks.servers import PASSWORD


async def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.01)


@asynccontextmanager
async def outage(server):
    await asyncio.to_thread(server.stop)
    try:
        yield
    finally:
        await asyncio.to_thread(server.start)


def assert_ctrl_c_ends_it(folder, script, *arguments):
    """Interrupts `flowgraph run` once it has said that it cannot reach its server."""
    (path := folder / "script.sql").write_text(script)
    command = [sys.executable, "-m", "flowgraph", "run", path, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = process.stderr.readline()
            assert "cannot be reached" in said
            process.send_signal(signal.SIGINT)
            said += process.communicate(timeout=3)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert PASSWORD not in said
    assert "Traceback" not in said
