"""Real servers on loopback, for the benchmarks and the tests."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Self

HOST = "127.0.0.1"
PASSWORD = "s3cret-word"
"""Every server asks for it."""


class Server:
    """Keeps its port and its data when it is stopped and started again."""

    program: str
    scheme: str
    user = "flow"
    ending = signal.SIGTERM

    @classmethod
    def find(cls) -> str | None:
        folders = [os.environ["PATH"], "/usr/sbin", *Path("/usr/lib/postgresql").glob("*/bin")]
        return shutil.which(cls.program, path=os.pathsep.join(map(str, folders)))

    def __enter__(self) -> Self:
        if not (found := self.find()):
            raise FileNotFoundError(f"{self.program} is not installed")
        self.path = Path(found).resolve()
        self.folder = Path(tempfile.mkdtemp(prefix=f"flowgraph-{self.scheme}-"))
        with socket.create_server((HOST, 0)) as free:
            self.port: int = free.getsockname()[1]
        self.url = f"{self.scheme}://{self.user}:{PASSWORD}@{HOST}:{self.port}"
        self._account: dict[str, Any] = {}
        self._command = self._prepare()
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self.folder, stdout=log, stderr=log, **self._account
            )
        deadline = time.monotonic() + 60
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise OSError(f"{self.program} did not start:\n{(self.folder / 'log').read_text()}")
            time.sleep(0.02)

    def stop(self) -> None:
        self.process.send_signal(self.ending)
        self.process.wait(60)

    def _prepare(self) -> list[str]:
        """Fill the folder, and return the command."""
        raise NotImplementedError

    def _is_ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


class Redis(Server):
    program, scheme, user = "redis-server", "redis", "default"

    def _prepare(self) -> list[str]:
        settings = f"--bind {HOST} --port {self.port} --appendonly yes --requirepass {PASSWORD}"
        return [str(self.find()), *settings.split()]  # Its link's name tells it what to be.

    def _is_ready(self) -> bool:
        """It listens while it still loads its data."""
        return "Ready to accept" in (self.folder / "log").read_text()


class Nats(Server):
    program, scheme = "nats-server", "nats"

    def _prepare(self) -> list[str]:
        settings = f"-a {HOST} -p {self.port} -js -sd . --user {self.user} --pass {PASSWORD}"
        return [str(self.path), *settings.split()]


class Mosquitto(Server):
    program, scheme = "mosquitto", "mqtt"

    def _prepare(self) -> list[str]:
        passwords, settings = self.folder / "passwords", self.folder / "mosquitto.conf"
        command = ["mosquitto_passwd", "-c", "-b", str(passwords), self.user, PASSWORD]
        subprocess.run(command, check=True)
        settings.write_text(
            f"listener {self.port} {HOST}\npassword_file {passwords}\n"
            "persistence true\nmax_queued_messages 0\nset_tcp_nodelay true\n"
            "user root\n"  # Root would otherwise become a user that cannot write to the folder.
        )
        return [str(self.path), "-c", str(settings)]


class Postgres(Server):
    program, scheme = "postgres", "postgresql"
    ending = signal.SIGINT  # SIGTERM waits for clients to leave.

    def _prepare(self) -> list[str]:
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # It refuses to run as root.
            self._account = {"user": "nobody", "extra_groups": []}
            shutil.chown(self.folder, "nobody")
        options = f"-D data -U {self.user} -A scram-sha-256 --pwfile password -E UTF8 --locale C -N"
        initdb = [str(self.path.with_name("initdb")), *options.split()]
        subprocess.run(initdb, cwd=self.folder, check=True, capture_output=True, **self._account)
        settings = f"-D data -h {HOST} -p {self.port} -F --unix_socket_directories="
        return [str(self.path), *settings.split()]

    def _is_ready(self) -> bool:
        status = self.folder / "data" / "postmaster.pid"
        return status.exists() and "ready" in status.read_text().split()
