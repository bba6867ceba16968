"""Tests of the sign-in link, the session cookie and cross-origin requests."""

import os
import re
import subprocess
from contextlib import ExitStack
from itertools import islice

import httpx
import pytest
from support.access import (
    CHANGES,
    PING,
    exchange_frame,
    initialize_socket,
    make_subscribe_frame,
    open_socket,
)
from support.server import PROGRAM, Server, build_environment
from websockets.exceptions import InvalidStatus

pty = pytest.importorskip("pty")

APP = "https://app.example"
CREATE = "mutation { createConversation { id } }"


@pytest.fixture(scope="module")
def terminal_server(new_database):
    """A server that was started in a terminal, and the links that it printed."""
    server = Server(new_database(), cors_origins=f"{APP}/")
    master_fd, slave_fd = pty.openpty()
    server.process = subprocess.Popen(
        [PROGRAM, "serve", "--port", "0"],
        env=build_environment(**server.settings),
        stdout=slave_fd,
        stderr=slave_fd,
    )
    os.close(slave_fd)
    with ExitStack() as stack:
        lines = stack.enter_context(os.fdopen(master_fd, encoding="utf-8"))
        stack.push(server)
        all_links = (link for line in lines for link in re.findall(r"http://\S+/signin\S+", line))
        links = list(islice(all_links, 2))
        server.port = httpx.URL(links[0]).port
        yield server.wait_until_healthy(), links


@pytest.fixture
def anonymous_browser(terminal_server):
    with httpx.Client(
        base_url=terminal_server[0].url, trust_env=False, verify=False, timeout=60
    ) as client:
        yield client


@pytest.fixture
def browser(terminal_server, anonymous_browser):
    anonymous_browser.get(terminal_server[1][0], headers={"Sec-Fetch-Site": "none"})
    return anonymous_browser


def open_browser_socket(browser, origin):
    cookie = "; ".join(f"{name}={value}" for name, value in browser.cookies.items())
    url = str(browser.base_url).rstrip("/")
    return open_socket(url, origin=origin, additional_headers={"Cookie": cookie})


def test_no_link_is_printed_to_a_log(server):
    assert f"{server.url}/graphql, and its console at {server.url}/\n" in server.log
    assert "signin" not in server.log
    assert "tf_" not in server.log


def test_the_links_sign_a_browser_in_to_the_default_group(terminal_server, anonymous_browser):
    server, links = terminal_server
    assert anonymous_browser.post("/graphql", json={"query": PING}).status_code == 401
    for link, page in zip(links, ["/", "/graphql"], strict=True):
        response = anonymous_browser.get(link)
        assert (response.status_code, response.headers["location"]) == (303, page)
        assert {"HttpOnly", "SameSite=strict"} <= set(response.headers["set-cookie"].split("; "))
        assert (
            anonymous_browser.get(page, headers={"Accept": "text/html"})
            .text.lower()
            .startswith("<!doc")
        )
    id = anonymous_browser.post("/graphql", json={"query": CREATE}).json()["data"][
        "createConversation"
    ]["id"]
    assert server.create_client(server.create_key("default")).get_conversation(id, "id") == {
        "id": id
    }

    with open_browser_socket(anonymous_browser, server.url) as socket:
        assert initialize_socket(socket)
        assert exchange_frame(socket, make_subscribe_frame(CHANGES, id=id))["type"] == "next"


def test_an_api_key_can_be_exchanged_for_a_session(terminal_server, anonymous_browser):
    bearer = {"Authorization": f"Bearer {terminal_server[0].create_key()}"}
    assert anonymous_browser.post("/signin", headers=bearer).status_code == 204
    assert anonymous_browser.post("/graphql", json={"query": PING}).status_code == 200


def test_the_cookie_is_secure_behind_https(terminal_server, anonymous_browser):
    response = anonymous_browser.get(terminal_server[1][0], headers={"X-Forwarded-Proto": "https"})
    assert "Secure" in response.headers["set-cookie"].split("; ")


