"""Real urql and Apollo clients, and the audit of the GraphQL over HTTP specification."""

import json
import os
import subprocess

import pytest
from support.api import TIMEOUT_SECONDS
from support.console import NODE_MODULES, ROOT


@pytest.fixture(scope="module")
def client_results(server):
    if not (NODE_MODULES / "graphql-http").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("these tests need `npm ci`")
    output = subprocess.check_output(
        ["node", ROOT / "tests/javascript/clients.js"],
        env=os.environ | {"THREADFOLD_URL": server.url, "THREADFOLD_KEY": server.create_key()},
        timeout=TIMEOUT_SECONDS,
    )
    return json.loads(output)


def test_urql_queries_mutates_and_subscribes(client_results):
    assert client_results["urql"] == {
        "title": "Olá",
        "code": "INVALID_INPUT",
        "events": ["CONVERSATION_UPDATED", "CONVERSATION_DELETED"],
        "requests": ["POST text", "GET text", "GET text", "POST text", "POST text"],
    }


@pytest.mark.parametrize(("client", "method"), [("apolloByPost", "POST"), ("apolloByGet", "GET")])
def test_apollo_falls_back_from_a_persisted_query_hash_to_the_query_text(
    client_results, client, method
):
    requests = [f"{method} hash", *["POST text"] * 4]
    assert client_results[client] == {"title": "Olá", "code": "INVALID_INPUT", "requests": requests}


def test_the_audit_passes_every_must_and_should_requirement(client_results):
    required = [
        check for check in client_results["audit"] if check["name"].startswith(("MUST", "SHOULD"))
    ]
    assert len(required) > 30
    assert [check for check in required if check["status"] != "ok"] == []
