"""W1 by `flowgraph run`, from each format. Learning the columns and planning are timed too."""

import contextlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import fastavro
import msgpack
import pyarrow as pa
from duckdb import DuckDBPyRelation as Relation
from pyarrow import feather

from benchmarks import workloads
from benchmarks.contestants.duckdb import QUERIES
from benchmarks.contestants.flowgraph import TRAFFIC
from benchmarks.harness import Bench
from benchmarks.interfaces import Contest, select
from benchmarks.trial import Case, Rows, Trial, timed
from flowgraph import cli

_AVRO = {"BIGINT": "long", "DOUBLE": "double", "BOOLEAN": "boolean"}


class Format(NamedTuple):
    """How the quickest library at hand reads and writes it."""

    library: str
    read: Callable[[Path], Relation]
    write: Callable[[Relation, Path], Any]


def _by_duckdb(name: str, read: Callable[[str], Relation]) -> Format:
    return Format(
        "duckdb",
        lambda path: read(str(path)),
        lambda rows, path: rows.query("rows", f"COPY rows TO '{path}' (FORMAT {name})"),
    )


def _by_records(
    library: str,
    read: Callable[[Any], Any],
    write: Callable[[Any, dict[str, Any], Iterator[dict[str, Any]]], Any],
) -> Format:
    def reading(path: Path) -> Relation:
        with path.open("rb") as file:
            return duckdb.from_arrow(pa.Table.from_pylist([*read(file)]))

    def writing(rows: Relation, path: Path) -> None:
        names = rows.columns
        fields = [
            {"name": n, "type": _AVRO[str(t)]} for n, t in zip(names, rows.types, strict=True)
        ]
        records = (dict(zip(names, row, strict=True)) for row in rows.fetchall())
        with path.open("wb") as file:
            write(file, {"type": "record", "name": "Row", "fields": fields}, records)

    return Format(library, reading, writing)


FORMATS = {
    "csv": _by_duckdb("csv", duckdb.read_csv),
    "jsonl": _by_duckdb("json", duckdb.read_json),
    "parquet": _by_duckdb("parquet", duckdb.read_parquet),
    "arrow": Format(
        "pyarrow",
        lambda path: duckdb.from_arrow(feather.read_table(path)),
        lambda rows, path: feather.write_feather(rows.to_arrow_table(), path, "uncompressed"),
    ),
    "avro": _by_records("fastavro", fastavro.reader, fastavro.writer),
    "msgpack": _by_records(
        "msgpack",
        msgpack.Unpacker,
        lambda file, _, records: file.writelines(map(msgpack.Packer().pack, records)),
    ),
}


def contests(bench: Bench) -> Iterator[tuple[str, Contest]]:
    for name, format_ in FORMATS.items():
        is_slow = name in ("avro", "msgpack")
        for rows in (1000, bench.scale(100_000 if is_slow else 1_000_000)):
            agents = workloads.agents(-(-rows // workloads.AGENTS))[:rows]
            path = bench.folder / f"agents-{rows}-rows.{name}"
            format_.write(duckdb.from_arrow(agents), path)
            ours, theirs = (Case(f"{__name__}:{each}", {"path": path}) for each in ("run", "batch"))
            yield f"run: {rows:,} rows of {name}", Contest(ours, theirs, format_.library)


def command(*arguments: object) -> Trial:
    """In this process, as start-up is measured apart. The answer is what it printed."""

    def work() -> Rows:
        printed = io.TextIOWrapper(io.BytesIO(), "utf-8")
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()) as said:
            if cli.main([*map(str, arguments)]):
                raise RuntimeError(said.getvalue())
        printed.seek(0)
        return [line.rstrip("\n").split("\t") for line in printed]

    return timed(work)


def run(path: Path) -> Trial:
    script, out = path.with_name("w1.sql"), path.with_name("w1.parquet")
    script.write_text(TRAFFIC["W1"])
    trial = command("run", script, "--source", f"agent={path}?lateness=0s", "--sink", f"W1={out}")
    found = select("SELECT epoch_ms(ts), #2, #3 FROM w1", w1=duckdb.read_parquet(str(out)))
    return Trial(trial.cost, found.fetchall())


def batch(path: Path) -> Trial:
    read = FORMATS[path.suffix[1:]].read
    return timed(lambda: select(QUERIES["W1"], agent=read(path)).fetchall())
