import pytest

import flowgraph as fg
from tests.flow.support import Event


@pytest.fixture
def make(tmp_path):
    def make(*script, **options):
        flow = fg.Flow(checkpoint=tmp_path / "state", **options)
        events = flow.input("events", Event)
        flow.sql(";".join(script))
        return flow, events

    return make
