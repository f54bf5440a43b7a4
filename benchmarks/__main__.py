"""Time flowgraph beside its peers, check that the answers agree, and print Markdown tables."""

import argparse
import importlib
import os
import pkgutil
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks import suites
from benchmarks.contestants import CONTESTANTS
from benchmarks.harness import Bench


def main() -> int:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="*", help=f"{', '.join(known)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="a tenth of the rows, and one run")
    parser.add_argument(
        "--only",
        metavar="NAME,...",
        type=lambda names: names.lower().split(","),
        default=list(CONTESTANTS),
        help=f"{', '.join(CONTESTANTS)} (default: all)",
    )
    parser.add_argument(
        "--cases",
        metavar="PATTERN,...",
        type=lambda patterns: patterns.lower().split(","),
        default=["*"],
        help="in nexmark, features and interfaces, only these: q5,q7 or 'join*' (default: all)",
    )
    args = parser.parse_args()
    for asked, choices in ((args.suite, known), (args.only, list(CONTESTANTS))):
        if unknown := set(asked) - set(choices):
            parser.error(f"no such name: {', '.join(unknown)}. Choose from: {', '.join(choices)}")

    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}"
    print(f"# Benchmarks\n\n{machine}, Python {platform.python_version()}.")
    if args.quick:
        print("A quick run: it checks the answers, but is too short to judge speed by.")
    with tempfile.TemporaryDirectory(prefix="flowgraph-bench-") as folder:
        bench = Bench(Path(folder), args.quick, args.only, args.cases)
        for name in args.suite or known:
            importlib.import_module(f"{suites.__name__}.{name}").run(bench)
    return 1 if bench.faulty else 0


if __name__ == "__main__":
    sys.exit(main())
