"""Helpers for user JWTs, and for raw WebSocket and event stream connections."""

import json
import time
from contextlib import contextmanager

import jwt
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from .api import TIMEOUT_SECONDS

SECRET = "a secret that only the tests and their servers know, 64 bytes long"
PROVIDER = {"jwt_issuer": "https://id.example", "jwt_audience": "threadfold"}
JWT_SETTINGS = {"jwt_secret": SECRET, **PROVIDER}
CHANGES = "subscription ($id: ID!) { conversationChanged(id: $id) { kind } }"
PING = "{ __typename }"


def make_jwt(key=SECRET, algorithm="HS256", headers=None, **claims):
    """Return a JWT with valid defaults that `claims` override. A value of None omits a claim."""
    default_claims = {"iss": PROVIDER["jwt_issuer"], "aud": PROVIDER["jwt_audience"], "sub": "ada"}
    claims = default_claims | {"group": "people", "exp": int(time.time()) + 3600} | claims
    payload = {name: value for name, value in claims.items() if value is not None}
    signing_key = key and jwt.Key.load(key, algorithm)
    return jwt.PyJWS().encode(json.dumps(payload).encode(), signing_key, algorithm, headers)


def open_socket(url, **options):
    socket_url = f"ws{url.removeprefix('http')}/graphql"
    return connect(
        socket_url,
        open_timeout=TIMEOUT_SECONDS,
        subprotocols=["graphql-transport-ws"],
        proxy=None,
        **options,
    )


def exchange_frame(socket, frame):
    """Send `frame`, and return the server's next frame or its close code."""
    try:
        socket.send(frame if isinstance(frame, str | bytes) else json.dumps(frame))
        return json.loads(socket.recv(TIMEOUT_SECONDS))
    except ConnectionClosed as closed:
        return closed.rcvd.code if closed.rcvd else None


def initialize_socket(socket, **payload):
    """Send `connection_init` with `payload`, and return whether the server accepts it."""
    response = exchange_frame(socket, {"type": "connection_init", "payload": payload})
    assert response in (4403, {"type": "connection_ack"})
    return response != 4403


def make_subscribe_frame(query, **variables):
    return {"type": "subscribe", "id": "1", "payload": {"query": query, "variables": variables}}


@contextmanager
def open_event_stream(api, query, method="POST", **variables):
    """Yield an iterator of the operation's results, received as server-sent events."""
    if method == "POST":
        request = {"json": {"query": query, "variables": variables}}
    else:
        request = {"params": {"query": query, "variables": json.dumps(variables)}}
    headers = {"Accept": "text/event-stream"}
    with api.http.stream(method, "/graphql", headers=headers, **request) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield _parse_events(response.iter_bytes())


def _parse_events(chunks):
    # httpx's `iter_lines` also splits at U+2028, which is not a line break in an event stream.
    remainder = b""
    for chunk in chunks:
        *lines, remainder = (remainder + chunk).split(b"\n")
        yield from (json.loads(line[5:]) for line in lines if line.startswith(b"data: {"))


def list_error_codes(response):
    return [error["extensions"]["code"] for error in response.get("errors", ())]
