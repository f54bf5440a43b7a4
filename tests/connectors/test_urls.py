import pytest

from flowgraph.connectors import Connector, open_sink, open_source, parse_url, redact, registry
from flowgraph.core.errors import PlanError
from tests.connectors.support import read


@pytest.mark.parametrize(
    ("url", "location", "options"),
    [
        ("a.csv?time=pickup&Lateness=10m", "a.csv", {"time": "pickup", "lateness": "10m"}),
        ("day-??.csv?delimiter=%26", "day-??.csv", {"delimiter": "&"}),
        ("-?timezone=Etc/GMT+2", "-", {"timezone": "Etc/GMT+2"}),
        ("x://me:a?b=c@h/t?db=1", "x://me:a?b=c@h/t", {"db": "1"}),
        ("x://h:1?user=a@b", "x://h:1", {"user": "a@b"}),
        ("C:\\data\\a.csv", "C:\\data\\a.csv", {}),
    ],
)
def test_options_follow_the_question_mark(url, location, options):
    assert parse_url(url) == (location, options)


@pytest.mark.parametrize(
    "url", ["x://me:hunter2@h/t", "x://:a@b/hunter2@h", "x://h?sasl.password=hunter2&a=1"]
)
def test_passwords_appear_in_no_message(url):
    assert "hunter2" not in redact(url)
    for opener in (open_source, open_sink):
        with pytest.raises(PlanError, match="no connector for x") as caught:
            opener("x" + url)
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delimeter": ";"}, "Did you mean delimiter"),
        ({"latenes": "1s"}, "Did you mean lateness"),
        ({"header": "maybe"}, "neither true nor false"),
        ({"batch_size": "0"}, "1 or more"),
        ({"encoding": "base64"}, "encoding=base64 is unknown"),
        ({"timezone": "Europe/Rom"}, "Did you mean Europe/Rome"),
    ],
)
def test_a_wrong_option_is_refused_with_its_fix(file, options, message):
    with pytest.raises(PlanError, match=message):
        open_source(file("a.csv", "a,b\n1,2\n"), None, options)


async def test_a_registered_scheme_is_served_in_batches_of_any_size(monkeypatch):
    def count(location, schema, options):
        return open_source([{"n": n} for n in range(options.count("to"))])

    monkeypatch.setattr(registry, "_connectors", {})
    registry.register("count", Connector(source=count))
    found = await read("count://", to=5, batch_size=2)
    assert [chunk.batch.size for chunk in found.chunks] == [2, 2, 1]
    assert found.located == [(f"row {n + 1}", {"n": n}) for n in range(5)]
    with pytest.raises(PlanError, match="not written to"):
        open_sink("count://")


@pytest.mark.parametrize(
    "url",
    [
        "redis:/me:hunter2@127.0.0.1:1/a",
        "redis//me:hunter2@127.0.0.1:1/a",
        "http://127.0.0.1:1/hook/hunter2?code=1",
        "nats://127.0.0.1:1/a?credentials=hunter2.creds",
    ],
)
def test_a_mistake_in_a_url_is_refused_without_its_secret(url):
    with pytest.raises(PlanError) as caught:
        open_sink(*parse_url(url))
    assert "hunter2" not in str(caught.value)
