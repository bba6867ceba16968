"""HTTP behaviour common to all source kinds, tested only against loopback mock servers."""

import gzip
import logging
import time
import traceback

import pytest
from support.source_servers import SIGNATURE, TOKEN, MockResponse, SourceServer, make_redirect
from support.source_servers import fetcher as fetcher
from support.source_servers import fetcher_factory as fetcher_factory
from support.source_servers import server as server
from threadfold.adapters.documents.limits import MAX_FILE_BYTES
from threadfold.adapters.sources import reader as reader_module
from threadfold.core.errors import SourceFailed


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
def test_a_private_address_is_refused_in_any_notation(server, fetcher_factory, host):
    link = server.add_page("/private", "Secret").replace("127.0.0.1", host)
    with pytest.raises(SourceFailed, match=r"not a public address.*ALLOWED_SOURCE_HOSTS"):
        fetcher_factory()("URL", link)
    assert server.requests == []


def test_a_configured_endpoint_is_allowed_only_for_its_source_kind(server, fetcher_factory):
    fetcher = fetcher_factory((), server.endpoints)
    assert fetcher("SHAREPOINT", server.add_sharepoint_file("a.txt", "Text"), TOKEN).text == "Text"
    with pytest.raises(SourceFailed, match="not a public address"):
        fetcher("URL", server.add_page("/private", "Secret"))


def test_each_redirect_is_checked(server, fetcher_factory):
    link = server.add_page("/private", "Secret")
    server.routes["/here"] = make_redirect("/private")
    server.routes["/other-name"] = make_redirect(link.replace("127.0.0.1", "localhost"))
    server.routes["/other-port"] = make_redirect(f"{server.other_url}/private")
    fetcher = fetcher_factory([server.url.removeprefix("http://")])
    for path in ("/other-name", "/other-port"):
        with pytest.raises(SourceFailed, match="not a public address"):
            fetcher("URL", server.url + path)
    assert [request.path for request in server.requests] == ["/other-name", "/other-port"]
    assert fetcher("URL", f"{server.url}/here").text == "Secret"


def test_a_host_can_be_allowed_by_name(server, fetcher_factory):
    link = server.add_page("/wiki", "Text").replace("127.0.0.1", "localhost")
    assert fetcher_factory([" LocalHost "])("URL", link).text == "Text"


@pytest.mark.parametrize(
    ("location", "cause"),
    [("/loop", "more than 5 times"), ("ftp://localhost", "not an http or https URL")],
)
def test_a_redirect_loop_or_an_invalid_location_is_reported(server, fetcher, location, cause):
    server.routes["/loop"] = make_redirect(location)
    with pytest.raises(SourceFailed, match=cause):
        fetcher("URL", f"{server.url}/loop")


def test_a_credential_follows_a_redirect_only_within_its_origin(server, fetcher):
    link = server.add_repository("acme/old", {})
    server.add_repository("acme/new", {"a.txt": "A"}, private=True)
    server.routes["/github/repos/acme/old/zipball"] = make_redirect(
        "/github/repos/acme/new/zipball"
    )
    assert fetcher("REPOSITORY", link, TOKEN).text == "==> a.txt <==\nA"
    assert [request.token for request in server.requests] == [TOKEN, TOKEN, None]


def test_a_web_page_gets_no_credential_and_no_cookie(server, fetcher):
    link = server.add_page("/a", "Text", headers={"Set-Cookie": "session=1"})
    fetcher("URL", link, TOKEN)
    fetcher("URL", link, TOKEN)
    assert [(request.token, request.headers["Cookie"]) for request in server.requests] == [
        (None, None)
    ] * 2


def test_proxy_variables_are_ignored(server, fetcher, monkeypatch):
    with SourceServer() as proxy:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert fetcher("URL", server.add_page("/a", "Direct")).text == "Direct"
        assert proxy.requests == []


