import json
import re

import pytest
from support.access import (
    CHANGES,
    PING,
    exchange_frame,
    initialize_socket,
    list_error_codes,
    make_jwt,
    make_subscribe_frame,
    open_event_stream,
    open_socket,
)
from support.api import get_error_code
from support.commands import run_command_in_process
from support.database import execute_sql

INVALID_HEADERS = ["", "Bearer", "Bearer tf_" + "0" * 56, "Bearer \xe9", "Basic {key}", "{key}"]
INVALID_HEADERS += ["Bearer {key}0", f"Bearer {make_jwt()}", "Bearer " + "k" * 20_000]


@pytest.mark.parametrize("header", INVALID_HEADERS, ids=range(len(INVALID_HEADERS)))
def test_every_transport_rejects_an_invalid_api_key(api, header):
    header = header.format(key=api.key)
    for accept in ("application/json", "text/event-stream"):
        headers = {"Authorization": header.encode("latin-1"), "Accept": accept}
        for response in (
            api.http.post("/graphql", json={"query": PING}, headers=headers),
            api.http.get("/graphql", params={"query": PING}, headers=headers),
        ):
            assert response.status_code == 401
            assert response.headers["www-authenticate"] == "Bearer"
            assert list_error_codes(response.json()) == ["UNAUTHENTICATED"]
            assert "threadfold key create" in response.text
    with open_socket(api.url) as socket:
        assert not initialize_socket(socket, Authorization=header)


def test_a_socket_accepts_its_api_key_in_the_payload_or_a_header(api):
    bearer = f"bearer  {api.key} "
    for payload in ({"authorization": bearer}, {"headers": {"Authorization": bearer}}):
        with open_socket(api.url) as socket:
            assert initialize_socket(socket, **payload)
    with open_socket(api.url, additional_headers={"Authorization": bearer.strip()}) as socket:
        assert initialize_socket(socket)


@pytest.mark.parametrize("authorization", [None, 7, ["Bearer"], "Bearer \ud83d\0"], ids=range(4))
def test_a_socket_rejects_a_malformed_authorization_value(api, authorization):
    with open_socket(api.url) as socket:
        assert not initialize_socket(socket, Authorization=authorization)


def test_a_socket_runs_no_operation_before_authentication(api):
    with open_socket(api.url) as socket:
        assert exchange_frame(socket, make_subscribe_frame(PING)) == 4401


def test_keys_of_one_group_access_the_same_conversations(server):
    first, second = (server.create_client(server.create_key("two keys")) for _ in range(2))
    assert second.get_conversation(first.create(title="Ours"), "title") == {"title": "Ours"}


def test_a_key_is_created_listed_and_revoked_from_the_command_line(server):
    created = run_command_in_process("key", "create", "équipe 7", **server.settings)
    assert re.fullmatch(r"tf_[0-9a-f]{56}\n", created.stdout)
    api, other_client = (
        server.create_client(created.stdout.strip()),
        server.create_client(server.create_key("équipe 7")),
    )
    id = api.create()

    listing = run_command_in_process("key", "list", **server.settings).stdout
    assert f"{api.key[:11]}\téquipe 7\t" in listing
    assert api.key[:12] not in listing

    with (
        api.subscribe(CHANGES, id=id) as socket_events,
        open_event_stream(api, CHANGES, id=id) as http_events,
        open_socket(api.url) as idle_socket,
    ):
        assert initialize_socket(idle_socket, Authorization=f"Bearer {api.key}")
        next(socket_events), next(http_events)
        assert (
            run_command_in_process("key", "revoke", api.key[:11], **server.settings).returncode == 0
        )
        assert api.post(PING).status_code == 401

        other_client.update(id, title="Not for the revoked key")
        assert get_error_code(next, socket_events) == "UNAUTHENTICATED"
        assert list(map(list_error_codes, http_events)) == [["UNAUTHENTICATED"]]
        error_frame = exchange_frame(idle_socket, make_subscribe_frame(PING))
        assert list_error_codes({"errors": error_frame["payload"]}) == ["UNAUTHENTICATED"]


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["revoke", "tf_\udcff"], "threadfold key list"),
        (["create", " padded"], "no leading or trailing spaces"),
    ],
    ids=["revoke", "create"],
)
def test_a_key_command_reports_an_invalid_argument(server, arguments, remedy):
    result = run_command_in_process("key", *arguments, **server.settings)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: ")
    assert remedy in result.stderr


def test_keys_are_stored_hashed(api, server):
    stored = str(execute_sql(server, "SELECT * FROM api_keys"))
    assert api.key[:11] in stored
    assert api.key[11:] not in stored


def test_the_log_contains_no_api_keys_or_message_text(api, server):
    text = "the-private-words"
    id = api.create([{"role": "user", "content": text}], title=text)
    api.post("mutation ($m: [ChatMessage!]!) { nothing(messages: $m) }", m=text)
    api.post(f'{{ conversation(id: "{text}"')
    assert get_error_code(api.append, id, [{"role": text, "content": text}]) == "INVALID_INPUT"
    api.http.get("/graphql", params={"query": f'{{ node(id: "{text}") {{ id }} }}'})
    api.http.get("/signin", params={"token": api.key})
    for frame in (text, json.dumps({"type": text}), make_subscribe_frame(text)):
        with open_socket(api.url) as socket:
            initialize_socket(socket, Authorization=f"Bearer {api.key}")
            exchange_frame(socket, frame)
    assert "Started" in server.log
    assert text not in server.log
    assert api.key[11:] not in server.log
