"""Tests of long-polling requests."""

from threadfold_client.plans import Request
from threadfold_client.protocol import Endpoint


def test_wait_seconds_extends_only_the_read_timeout():
    endpoint = Endpoint("http://127.0.0.1", "key", timeout=2, max_retries=0)
    request = endpoint.build_request(Request("{ __typename }", {}, wait_seconds=20))
    assert request.extensions["timeout"] == {"connect": 2, "read": 22, "write": 2, "pool": 2}
