import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def load():
    """Run an example afresh, since a flow runs only once, and give its names."""
    return lambda name, **how: SimpleNamespace(**runpy.run_path(EXAMPLES / f"{name}.py", **how))
