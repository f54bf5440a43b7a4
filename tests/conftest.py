import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FLOWGRAPH_DATA")
    if not folder:
        pytest.skip("set FLOWGRAPH_DATA to the folder of real data sets")
    return Path(folder)
