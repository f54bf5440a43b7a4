"""`flowgraph repro`: one file from which another machine plans a script as this one does."""

import platform
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from importlib.metadata import version

import msgspec
import numpy as np
import pyarrow as pa
from sqlglot import Token, exp
from sqlglot import TokenType as T

from flowgraph.api import Flow
from flowgraph.cli.ending import Status
from flowgraph.cli.repro_file import Outline, Repro, Settings, Table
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
from flowgraph.spatial.source import GeoSource
from flowgraph.sql.parse import Script
from flowgraph.sql.tokens import QUOTED, statements, tokenize

_LIBRARIES = ("flowgraph", "pyarrow", "numpy", "numba", "sqlglot", "shapely", "h3")
_HIDDEN = "***"
_SECRET_NAME = re.compile(
    r"(?i)(pass(word|wd|phrase)?|pwd|secret|token|credential|(api|access|secret|private).?key)s?$"
)


def main(args: Namespace) -> Status:
    if args.out.suffix.lower() != ".json":
        raise PlanError(f"--out {args.out}: end the name in .json, by which explain knows it.")
    real = define(Flow(workers=args.workers), args)
    real._notes = _notes(args.checkpoint) if args.checkpoint else {}
    plan, declared = real.explain(), real._catalog.declarations
    places = [(each.location, each) for each in declared if isinstance(each.location, str)]
    inputs = [(at, f"a file of source {each.name}") for at, each in places]
    refuse_overwriting([str(args.out)], [(args.script, "the script"), *inputs])
    concealers = [redact, *(concealer(at, each.options) for at, each in places)]

    def conceal(text: str) -> str:
        return reduce(lambda so_far, each: each(so_far), concealers, text)

    script, params = ";\n\n".join(_queries(Script(read(args.script)), conceal)), params_of(args)
    for name, value in params.items():
        if isinstance(value, str):
            params[name] = _HIDDEN if _SECRET_NAME.search(name) else conceal(value)
    # The statistics are those of the script as it is written down, on the real sources.
    twin, opened = Flow(workers=args.workers), [each for each in declared if "scan" in vars(each)]
    for each in opened:
        twin._declare(each)
    twin._figures, twin._notes = real._figures, real._notes
    twin.sql(script, params=params)
    estimates(twin._graph(twin._catalog), twin._statistics())
    repro = Repro(
        {"python": platform.python_version(), "system": f"{sys.platform} {platform.machine()}"}
        | {each: version(each) for each in _LIBRARIES},
        script,
        params,
        Settings(args.workers),
        {each.name: _table(each, args.rows) for each in opened},
        twin._figures,
        twin._notes,
        bool(args.rows),
        twin.explain().splitlines(),
    )
    args.out.write_bytes(msgspec.json.format(msgspec.json.encode(repro)) + b"\n")
    holds = f"up to {args.rows:,} rows of each source" if args.rows else "no rows"
    print(f"Wrote {args.out}, with {holds}. To see its plan: flowgraph explain {args.out}")
    if repro.plan != plan.splitlines():
        print("Values that look like secrets were replaced by ***, also in the plan.")
    return Status.CLEAN


def _notes(location: str) -> dict[str, Saved]:
    from flowgraph.checkpoint import peek

    if not (parts := peek(location)):
        raise PlanError(f"{location} has no checkpoint. Check the path.")
    return {key: parts.get("notes", {}).get(key, {}) for key in (ORDERS, SIZES, SHARES)}


def _queries(script: Script, conceal: Callable[[str], str]) -> Iterator[str]:
    """Without comments, and without CREATE TABLE, whose columns are listed with the tables."""
    text = script.text
    for statement, tokens in zip(script.statements, statements(text, tokenize(text)), strict=True):
        if not (isinstance(statement, exp.Create) and statement.kind == "TABLE"):
            yield "".join(_words(text, tokens, conceal))


def _words(text: str, tokens: Sequence[Token], conceal: Callable[[str], str]) -> Iterator[str]:
    compares_secret = False
    for at, token in enumerate(tokens):
        gap = text[tokens[at - 1].end + 1 : token.start] if at else ""
        yield gap if gap.isspace() else " " * bool(gap)
        word = text[token.start : token.end + 1]
        if token.token_type in QUOTED - {T.IDENTIFIER}:
            safe = _HIDDEN if compares_secret else conceal(token.text)
            word = word if safe == token.text else "'" + safe.replace("'", "''") + "'"
        elif token.token_type == T.COMMA:  # It goes on through a list of texts.
            compares_secret &= tokens[at - 1].token_type == T.STRING
        elif token.token_type not in (T.EQ, T.NEQ, T.NOT, T.IN, T.LIKE, T.L_PAREN):
            compares_secret = bool(_SECRET_NAME.search(token.text))
        yield word


def _table(declared: Declaration, rows: int | None) -> Table:
    origin, stream = declared.scan.origin, pa.BufferOutputStream()
    schema, source = pa.schema((each.name, each.type) for each in origin.columns), origin.source
    batches = glimpse(origin, rows).batches if rows else ()
    with pa.ipc.new_stream(stream, schema) as writer:
        if rows and batches:  # Taken, since a slice would bring some of the next rows along.
            found = Batch.concat(batches)
            writer.write_batch(found.take(np.arange(min(rows, found.size))).to_arrow(schema))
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
