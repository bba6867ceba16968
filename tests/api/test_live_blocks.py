import threading
from functools import partial
from pathlib import Path

import pytest
from support.api import ApiError, expect_error, wait_until
from support.commands import run_command_in_process
from support.exports import export_conversation, import_file, make_file_input
from support.messages import HELLO
from support.server import run_server
from support.source_servers import TOKEN, MockResponse, SourceServer

FIELDS = "id kind title content source compactable error tokens"


@pytest.fixture(scope="module")
def mock_server():
    with SourceServer() as started:
        yield started


@pytest.fixture
def sources(mock_server):
    yield mock_server
    mock_server.clear_faults()
    mock_server.requests.clear()


def run_server_with_sources(database_url, mock_server, **settings):
    return run_server(
        database_url,
        allowed_source_hosts=mock_server.url.removeprefix("http://"),
        source_endpoints=",".join(map("=".join, mock_server.endpoints.items())),
        secret_key="a secret of thirty-two characters",
        log_level="DEBUG",
        **settings,
    )


@pytest.fixture(scope="module")
def uncached_server(new_database, mock_server):
    """A server with no source cache. The group "sales" has every credential."""
    with run_server_with_sources(new_database(), mock_server, source_cache_seconds=0) as server:
        for kind in mock_server.endpoints:
            done = run_command_in_process(
                "credential", "set", "sales", kind, input=f"{TOKEN}\n", **server.settings
            )
            assert done.returncode == 0, done.stderr
        yield server
        assert TOKEN not in server.log


@pytest.fixture(scope="module")
def sales_api(uncached_server):
    return uncached_server.create_client(uncached_server.create_key("sales"))


def create_with_page(api, sources, path, text):
    id = api.create(HELLO)
    return id, api.add_block(id, FIELDS, kind="URL", source=sources.add_page(path, text))


def wait_for_fresh_context(read_context):
    """Retry `read_context` until no source times out, which can occur on a busy machine."""
    return wait_until(lambda: "timed out" not in str(context := read_context()) and context)


def get_block_texts(api, id, retry_on_timeout=True):
    """Return the text of each block in the prompt, and the prompt's warnings."""
    read = partial(api.get_context, id, "chatMessages warnings")
    context = wait_for_fresh_context(read) if retry_on_timeout else read()
    quoted = [message["content"].split("\n")[1] for message in context["chatMessages"][:-1]]
    return quoted, context["warnings"]


PUBLISHERS = {
    "URL": lambda sources, text: sources.add_page("/news", text),
    "REPOSITORY": lambda sources, text: sources.add_repository("a/b", {"a.md": text}, private=True),
    "HUBSPOT": lambda sources, text: sources.add_hubspot_record(7, {"notes": text}),
    "SHAREPOINT": lambda sources, text: sources.add_sharepoint_file("notes.txt", text.encode()),
    "GOOGLE_DRIVE": lambda sources, text: sources.add_drive_file("1aBcDeFgHiJk", "Notes", text),
}


@pytest.mark.parametrize("kind", PUBLISHERS)
def test_each_kind_is_read_when_added_and_again_on_use(sales_api, sources, kind):
    id, link = sales_api.create(HELLO), PUBLISHERS[kind](sources, "The price is 40.")

    block = sales_api.add_block(id, FIELDS, kind=kind, source=f" {link}\n")

    assert "The price is 40." in block["content"]
    assert (block["source"], block["compactable"], block["error"]) == (link, False, None)

    PUBLISHERS[kind](sources, "The price is 55, from Monday.")
    context = wait_for_fresh_context(lambda: sales_api.get_context(id))
    [stored] = sales_api.list_blocks(id, FIELDS)
    assert "The price is 55, from Monday." in context["chatMessages"][0]["content"]
    assert context["breakdown"]["blocks"] == stored["tokens"] > block["tokens"]
    assert context["warnings"] == []


def test_prompt_returned_by_an_append_refreshes_live_blocks(sales_api, sources):
    id, _ = create_with_page(sales_api, sources, "/turn", "Old")
    sources.add_page("/turn", "New")

    context = wait_for_fresh_context(lambda: sales_api.run_turn(id, HELLO))

    assert "\nNew\n" in context["chatMessages"][0]["content"]