def test_logs_and_errors_contain_no_secrets(server, fetcher_factory, caplog):
    caplog.set_level(logging.DEBUG)
    link = server.add_sharepoint_file("a.txt", "Text")
    fetcher = fetcher_factory(server.allowed_hosts, server.endpoints)
    assert fetcher("SHAREPOINT", link, TOKEN).text == "Text"
    server.inject_failure("/download", 403, body=f"{TOKEN} {SIGNATURE}")
    with pytest.raises(SourceFailed, match="403") as failure:
        fetcher("SHAREPOINT", link, TOKEN)
    output = caplog.text + "".join(traceback.format_exception(failure.value))
    assert TOKEN not in output
    assert SIGNATURE not in output


def test_the_size_limit_applies_before_and_after_decompression(server, fetcher):
    gzipped = {"Content-Encoding": "gzip"}
    assert (
        fetcher("URL", server.add_page("/ok", gzip.compress(b"Text"), headers=gzipped)).text
        == "Text"
    )
    large = b"a" * (MAX_FILE_BYTES + 1)
    for link in (
        server.add_page("/declared", large),
        server.add_page("/undeclared", large, headers={"Content-Length": None}),
        server.add_page("/packed", gzip.compress(large, 1), headers=gzipped),
    ):
        with pytest.raises(SourceFailed, match="sent more than 20 MiB"):
            fetcher("URL", link)


@pytest.mark.parametrize(
    "reply",
    [
        MockResponse("Half", headers={"Content-Length": 8}),
        MockResponse(gzip.compress(b"Text" * 99)[:-9], headers={"Content-Encoding": "gzip"}),
    ],
)
def test_a_truncated_response_is_rejected(server, fetcher, reply):
    server.routes["/a"] = reply
    with pytest.raises(SourceFailed, match="incomplete"):
        fetcher("URL", f"{server.url}/a")


def test_a_slow_source_times_out_and_later_fetches_succeed(server, fetcher, monkeypatch):
    link = server.add_page("/a", "Text")
    server.inject_delay(link)
    with monkeypatch.context() as patch:
        patch.setattr(reader_module, "FETCH_TIMEOUT_SECONDS", 0.1)
        with pytest.raises(SourceFailed, match=r"timed out after 0\.1 seconds"):
            fetcher("URL", link)
    server.clear_faults()
    assert fetcher("URL", link).text == "Text"


@pytest.mark.parametrize(
    "throttle",
    [
        {"status": 429, "headers": {"Retry-After": "0.01"}},
        {"status": 503, "headers": {"Retry-After": "Thu, 01 Jan 2015 00:00:00 GMT"}},
        {"status": 403, "headers": {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 1}},
        {"status": 403, "body": {"error": {"errors": [{"reason": "userRateLimitExceeded"}]}}},
    ],
)
def test_a_short_rate_limit_is_retried(server, fetcher, throttle):
    server.inject_failure(times=1, **throttle)
    assert fetcher("URL", server.add_page("/a", "Text")).text == "Text"
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("throttle", "requests"),
    [
        ({"headers": {"Retry-After": 600}}, 1),
        ({"headers": {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": time.time() + 9999}}, 1),
        ({"body": {"policyName": "DAILY"}}, 1),
        ({"headers": {"Retry-After": 0}}, 3),
    ],
)
def test_a_persistent_rate_limit_is_reported(server, fetcher, throttle, requests):
    server.inject_failure(status=429, **throttle)
    with pytest.raises(SourceFailed, match="rate limit"):
        fetcher("URL", server.add_page("/a", "Text"))
    assert len(server.requests) == requests


@pytest.mark.parametrize(
    ("status", "remedy"), [(404, "404 Not Found. Check that the URL"), (502, "502.*Retry later")]
)
def test_an_error_response_reports_its_status_and_remedy(server, fetcher, status, remedy):
    server.inject_failure(status=status)
    with pytest.raises(SourceFailed, match=remedy):
        fetcher("URL", server.url)
