"""A conversation with no explicit title derives one from its first user message."""

import json

import pytest
from support.access import CHANGES
from support.branching import REWIND
from support.exports import encode_json, export_conversation, make_file_input
from support.messages import list_ids, make_assistant, make_user

PICTURE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
FAMILY = "👨\u200d👩\u200d👧"


def get_title(api, id):
    return api.get_conversation(id, "title")["title"]


def import_document(api, document):
    return api(
        "mutation ($file: FileInput!) { importConversations(file: $file) {conversations { id } } }",
        file=make_file_input("Notes.json", encode_json(document)),
    )["conversations"][0]["id"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\n  Plan\ta trip\r\nto\u2028Lisbon\u202e ", "Plan a trip to Lisbon"),
        ("a" * 60, "a" * 60),
        ("Please, " * 20, "Please, " * 6 + "Please…"),
        ("See https://example.com/" + "a" * 99, "See https://example.com/" + "a" * 35 + "…"),
        ("مرحبا بالعالم " * 9, "مرحبا بالعالم " * 3 + "مرحبا بالعالم…"),
        ("请帮我计划一次旅行，" * 9, "请帮我计划一次旅行，" * 5 + "请帮我计划一次旅行…"),
        ("新しい計画を" * 20, "新しい計画を" * 9 + "新しい…"),
        ("น้ำ" * 99, "น้ำ" * 59 + "…"),
        (FAMILY * 99, FAMILY * 59 + "…"),
        (" \u200b\n", "New conversation"),
    ],
    ids=range(10),
)
def test_derived_title_is_one_line_truncated_at_a_word(api, content, expected):
    assert get_title(api, api.create([make_user(content)])) == expected


def test_title_derives_from_the_first_user_text_and_is_published(api):
    id = api.create([make_assistant("Welcome."), PICTURE])
    with api.subscribe(CHANGES.replace("kind", "conversation { title }"), id=id) as events:
        next(events)
        api.append(id, [make_user("What is this?"), make_user("And that?")])
        api.append(id, [make_user("Thanks.")])
        api.add_block(id, content="Notes")
        published_titles = [next(events)["conversation"]["title"] for _ in range(3)]
    assert published_titles == ["What is this?"] * 3
    assert api.list_titles(search="WHAT IS") == ["What is this?"]


@pytest.mark.parametrize("explicit", ["Mine", "New conversation", "Hello"])
def test_explicit_title_persists_until_cleared(api, explicit):
    id = api.create([make_user("Hello"), make_user("Again")], title=explicit)
    api.run_mutation("deleteMessage", api.list_messages(id)[0]["id"], None)
    assert (
        get_title(api, id)
        == get_title(api, import_document(api, json.loads(export_conversation(api, id))))
        == explicit
    )
    api.update(id, title=None)
    assert get_title(api, id) == "Again"


def test_derived_title_tracks_edits_deletes_and_branches_even_if_resent(api):
    id = api.create([make_user("First"), make_assistant("Yes."), make_user("Second")])
    first, _, second = list_ids(api.list_messages(id))
    api.update(id, title="First")
    api.edit(first, "Edited")
    assert get_title(api, id) == "Edited"
    api(REWIND, id=id, after=None)
    assert get_title(api, id) == "New conversation"
    api.run_mutation(
        "switchBranch",
        api.get_conversation(id, "branches { nodes { id } }")["branches"]["nodes"][0]["id"],
    )
    assert get_title(api, id) == "Edited"
    api.run_mutation("deleteMessage", first, None)
    assert get_title(api, id) == "Second"
    api.run_mutation("deleteMessage", second, None)
    assert get_title(api, id) == "New conversation"


def test_import_uses_the_file_name_and_preserves_a_derived_title(api):
    assert get_title(api, import_document(api, [make_user("First")])) == "Notes"
    id = api.create([make_user("First"), make_user("Second")])
    copy = import_document(api, json.loads(export_conversation(api, id)))
    assert get_title(api, id) == get_title(api, copy) == "First"
    api.run_mutation("deleteMessage", api.list_messages(copy)[0]["id"], None)
    assert get_title(api, copy) == "Second"


def test_sync_and_send_derive_a_title(model_api):
    id = model_api.create()
    send = 'mutation ($id: ID!) { sendMessage(conversationId: $id, content: "Sent") { id } }'
    model_api(send, id=id)
    assert get_title(model_api, id) == "Sent"
    sync = """mutation ($id: ID!) { syncMessages(conversationId: $id,
        messages: [{ role: "user", content: "Synced" }]) { conversation { title } } }"""
    assert model_api(sync, id=id) == {"conversation": {"title": "Synced"}}


def test_derived_block_title_tracks_its_content(api):
    id = api.create()
    derived, explicit = (
        api.add_block(id, content="Old"),
        api.add_block(id, content="Old", title="Mine"),
    )
    assert api.update_block(derived["id"], content="New")["title"] == "New"
    assert api.update_block(explicit["id"], content="New")["title"] == "Mine"
