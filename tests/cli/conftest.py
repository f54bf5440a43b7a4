from pathlib import Path
from types import SimpleNamespace

import pytest

from flowgraph.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder with a small source and a script that reads it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    Path("people.csv").write_text("name,age\nAda,36\nBo,7\nCy,52\n")
    Path("adults.sql").write_text(
        "CREATE VIEW adults AS SELECT * FROM people WHERE age >= 18;\n"
        "SELECT COUNT(*) AS n FROM adults"
    )
    return tmp_path


@pytest.fixture
def flowgraph(capfd):
    """Run a command line, whose arguments hold no spaces, in this process."""

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as exit_:
            status = exit_.code
        out, err = capfd.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run
