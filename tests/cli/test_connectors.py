from flowgraph.connectors import Connector, Options, registry
from flowgraph.connectors.files import connector as files


def test_each_scheme_is_listed_with_its_options(flowgraph):
    done = flowgraph("connectors")
    assert done.status == 0
    assert {"file", "kafka", "memory", "sqlqueue"} <= set(done.out.splitlines())
    assert "    follow " in done.out
    assert "    poll " in done.out


def test_each_sink_says_how_often_it_delivers(flowgraph):
    for scheme in ("file", "kafka", "sqlite", "postgresql"):
        assert "as a sink, exactly once with a checkpoint" in flowgraph(f"connectors {scheme}").out
    for scheme in ("redis", "nats", "mqtt", "https", "memory"):
        assert "as a sink, at least once" in flowgraph(f"connectors {scheme}").out


def test_a_missing_extra_says_what_to_install(flowgraph, monkeypatch):
    absent = Connector(requires="no_such_client", extra="pigeon")
    monkeypatch.setitem(registry._connectors, "pigeon", absent)
    out = flowgraph("connectors pigeon://").out
    assert "pip install '.[pigeon]'" in out
    assert "kafka" not in out


def test_an_unknown_scheme_is_bad_usage(flowgraph):
    done = flowgraph("connectors kafak")
    assert done.status == 2
    assert "Did you mean kafka" in done.err


def test_the_listed_options_of_files_are_those_that_they_take():
    reading, writing = Options("", {}), Options("", {})
    files.source("people.csv", None, reading)
    files.sink("out.csv", writing)
    assert set(reading._asked) == set(files.source_options)
    assert set(writing._asked) == set(files.sink_options)