@pytest.mark.parametrize("token", ["", "tf_wrong", "<b>\0é"])
def test_an_invalid_link_sets_no_cookie(anonymous_browser, token):
    response = anonymous_browser.get("/signin", params={"token": token})
    assert response.status_code == 401
    assert '<a class="button primary" href="/">' in response.text
    assert not anonymous_browser.cookies


def test_another_site_cannot_sign_a_browser_in(terminal_server, anonymous_browser):
    response = anonymous_browser.get(
        terminal_server[1][0], headers={"Sec-Fetch-Site": "cross-site"}
    )
    assert response.status_code == 403
    assert "address bar" in response.text
    assert not anonymous_browser.cookies


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        *({"Origin": origin} for origin in (APP, "http://127.0.0.1:1", "null", "http://[")),
        {"Host": "127.0.0.1:port"},
    ],
    ids=str,
)
def test_the_cookie_is_accepted_only_on_same_origin_requests(browser, headers):
    for accept in ({}, {"Accept": "text/event-stream"}):
        request_headers = headers | accept
        assert (
            browser.post("/graphql", json={"query": CREATE}, headers=request_headers).status_code
            == 401
        )
        assert (
            browser.get("/graphql", params={"query": PING}, headers=request_headers).status_code
            == 401
        )
    same_origin_headers = {"Origin": str(browser.base_url).rstrip("/")}
    assert (
        browser.post("/graphql", json={"query": PING}, headers=same_origin_headers).status_code
        == 200
    )


@pytest.mark.parametrize(
    "type", ["text/plain", "text/plain; application/json", "multipart/form-data"]
)
def test_a_form_cannot_post_an_operation(browser, type):
    body = f'{{"query": "{CREATE}"}}'
    assert browser.post("/graphql", content=body, headers={"Content-Type": type}).status_code == 400


@pytest.mark.parametrize("origin", ["https://other.example", "http://127.0.0.1:1", "null"])
def test_a_socket_from_another_origin_is_refused(browser, origin):
    with pytest.raises(InvalidStatus, match="403"), open_browser_socket(browser, origin):
        pass


def test_a_socket_from_an_allowed_origin_needs_a_key_of_its_own(terminal_server, browser):
    with open_browser_socket(browser, APP) as socket:
        assert not initialize_socket(socket)
    with open_browser_socket(browser, APP) as socket:
        assert initialize_socket(socket, Authorization=f"Bearer {terminal_server[0].create_key()}")


def send_preflight(client, origin):
    headers = {
        "Origin": origin,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,content-type,apollographql-client-name",
    }
    return client.options("/graphql", headers=headers)


def test_cors_is_disabled_by_default(api):
    posted = api.http.post("/graphql", json={"query": PING}, headers={"Origin": APP})
    for response in (send_preflight(api.http, APP), posted):
        assert not [name for name in response.headers if name.startswith("access-control")]
    with pytest.raises(InvalidStatus, match="403"), open_socket(api.url, origin=APP):
        pass


def test_cors_allows_listed_origins_without_credentials(anonymous_browser):
    allowed = send_preflight(anonymous_browser, APP)
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, APP)
    assert "access-control-allow-credentials" not in allowed.headers
    assert (
        "access-control-allow-origin"
        not in send_preflight(anonymous_browser, "https://other.example").headers
    )
    rejected = anonymous_browser.post("/graphql", json={"query": PING}, headers={"Origin": APP})
    assert (rejected.status_code, rejected.headers["access-control-allow-origin"]) == (401, APP)


def test_the_console_is_served_under_a_strict_content_security_policy(anonymous_browser):
    for path in ("/", "/static/main.js"):
        assert (
            "default-src 'none'" in anonymous_browser.get(path).headers["content-security-policy"]
        )
    assert anonymous_browser.get("/static/%2e%2e/pyproject.toml").status_code == 404