def test_failing_source_keeps_its_last_text_with_a_warning_until_it_recovers(sales_api, sources):
    id, block = create_with_page(sales_api, sources, "/status", "All is well")
    sources.add_page("/status", "All is better")
    sources.inject_failure(block["source"], 500)

    texts, [warning] = get_block_texts(sales_api, id)
    assert texts == ["All is well"]
    assert '"status" shows its last good text' in warning
    assert "500" in warning

    sources.clear_faults()
    assert get_block_texts(sales_api, id) == (["All is better"], [])


def test_slow_source_times_out_and_is_used_by_a_later_prompt(sales_api, sources):
    id, block = create_with_page(sales_api, sources, "/slow", "Old")
    sales_api.add_block(id, kind="URL", source=sources.add_page("/quick", "Before"))
    sources.add_page("/slow", "New")
    sources.add_page("/quick", "After")
    sources.inject_delay(block["source"])
    sources.requests.clear()

    for _ in range(3):
        texts, warnings = get_block_texts(sales_api, id, retry_on_timeout=False)
        assert texts[0] == "Old"
        assert '"slow" shows its last good text. The request for the block' in warnings[0]
    assert [request.path for request in sources.requests].count("/slow") == 1
    wait_until(
        lambda: get_block_texts(sales_api, id, retry_on_timeout=False)[0] == ["Old", "After"]
    )

    sources.clear_faults()
    wait_until(lambda: get_block_texts(sales_api, id) == (["New", "After"], []))


def test_sources_of_one_prompt_are_read_concurrently(sales_api, sources):
    id, paths, barrier = sales_api.create(HELLO), ["/a", "/b", "/c"], threading.Barrier(3)

    def wait_for_all_requests(request):
        barrier.wait(20)
        return MockResponse(f"New {request.path}")

    for path in paths:
        sales_api.add_block(id, kind="URL", source=sources.add_page(path, "Old"))
        sources.routes[path] = wait_for_all_requests

    wait_until(lambda: get_block_texts(sales_api, id)[0] == ["New /a", "New /b", "New /c"])


def test_source_is_not_read_while_its_text_is_cached(new_database, sources):
    with run_server_with_sources(new_database(), sources, source_cache_seconds=3600) as server:
        api = server.create_client()
        id, _ = create_with_page(api, sources, "/cached", "Old")
        sources.add_page("/cached", "New")

        assert get_block_texts(api, id) == get_block_texts(api, id) == (["Old"], [])
        assert len(sources.requests) == 1


def test_disabled_live_block_is_not_read_and_its_text_cannot_be_edited(sales_api, sources):
    id, block = create_with_page(sales_api, sources, "/off", "Text")
    with pytest.raises(ApiError, match="Edit its source instead"):
        sales_api.update_block(block["id"], content="Mine")

    sales_api.update_block(block["id"], enabled=False)

    assert sales_api.get_prompt(id) == HELLO
    assert len(sources.requests) == 1


def test_unreadable_source_adds_no_block(sales_api, sources):
    id = sales_api.create()
    cases = [
        ("URL", f"{sources.url}/missing", "SOURCE_FAILED", "404"),
        ("URL", sources.add_page("/blank", " "), "SOURCE_FAILED", "empty"),
        ("URL", f"{sources.other_url}/blank", "SOURCE_FAILED", "ALLOWED_SOURCE_HOSTS"),
        ("URL", "notes", "INVALID_INPUT", "`source`"),
        ("HUBSPOT", sources.url, "INVALID_INPUT", "HubSpot"),
    ]
    for kind, link, code, cause in cases:
        with expect_error(code, cause):
            sales_api.add_block(id, kind=kind, source=link)
    assert sales_api.list_blocks(id, "id") == []


def test_private_address_is_blocked_by_default(api, sources):
    with pytest.raises(ApiError, match="ALLOWED_SOURCE_HOSTS"):
        create_with_page(api, sources, "/private", "Text")
    assert sources.requests == []


