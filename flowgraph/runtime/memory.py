"""The limit on a flow's state, so that it fails with a message rather than being killed."""

import re
from pathlib import Path

from flowgraph.core.errors import MemoryLimitError, PlanError

_UNITS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_FREE_OF_CARE = 64 * 2**20


def parse_size(value: int | str, name: str) -> int:
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]?)(?:i?b)?\s*", str(value).lower())
    if not found:
        raise PlanError(f"{name}={value!r} is not a size. Write it as in 500MB or 2GB.")
    return int(float(found[1]) * 2 ** _UNITS[found[2]])


class Budget:
    """By default a third of the machine's or the container's memory: a table that doubles needs
    its old and its new size at once.
    """

    def __init__(self, limit: int | None) -> None:
        self._limit, self.total = limit, 0
        self._held: dict[object, tuple[int, str]] = {}

    def update(self, name: str, holder: object, nbytes: int) -> None:
        self.total += nbytes - self._held.get(holder, (0, name))[0]
        self._held[holder] = nbytes, name
        if self._limit is None and self.total > _FREE_OF_CARE:
            self._limit = _machine_memory() // 3
        if self._limit is not None and self.total > self._limit:
            most, largest = max(self._held.values())
            raise MemoryLimitError(
                f"The flow's state has outgrown its budget of {_shown(self._limit)}; "
                f"{_shown(most)} are in {largest}. If a source is roughly in time order, "
                "give it a lateness, so that windows can close; or raise the budget, with "
                "Flow(memory=...) or --memory."
            )


def _shown(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.0f} MB" if nbytes >= 2**20 else f"{nbytes:,} bytes"


def _machine_memory() -> int:
    import psutil

    files = (Path(each) for each in _CONTAINER_LIMITS)
    limits = [
        text for file in files if file.exists() and (text := file.read_text().strip()).isdigit()
    ]
    return min([psutil.virtual_memory().total, *map(int, limits)])
