"""A browser's cookie stores a session, which can be ended without revoking the API key."""

import time

import httpx
import pytest
from support.access import (
    CHANGES,
    PING,
    exchange_frame,
    initialize_socket,
    make_jwt,
    make_subscribe_frame,
    open_socket,
)
from support.api import wait_until


@pytest.fixture
def server(server_with_jwts):
    return server_with_jwts


class Browser:
    """A client that keeps its first cookie, which simulates an attacker with a copied cookie."""

    def __init__(self, server, secret):
        self.url, self.headers = server.url, {}
        response = self.post("/signin", Authorization=f"Bearer {secret}")
        ((self.name, self.secret),) = response.cookies.items()
        self.headers = {"Cookie": f"{self.name}={self.secret}"}

    def post(self, path, json=None, **headers):
        options = {"trust_env": False, "verify": False, "timeout": 60}
        return httpx.post(self.url + path, json=json, headers=self.headers | headers, **options)

    def execute_query(self, query):
        return self.post("/graphql", {"query": query}).json()["data"]

    @property
    def is_signed_in(self):
        return self.post("/graphql", {"query": PING}).status_code == 200


def test_signing_out_ends_only_that_session_and_its_subscriptions(server, api):
    browser, other = Browser(server, api.key), Browser(server, api.key)
    assert api.key not in browser.secret
    assert browser.execute_query("{ group }") == {"group": api("{ group }")}
    with open_socket(server.url, additional_headers=browser.headers) as socket:
        assert initialize_socket(socket)
        assert (
            exchange_frame(socket, make_subscribe_frame(CHANGES, id=api.create()))["type"] == "next"
        )
        response = browser.post("/signout")
        assert (response.status_code, browser.is_signed_in) == (204, False)
        assert "Max-Age=0" in response.headers["set-cookie"]
        assert "UNAUTHENTICATED" in socket.recv(60)
    assert other.is_signed_in
    assert api(PING) == "Query"


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_signing_in_ends_only_the_session_that_it_replaces(server, api, method):
    browser, other = Browser(server, api.key), Browser(server, api.key)
    response = httpx.request(
        method,
        f"{server.url}/signin?token={api.key}",
        headers=browser.headers | {"Authorization": f"Bearer {api.key}"},
        trust_env=False,
        timeout=60,
    )
    assert (browser.is_signed_in, other.is_signed_in) == (False, True)
    browser.headers = {"Cookie": f"{browser.name}={response.cookies[browser.name]}"}
    assert browser.is_signed_in


def test_a_failed_sign_in_keeps_the_current_session(server, api):
    browser = Browser(server, api.key)
    assert browser.post("/signin", Authorization="Bearer tf_wrong").status_code == 401
    assert browser.is_signed_in


def test_revoking_a_key_ends_only_its_sessions(server):
    key, other_key = server.create_key("revoking"), server.create_key("revoking")
    browser, other = Browser(server, key), Browser(server, other_key)
    assert browser.execute_query("{ group }") == {"group": "revoking"}
    server.run_command("key", "revoke", key).check_returncode()
    assert (browser.is_signed_in, other.is_signed_in) == (False, True)


def test_a_jwt_session_has_the_scope_and_expiry_of_the_jwt(server):
    server.create_client(server.create_key("sessions")).create(owner="bob")
    server.create_client(make_jwt(group="sessions")).create()
    browser = Browser(server, make_jwt(group="sessions"))
    assert browser.execute_query("{ conversations { nodes { owner } } }") == {
        "conversations": {"nodes": [{"owner": "ada"}]}
    }
    short_lived = Browser(server, make_jwt(exp=time.time() + 3))
    wait_until(lambda: not short_lived.is_signed_in, 30)


def test_a_session_cannot_create_another_and_a_key_is_not_a_valid_cookie(server, api):
    browser = Browser(server, api.key)
    assert browser.post("/signin", Authorization=f"Bearer {browser.secret}").status_code == 401
    browser.headers = {"Cookie": f"{browser.name}={api.key}"}
    assert not browser.is_signed_in


def test_another_site_cannot_sign_a_browser_out(server, api):
    browser = Browser(server, api.key)
    response = browser.post("/signout", Origin="https://other.example")
    assert (response.status_code, "set-cookie" in response.headers) == (403, False)
    assert browser.is_signed_in
