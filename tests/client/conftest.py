import pytest
from threadfold_client import Threadfold


@pytest.fixture
def client(api):
    """Yield a blocking client for the same group as the `api` fixture."""
    with Threadfold(api.url, api.key) as client:
        yield client
