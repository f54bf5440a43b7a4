"""Running a command where there is no network but loopback, as everything that starts Ray is."""

import os
import subprocess
import sys
from collections.abc import Sequence


def isolated(command: Sequence[str]) -> list[str]:
    as_root = ["--map-root-user"] if os.geteuid() else []
    return [
        "unshare",
        "--net",
        *as_root,
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "-",
        *command,
    ]


def why_not_isolated() -> str | None:
    """What keeps this machine from doing so, if anything."""
    try:
        tried = subprocess.run(isolated(["true"]), capture_output=True, text=True, check=False)
    except OSError as error:
        return f"no network namespace can be made: {error}"
    return f"no network namespace can be made: {tried.stderr.strip()}" if tried.returncode else None


def is_isolated() -> bool:
    import psutil

    up = {name for name, each in psutil.net_if_stats().items() if each.isup}
    return up == {"lo"}


if __name__ == "__main__":
    os.execvp("unshare", isolated(sys.argv[1:]))
