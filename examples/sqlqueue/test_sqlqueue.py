import sqlite3
from contextlib import closing

import pytest
from flowgraph_sqlqueue import TABLE

from flowgraph.conformance import Broker, Conformance


class TestSqlQueue(Conformance):
    @pytest.fixture
    def broker(self, tmp_path):
        url = f"sqlqueue://{tmp_path / 'queue.db'}"
        with closing(sqlite3.connect(tmp_path / "queue.db", check_same_thread=False)) as db:
            db.execute(TABLE)

            def publish(payloads):
                with db:
                    db.executemany("INSERT INTO queue VALUES (NULL, ?)", zip(payloads))

            def lock():
                db.execute("BEGIN EXCLUSIVE")

            yield Broker(url, url, publish, stop=lock, start=db.rollback, takes_large=True)
