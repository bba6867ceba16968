"""Loopback mock servers for the web, GitHub, HubSpot, Microsoft Graph and Google Drive.

    with SourceServer() as server:
        sources = Sources(server.allowed_hosts, server.endpoints)
        link = server.add_page("/news", "Hello")   # Each setter returns the link to read.
        server.inject_failure("/news", 500)        # Until server.clear_faults().
        server.requests                            # Every request received.

The four APIs accept the bearer tokens in `server.tokens`, at first only `TOKEN`.
"""

import asyncio
import json
import socket
import threading
from base64 import urlsafe_b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from threadfold.adapters.sources import Sources

from .documents import make_zip

TOKEN = "mock-token"
SIGNATURE = "signed-secret"


@dataclass(frozen=True)
class RecordedRequest:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes

    @property
    def token(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ") or None


@dataclass(frozen=True)
class MockResponse:
    """A response whose `body` is bytes, text or a JSON value. A header set to None is omitted."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


def make_redirect(location):
    return MockResponse(status=302, headers={"Location": location})


class SourceServer:
    """A mock server with two origins: `url`, and `other_url` for signed downloads."""

    def __init__(self, tls=None):
        self.requests = []
        self.tokens = {TOKEN}
        self.routes = {}  # Maps a path to a response, or to a function of the request.
        self._faults = {}
        self._delays = {}
        self._faults_cleared = threading.Event()
        self._listeners = [
            _start_listener(self._handle_request, tls),
            _start_listener(self._handle_request, tls),
        ]
        self.url, self.other_url = (
            f"{'https' if tls else 'http'}://127.0.0.1:{listener.server_port}"
            for listener in self._listeners
        )
        self.allowed_hosts = ["127.0.0.1"]
        self.endpoints = {
            "REPOSITORY": f"{self.url}/github",
            "HUBSPOT": f"{self.url}/hubspot",
            "SHAREPOINT": f"{self.url}/graph",
            "GOOGLE_DRIVE": f"{self.url}/drive",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.clear_faults()
        for listener in self._listeners:
            listener.shutdown()
            listener.server_close()

    def inject_failure(self, prefix="/", status=500, *, times=None, headers=None, body=b""):
        """Fail requests under `prefix`, a path or a link, `times` times or until `clear_faults`."""
        reply = MockResponse(body, status, headers or {})
        self._faults[prefix.removeprefix(self.url)] = [reply, times or float("inf")]

    def inject_delay(self, prefix="/", seconds=60):
        self._delays[prefix.removeprefix(self.url)] = seconds

    def clear_faults(self):
        """Remove all failures and delays, and release the delayed requests."""
        self._faults, self._delays = {}, {}
        cleared, self._faults_cleared = self._faults_cleared, threading.Event()
        cleared.set()

    def add_page(self, path, body, content_type="text/plain; charset=utf-8", headers=None):
        self.routes[path] = MockResponse(
            body, headers={"Content-Type": content_type, **(headers or {})}
        )
        return self.url + path

    def add_repository(self, name, files, ref="main", private=False):
        api = f"/github/repos/{name}"
        commit = sha1(repr((ref, files)).encode()).hexdigest()
        archive = make_zip({f"top-{commit[:7]}/{path}": text for path, text in files.items()})
        download = self._add_signed_download(f"/download/{commit}", archive)
        routes = {f"{api}/commits/{ref}": MockResponse(commit), f"{api}/zipball/{commit}": download}
        if ref == "main":
            routes[f"{api}/zipball"] = download
        for path, text in files.items():
            routes[f"{api}/contents/{path}?{commit}"] = MockResponse(text)
        for path, reply in routes.items():
            self.routes[path] = self._require_token(reply, status=404) if private else reply
        return f"https://github.com/{name}"

    def add_hubspot_record(self, record_id, properties, type_id="0-1", account="42", described=()):
        link = f"https://app.hubspot.com/contacts/{account}/record/{type_id}/{record_id}"
        fields = {name: {"name": name, "label": name.capitalize()} for name in properties}
        fields |= {description["name"]: description for description in described}

        def read_batch(request):
            payload = json.loads(request.body)
            if payload["inputs"] != [{"id": str(record_id)}]:
                return MockResponse({"status": "COMPLETE", "results": [], "numErrors": 1}, 207)
            values = {name: properties.get(name) for name in payload["properties"]}
            return MockResponse(
                {"results": [{"id": str(record_id), "properties": values, "url": link}]}
            )

        api = "/hubspot/crm"
        listing = MockResponse({"results": list(fields.values())})
        self.routes[f"{api}/properties/2026-09/{type_id}"] = self._require_token(listing)
        self.routes[f"{api}/objects/2026-09/{type_id}/batch/read"] = self._require_token(read_batch)
        return link

    def add_sharepoint_file(self, name, content, as_pdf=b"", size=0):
        """Add a file, or a folder if `content` is None, and return its sharing link."""
        item_id = sha1(name.encode()).hexdigest()
        link = f"https://acme.sharepoint.com/:w:/s/team/{item_id}?e=a1B2"
        api = f"/graph/shares/u!{urlsafe_b64encode(link.encode()).decode().rstrip('=')}/driveItem"
        item = {"id": item_id, "name": name, "parentReference": {"driveId": "b!drive"}}
        item |= {"size": size, "folder" if content is None else "file": {}}
        routes = {
            api: MockResponse(item),
            f"{api}/content": self._add_signed_download(f"/download/{item_id}", content),
            f"/graph/drives/b!drive/items/{item_id}/content": self._add_signed_download(
                "/converted", as_pdf
            ),
        }
        self.routes |= {path: self._require_token(reply) for path, reply in routes.items()}
        return link

    def add_drive_file(
        self, file_id, name, content, media_type="application/vnd.google-apps.document"
    ):
        def get_file(request):
            if request.query.get("alt") != "media":
                return MockResponse({"name": name, "mimeType": media_type})
            return (
                MockResponse(status=403) if "google-apps" in media_type else MockResponse(content)
            )

        self.routes[f"/drive/files/{file_id}"] = self._require_token(get_file)
        self.routes[f"/drive/files/{file_id}/export"] = self._require_token(MockResponse(content))
        return f"https://docs.google.com/document/d/{file_id}/edit?usp=sharing"

    def add_token_endpoint(self, tenant="tenant", lifetime=3600):
        """Add a Google or Microsoft OAuth endpoint that rejects the client secret "wrong"."""
        base = f"{self.url}/{tenant}"

        def issue_token(request):
            if dict(parse_qsl(request.body.decode())).get("client_secret") == "wrong":
                return MockResponse(
                    {"error": "invalid_client", "error_description": "not wrong"}, 401
                )
            token = f"issued-{len(self.requests)}"
            self.tokens.add(token)
            return MockResponse(
                {"access_token": token, "token_type": "Bearer", "expires_in": lifetime}
            )

        self.routes[f"/{tenant}/token"] = issue_token
        self.routes[f"/{tenant}/v2.0/.well-known/openid-configuration"] = MockResponse(
            {
                "issuer": f"{base}/v2.0",
                "authorization_endpoint": f"{base}/authorize",
                "token_endpoint": f"{base}/token",
            }
        )
        return f"{base}/token"

    def _require_token(self, route, status=401):
        return lambda request: (
            _resolve_route(route, request)
            if request.token in self.tokens
            else MockResponse(status=status)
        )

    def _add_signed_download(self, path, content):
        self.routes[path] = lambda request: (
            MockResponse(content)
            if request.query.get("sig") == SIGNATURE
            else MockResponse(status=403)
        )
        return make_redirect(f"{self.other_url}{path}?sig={SIGNATURE}")

    def _handle_request(self, request):
        cleared, delays = self._faults_cleared, list(self._delays.items())
        self.requests.append(request)
        for prefix, seconds in delays:
            if request.path.startswith(prefix):
                cleared.wait(seconds)
        for prefix, fault in list(self._faults.items()):
            if request.path.startswith(prefix) and fault[1] > 0:
                fault[1] -= 1
                return fault[0]
        at_ref = f"{request.path}?{request.query.get('ref')}"
        route = self.routes.get(at_ref) or self.routes.get(request.path)
        return _resolve_route(route, request) if route else self._make_not_found(request.path)

    def _make_not_found(self, path):
        repository, separator, ref = path.partition("/commits/")
        if separator and any(known.startswith(f"{repository}/") for known in self.routes):
            return MockResponse({"message": f"No commit found for SHA: {ref}"}, 422)
        return MockResponse({"message": "Not Found"}, 404)


def _resolve_route(route, request):
    return route(request) if callable(route) else route


def _start_listener(handle_request, tls):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            target = urlsplit(self.path)
            request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            query = dict(parse_qsl(target.query))
            reply = handle_request(
                RecordedRequest(
                    self.command, unquote(target.path), query, self.headers, request_body
                )
            )
            body = reply.body
            if not isinstance(body, bytes):
                body = (body if isinstance(body, str) else json.dumps(body)).encode()
            with suppress(OSError):  # The client may have disconnected.
                self.send_response(reply.status)
                for name, value in {"Content-Length": len(body), **reply.headers}.items():
                    if value is not None:
                        self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    class Listener(ThreadingHTTPServer):
        request_queue_size = 256

    listener = Listener(("127.0.0.1", 0), Handler)
    if tls:
        listener.socket = tls.wrap_socket(listener.socket, server_side=True)
    threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
    return listener


@pytest.fixture
def server(monkeypatch):
    """A mock server. DNS resolves only localhost, so that no real service is contacted."""
    getaddrinfo = socket.getaddrinfo

    def resolve_loopback_only(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost", b"localhost"):
            pytest.fail(f"A test tried to look up {host}.")
        return getaddrinfo("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    with SourceServer() as mock_server:
        yield mock_server


@pytest.fixture
def fetcher_factory(server):
    """A factory that takes the arguments of `Sources` and returns a blocking fetch function."""
    instances = []
    with asyncio.Runner() as runner:

        def create_reader(*settings):
            instances.append(sources := Sources(*settings))
            return lambda kind, link, secret=None: runner.run(
                sources.fetch_page(kind, link, secret)
            )

        yield create_reader
        for sources in instances:
            runner.run(sources.aclose())


@pytest.fixture
def fetcher(server, fetcher_factory):
    return fetcher_factory(server.allowed_hosts, server.endpoints)