def test_a_mixed_selection_compacts_only_its_text_and_documents(sales_api, sources):
    id, live = create_with_page(sales_api, sources, "/live", "Live text")
    text = sales_api.add_block(id, content="Dana Reyes owns ticket OPS-1182. " * 9)
    file = make_file_input("plan.txt", b"Staging runs on db-7.example.com. " * 9)
    document = sales_api.add_block(id, kind="DOCUMENT", file=file)
    with pytest.raises(ApiError, match="Live blocks are never compacted"):
        sales_api.start_compaction(id, blockIds=[live["id"], text["id"]])

    compaction = sales_api.compact(
        id,
        "summary sourceBlocks { id } skippedBlocks { id }",
        blockIds=[live["id"], text["id"], document["id"]],
        autoConfirm=True,
    )

    assert compaction["sourceBlocks"] == [{"id": text["id"]}, {"id": document["id"]}]
    assert compaction["skippedBlocks"] == [{"id": live["id"]}]
    assert sales_api.list_blocks(id, "kind content") == [
        {"kind": "URL", "content": "Live text"},
        {"kind": "TEXT", "content": compaction["summary"]},
    ]


def test_credentials_are_isolated_between_groups(uncached_server, sales_api, sources):
    link = sources.add_repository("a/private", {"plan.md": "First plan"}, private=True)
    id, other = sales_api.create(HELLO), uncached_server.create_client()
    sales_api.add_block(id, kind="REPOSITORY", source=link)
    exported = export_conversation(sales_api, id)
    sources.add_repository("a/private", {"plan.md": "Second plan"}, private=True)
    sources.requests.clear()

    with pytest.raises(ApiError, match="threadfold credential set GROUP REPOSITORY"):
        other.add_block(other.create(), kind="REPOSITORY", source=link)
    [copy], _ = import_file(other, exported)
    context = wait_for_fresh_context(lambda: other.get_context(copy["id"]))

    assert "First plan" in context["chatMessages"][0]["content"]
    assert "last good text" in context["warnings"][0]
    assert {request.token for request in sources.requests} == {None}
    assert TOKEN not in exported


def test_a_url_block_is_sent_no_credential(sales_api, sources):
    create_with_page(sales_api, sources, "/github/page", "Text")

    assert [request.token for request in sources.requests] == [None]


def test_credentials_are_listed_without_their_secrets_and_can_be_removed(uncached_server, sources):
    api, link = (
        uncached_server.create_client(uncached_server.create_key("brief")),
        sources.add_hubspot_record(8, {"notes": "Text"}),
    )
    run_command_in_process(
        "credential", "set", "brief", "hubspot", input=TOKEN, **uncached_server.settings
    )
    id = api.create(HELLO)
    api.add_block(id, kind="HUBSPOT", source=link)

    listed = run_command_in_process("credential", "list", **uncached_server.settings).stdout
    assert "brief\tHUBSPOT\n" in listed
    assert TOKEN not in listed

    run_command_in_process("credential", "remove", "brief", "hubspot", **uncached_server.settings)
    assert "threadfold credential set" in get_block_texts(api, id)[1][0]


def test_credentials_are_stored_encrypted(uncached_server, request):
    url = uncached_server.database_url
    if url.startswith("sqlite"):
        files = Path(url.removeprefix("sqlite:///")).parent.iterdir()
        stored = b"".join(file.read_bytes() for file in files)
    else:
        rows = request.getfixturevalue("postgres").execute("SELECT * FROM credentials", url)
        stored = repr(rows).encode()

    assert b"GOOGLE_DRIVE" in stored
    assert TOKEN.encode() not in stored


def test_refresh_reads_the_source_and_updates_read_at(sales_api, sources):
    id, block = create_with_page(sales_api, sources, "/menu", "Soup.")
    [before] = sales_api.list_blocks(id, "readAt version")
    sources.add_page("/menu", "Stew.")
    after = sales_api.run_mutation("refreshContextBlock", block["id"], "content readAt version")
    assert (after["content"], after["version"]) == ("Stew.", before["version"])
    assert after["readAt"] > before["readAt"]

    text = sales_api.add_block(id, "id readAt", content="Notes")
    assert text["readAt"] is None
    with expect_error("INVALID_INPUT"):
        sales_api.run_mutation("refreshContextBlock", text["id"])
