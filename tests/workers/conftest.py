import pytest

from tests.flow_settings import flow_settings


@pytest.fixture
def eager():
    """Four workers by default, which even single rows are spread over."""
    with flow_settings("workers=4"):
        yield


@pytest.fixture(params=[1, 2, 4])
def workers(request):
    with flow_settings(f"workers={request.param}"):
        yield request.param
