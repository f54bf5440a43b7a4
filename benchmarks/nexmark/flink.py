"""The queries in Flink SQL, and how Flink runs them. This runs in Flink's own environment."""

import functools
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyflink
from pyflink.java_gateway import get_gateway
from pyflink.table import EnvironmentSettings, TableDescriptor, TableEnvironment

from benchmarks.nexmark.queries import QUERIES
from benchmarks.trial import Trial

SETTINGS = {
    "parallelism.default": "1",
    "pipeline.object-reuse": "true",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2s",
    "table.exec.mini-batch.size": "50000",
}
TYPES = {"int64": "BIGINT", "string": "STRING", "timestamp[ms]": "TIMESTAMP(3)"}
SPELLINGS = {
    r"strftime\(ts, '%Y-%m-%d'\)": "DATE_FORMAT(ts, 'yyyy-MM-dd')",
    r"strftime\(ts, '%H:%M'\)": "DATE_FORMAT(ts, 'HH:mm')",
    r"FROM bid GROUP BY 1, 2": "FROM bid GROUP BY {first}, DATE_FORMAT(ts, 'yyyy-MM-dd')",
    r"FROM bid GROUP BY 1": "FROM bid GROUP BY DATE_FORMAT(ts, 'yyyy-MM-dd')",
    r"AS (day|minute|period)\b": r"AS `\1`",
    r"avg\(price\)": "avg(CAST(price AS DOUBLE))",
    r"0\.908": "0.908e0",
    r"\blength\(": "char_length(",
    # Flink's QUALIFY fails on some of these, so they are nested, as in the benchmark.
    r"(?s)SELECT (.*)FROM (.*)QUALIFY\s+(row_number.*) = 1": (
        r"SELECT * FROM (SELECT \1, \3 AS unread FROM \2) WHERE unread = 1"
    ),
    r"(?s)(.*)QUALIFY (place.*)": r"SELECT * FROM (\1) WHERE \2",
    r"regexp_matches": "regexp",
    r"split_part\(url, '/', (\d)\)": r"split_index(url, '/', \1 - 1)",
}

_WINDOW = "window_start, window_end"
_SAME_WINDOW = "a.window_start = b.window_start AND a.window_end = b.window_end"
_TUMBLE = "TABLE(TUMBLE(TABLE {}, DESCRIPTOR(ts), INTERVAL '10' SECOND))".format
REWRITTEN = {
    "q5": f"""WITH counts AS (
            SELECT {_WINDOW}, auction, count(*) AS bids
            FROM TABLE(HOP(TABLE bid, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
            GROUP BY {_WINDOW}, auction
        )
        SELECT a.window_start, auction, bids FROM counts a
        JOIN (SELECT {_WINDOW}, max(bids) AS most FROM counts GROUP BY {_WINDOW}) b
        ON {_SAME_WINDOW} AND bids = most""",
    "q7": f"""SELECT auction, price, bidder, ts, extra FROM (SELECT * FROM {_TUMBLE("bid")}) a
        JOIN (SELECT {_WINDOW}, max(price) AS most FROM {_TUMBLE("bid")} GROUP BY {_WINDOW}) b
        ON {_SAME_WINDOW} AND price = most""",
    "q8": f"""SELECT id, name, a.window_start FROM (SELECT * FROM {_TUMBLE("person")}) a
        JOIN (SELECT {_WINDOW}, seller FROM {_TUMBLE("auction")} GROUP BY {_WINDOW}, seller) b
        ON {_SAME_WINDOW} AND id = seller""",
    "q11": """SELECT bidder, count(*), SESSION_START(ts, INTERVAL '10' SECOND),
               SESSION_END(ts, INTERVAL '10' SECOND)
        FROM bid GROUP BY bidder, SESSION(ts, INTERVAL '10' SECOND)""",
    "q12": f"SELECT bidder, count(*), {_WINDOW} FROM {_TUMBLE('bid')} GROUP BY bidder, {_WINDOW}",
    "q13": """SELECT auction, bidder, price, ts, s.`value`
        FROM (SELECT *, auction % 10000 AS wanted, PROCTIME() AS seen FROM bid) b
        JOIN side_input FOR SYSTEM_TIME AS OF b.seen AS s ON wanted = s.key""",
}


def sql_of(name: str) -> str:
    sql = REWRITTEN.get(name, QUERIES[name].sql)
    for ours, theirs in SPELLINGS.items():
        sql = re.sub(ours, theirs, sql)
    return sql.format(first=sql.split()[1].rstrip(","))


@functools.cache
def connector(folder: Path) -> Any:
    """Compile Memory.java, and start the JVM with it. Returns its class."""
    jars = os.pathsep.join(map(str, Path(pyflink.__path__[0]).glob("*/flink-*.jar")))
    source = Path(__file__).with_name("Memory.java")
    subprocess.run(
        ["javac", "-proc:none", "-nowarn", "-cp", jars, "-d", folder, source], check=True
    )
    (services := folder / "META-INF" / "services").mkdir(parents=True)
    (services / "org.apache.flink.table.factories.Factory").write_text("Memory")
    os.environ["HADOOP_CLASSPATH"] = str(folder)  # PyFlink's one way onto the JVM's own class path.
    os.environ["JVM_ARGS"] = "-XX:+UseParallelGC -Xms4g -Xmx4g"
    return get_gateway().jvm.Memory


loaded: set[Path] = set()


def race(name: str, folder: Path) -> Trial:
    """Reads the tables in `folder`, and leaves the answer there."""
    memory, sql = connector(folder), sql_of(name)
    tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
    for key, value in SETTINGS.items():
        tables.get_config().set(key, value)
    for path in folder.glob("*.table"):
        schema = pa.ipc.open_stream(path).schema
        columns = [f"`{each.name}` {TYPES[str(each.type)]}" for each in schema]
        if "ts" in schema.names and "INTERVAL" in sql:  # Only windows need to pay for watermarks.
            columns.append("WATERMARK FOR ts AS ts - INTERVAL '0.001' SECOND")
        tables.execute_sql(
            f"CREATE TABLE {path.stem} ({', '.join(columns)}) WITH ('connector' = 'memory')"
        )
        if path not in loaded:
            row = tables.from_path(path.stem)._j_table.getResolvedSchema().toPhysicalRowDataType()
            memory.load(path.stem, row.getLogicalType(), str(path))
            loaded.add(path)
    answer = tables.sql_query(sql)
    answer = answer.drop_columns(answer.unread) if "unread" in sql else answer
    answer.execute_insert(TableDescriptor.for_connector("memory").build()).wait()
    memory.writeAnswer(str(folder / f"{name}.answer"))
    return Trial(memory.seconds())
