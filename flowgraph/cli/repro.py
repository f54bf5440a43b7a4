"""`flowgraph repro`: one file from which another machine plans a script as this one does."""

import platform
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import msgspec
import numpy as np
import pyarrow as pa
from sqlglot import Token, exp

from flowgraph.api import Flow
from flowgraph.cli.ending import Status
from flowgraph.cli.repro_file import Outline, Repro, Settings, Table
from flowgraph.cli.repro_secrets import Secrets
from flowgraph.cli.script import define, params_of, read
from flowgraph.connectors.overwriting import refuse_overwriting
from flowgraph.connectors.urls import concealer, redact, scheme_of
from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError
from flowgraph.core.saved import Saved
from flowgraph.core.types import sql_name
from flowgraph.plan.catalog import Declaration
from flowgraph.plan.cost.analysis import estimates
from flowgraph.plan.cost.chooser import ORDERS
from flowgraph.plan.cost.measured import SHARES, SIZES
from flowgraph.plan.cost.sampling import glimpse
from flowgraph.plan.origin import OPTIONS
from flowgraph.plan.rowwise import Scan
from flowgraph.spatial.source import GeoSource
from flowgraph.sql.parse import Script
from flowgraph.sql.tokens import statements, tokenize

_LIBRARIES = ("flowgraph", "pyarrow", "numpy", "numba", "sqlglot", "shapely", "h3")


def main(args: Namespace) -> Status:
    if args.out.suffix.lower() != ".json":
        raise PlanError(f"--out {args.out}: end the name in .json, by which explain knows it.")
    real = define(Flow(workers=args.workers), args)
    notes = _notes(args.checkpoint) if args.checkpoint else {}
    declared = real._catalog.declarations
    places = [(each.location, each) for each in declared if isinstance(each.location, str)]
    inputs = [(at, f"a file of source {each.name}") for at, each in places]
    refuse_overwriting([str(args.out)], [(args.script, "the script"), *inputs])
    concealers = [redact, *(concealer(at, each.options) for at, each in places)]
    written, given = Script(read(args.script)), params_of(args)
    opened = [each for each in declared if "scan" in vars(each)]
    columns = [name for each in opened for name in each.scan.schema.names]
    secrets = Secrets(written.statements, given, columns, concealers)
    script = ";\n\n".join(_queries(written, secrets))
    params = {name: secrets.from_value(value) for name, value in given.items()}
    # The statistics are those of the script as it is written down, on the real sources.
    twin = Flow(workers=args.workers)
    for each in opened:  # As it was before any ALTER TABLE.
        twin._declare(each.with_scan(Scan((), each.scan.origin)))
    twin.sql(script, params=params)
    twin._notes = _of_use(notes, twin)
    estimates(twin._graph(twin._catalog), twin._statistics())
    repro = Repro(
        {"python": platform.python_version(), "system": f"{sys.platform} {platform.machine()}"}
        | {each: version(each) for each in _LIBRARIES},
        script,
        params,
        Settings(args.workers),
        {each.name: _table(each, args.rows, secrets) for each in opened},
        twin._figures,
        twin._notes,
        bool(args.rows),
        twin.explain().splitlines(),
    )
    args.out.write_bytes(msgspec.json.format(msgspec.json.encode(repro)) + b"\n")
    holds = f"up to {args.rows:,} rows of each source" if args.rows else "no rows"
    print(f"Wrote {args.out}, with {holds}. To see its plan: flowgraph explain {args.out}")
    real._notes, real._figures = notes, twin._figures
    if repro.plan != real.explain().splitlines():
        print("Values that look like secrets were replaced by ***, also in the plan.")
    return Status.CLEAN


def _notes(location: str) -> dict[str, Saved]:
    from flowgraph.checkpoint import peek

    if not (parts := peek(location)):
        raise PlanError(f"{location} has no checkpoint. Check the path.")
    return {key: parts.get("notes", {}).get(key, {}) for key in (ORDERS, SIZES, SHARES)}


def _of_use(notes: dict[str, Saved], flow: Flow) -> dict[str, Saved]:
    """The others may be filed under the digest of a secret, by which it could be guessed."""
    flow._graph(flow._catalog, to_run=True)
    keys = {*flow._notes[ORDERS], *(each.removesuffix("?") for each in flow._figures)}
    return {kind: {key: own[key] for key in own if key in keys} for kind, own in notes.items()}


def _queries(script: Script, secrets: Secrets) -> Iterator[str]:
    """Without comments, and without CREATE TABLE, whose columns are listed with the tables."""
    text = script.text
    for statement, tokens in zip(script.statements, statements(text, tokenize(text)), strict=True):
        if not (isinstance(statement, exp.Create) and statement.kind == "TABLE"):
            yield "".join(_words(text, tokens, secrets))


def _words(text: str, tokens: Sequence[Token], secrets: Secrets) -> Iterator[str]:
    for at, token in enumerate(tokens):
        gap = text[tokens[at - 1].end + 1 : token.start] if at else ""
        yield gap if gap.isspace() else " " * bool(gap)
        yield secrets.from_token(token, text[token.start : token.end + 1])


def _table(declared: Declaration, rows: int | None, secrets: Secrets) -> Table:
    origin, stream = declared.scan.origin, pa.BufferOutputStream()
    schema, source = pa.schema((each.name, each.type) for each in origin.columns), origin.source
    batches = glimpse(origin, rows).batches if rows else ()
    with pa.ipc.new_stream(stream, schema) as writer:
        if rows and batches:  # Taken, since a slice would bring some of the next rows along.
            found = Batch.concat(batches)
            first = found.take(np.arange(min(rows, found.size)))
            writer.write_batch(secrets.from_rows(first.to_arrow(schema)))
    own = ((name, value) for name, value in declared.options.items() if name in OPTIONS)
    geoset = source.geoset if isinstance(source, GeoSource) else None
    return Table(
        {each.name: sql_name(each.type) for each in schema},
        stream.getvalue().to_pybytes(),
        "input" if source is None else "finite" if source.finite else "live",
        scheme_of(declared.location) if isinstance(declared.location, str) else "",
        {name: ",".join(v) if isinstance(v, list | tuple) else str(v) for name, v in own},
        bool(source and source.loads_first),
        None if geoset is None else Outline(geoset.id_column, geoset.has_regions, len(geoset)),
    )
