import pytest

from flowgraph.connectors.formats import csv, jsonl


@pytest.fixture
def file(tmp_path):
    def make(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return make


@pytest.fixture(params=[64, 1 << 20], ids=["small blocks", "large blocks"])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(csv, "BLOCK", request.param)
    monkeypatch.setattr(jsonl, "BLOCK", request.param)
