import pytest
from support.api import expect_error
from support.messages import make_assistant, make_user
from support.prompts import create_with_messages

SETTINGS = """title owner systemPrompt model windowSize windowMode tokenBudget reservedTokens
recallTokens autoCompaction { threshold size keepRecent } metadata"""
DEFAULTS = {
    "title": "New conversation",
    "owner": None,
    "systemPrompt": None,
    "model": None,
    "windowSize": "MEDIUM",
    "windowMode": "SLIDING",
    "tokenBudget": None,
    "reservedTokens": 0,
    "recallTokens": 0,
    "autoCompaction": None,
    "metadata": None,
}
CUSTOM_SETTINGS = {
    "title": "Trip to Porto",
    "systemPrompt": "Be brief.",
    "model": "gpt-4o",
    "windowSize": "LONG",
    "windowMode": "STEPPED",
    "tokenBudget": 9000,
    "reservedTokens": 500,
    "recallTokens": 300,
    "autoCompaction": {"threshold": 0.5, "size": "SMALL", "keepRecent": 4},
    "metadata": {"tags": ["travel", None], "big": 2**70, "ratio": 0.1},
}
NODE = "query ($id: ID!) { node(id: $id) { __typename id } }"


def test_a_conversation_needs_no_settings(api):
    assert api(f"mutation {{ createConversation {{ {SETTINGS} }} }}") == DEFAULTS


def test_settings_round_trip(api):
    id = api.create(**CUSTOM_SETTINGS, owner="ana")
    assert api.get_conversation(id, SETTINGS) == CUSTOM_SETTINGS | {"owner": "ana"}


def test_omitted_setting_is_unchanged_and_null_restores_its_default(api):
    id = api.create(**CUSTOM_SETTINGS)
    api.update(id, title="Renamed", tokenBudget=None)
    changed = {"title": "Renamed", "tokenBudget": None}
    assert api.get_conversation(id, SETTINGS) == DEFAULTS | CUSTOM_SETTINGS | changed
    api.update(id, **dict.fromkeys(CUSTOM_SETTINGS))
    assert api.get_conversation(id, SETTINGS) == DEFAULTS


def test_the_default_window_is_full_with_auto_compaction(api):
    assert api.get_conversation(api.create(autoCompaction={}), "windowSize") == {
        "windowSize": "FULL"
    }
    id = api.create(autoCompaction={}, windowSize="SHORT")
    assert api.get_conversation(id, "windowSize") == {"windowSize": "SHORT"}
    api.update(id, windowSize=None)
    assert api.get_conversation(id, "windowSize") == {"windowSize": "FULL"}


def test_set_window_size_is_stored(api):
    id = api.create()
    change = "mutation ($id: ID!) { setWindowSize(conversationId: $id, size: LONG) { windowSize } }"
    assert api(change, id=id) == api.get_conversation(id, "windowSize") == {"windowSize": "LONG"}


@pytest.mark.parametrize(
    ("settings", "code", "expected_text"),
    [
        ({"tokenBudget": 0}, "INVALID_INPUT", "tokenBudget"),
        ({"reservedTokens": -1}, "INVALID_INPUT", "reservedTokens"),
        ({"recallTokens": -1}, "INVALID_INPUT", "recallTokens"),
        ({"tokenBudget": 100, "reservedTokens": 100}, "INVALID_INPUT", "leaves nothing"),
        ({"autoCompaction": {"threshold": 75}}, "INVALID_INPUT", "threshold"),
        ({"autoCompaction": {"keepRecent": -1}}, "INVALID_INPUT", "keepRecent"),
        ({"title": "x" * 1001}, "LIMIT_EXCEEDED", "title"),
    ],
)
def test_invalid_setting_is_named_in_the_error_and_changes_nothing(
    api, settings, code, expected_text
):
    id = api.create()
    with expect_error(code, expected_text):
        api.create(**settings)
    with expect_error(code, expected_text):
        api.update(id, **{"systemPrompt": "Be brief."} | settings)
    assert api.get_conversation(id, SETTINGS) == DEFAULTS
    assert api.list_titles() == ["New conversation"]


def test_conversations_are_ordered_by_latest_activity(api):
    first, second, _ = (api.create(title=title) for title in "ABC")
    assert api.list_titles() == ["C", "B", "A"]
    [message] = api.append(first, [make_user("Hello")])
    assert api.list_titles() == ["A", "C", "B"]
    api.update(second, windowSize="LONG")
    assert api.list_titles() == ["B", "A", "C"]
    api.edit(message["id"], "Hello again")
    assert api.list_titles() == ["A", "B", "C"]


def test_a_title_search_ignores_case_and_has_no_wildcards(api):
    for title in [
        "ÉTÉ à Zürich",
        "Straße",
        "100% sure",
        "a_b",
        "axb",
        "Go!",
        "C:\\tmp",
        "東京の旅",
    ]:
        api.create(title=title)
    for search, result in {
        " été ": "ÉTÉ à Zürich",
        "STRASSE": "Straße",
        "%": "100% sure",
        "a_b": "a_b",
        "!": "Go!",
        "\\": "C:\\tmp",
        "東京": "東京の旅",
    }.items():
        assert api.list_titles(search=search) == [result]
    assert api.list_titles(search="' OR 1=1 --") == []
    assert len(api.list_titles(search="")) == 8


def test_search_matches_an_updated_title(api):
    api.update(api.create(title="Porto"), title="Braga")
    assert (api.list_titles(search="porto"), api.list_titles(search="braga")) == ([], ["Braga"])


def test_conversations_are_listed_by_owner(api):
    for title, owner in [("Porto", "ana"), ("Braga", "ana"), ("Porto too", "Ana"), ("Faro", None)]:
        api.create(title=title, owner=owner)
    assert api.list_titles(owner="ana") == ["Braga", "Porto"]
    assert api.list_titles(owner="ana", search="porto") == ["Porto"]
    assert api.list_titles(owner="nobody") == []


def test_node_finds_each_kind_until_its_conversation_is_deleted(api):
    id, [message, *_] = create_with_messages(
        api, [make_user("Hi"), make_assistant("Hello"), make_user("Bye")]
    )
    kinds = {
        id: "Conversation",
        message: "Message",
        api.add_block(id, content="Notes")["id"]: "ContextBlock",
        api.compact(id, "id")["id"]: "Compaction",
    }
    for node, kind in kinds.items():
        assert api(NODE, id=node) == {"__typename": kind, "id": node}
    assert api.run_mutation("deleteConversation", id, None) == id
    assert [api(NODE, id=node) for node in kinds] == [None] * 4
    assert api.list_titles() == []
    with expect_error("NOT_FOUND"):
        api.append(id, [make_user("Still there?")])
    with expect_error("NOT_FOUND"):
        api.run_mutation("deleteConversation", id, None)


def test_unknown_id_or_id_of_another_type_is_not_found(api):
    id, [message] = create_with_messages(api, [make_user("Hi")])
    for invalid_id in [
        "",
        "1",
        "nonsense",
        f"{id}_1",
        f"{id} ",
        f"{message}_1",
        "msg_" + "f" * 500,
    ]:
        assert api(NODE, id=invalid_id) is None
    assert api.get_conversation(message, "id") is None
    with expect_error("NOT_FOUND"):
        api.run_mutation("pinMessage", id)


def test_unstorable_characters_become_the_replacement_character(api):
    unstorable_text, stored = "a\0b \ud83d 😀", "a\ufffdb \ufffd 😀"
    id = api.create(
        title=unstorable_text,
        owner=unstorable_text,
        systemPrompt=unstorable_text,
        metadata={unstorable_text: [unstorable_text]},
    )
    assert api.get_conversation(id, "title owner systemPrompt metadata") == {
        "title": stored,
        "owner": stored,
        "systemPrompt": stored,
        "metadata": {stored: [stored]},
    }
    assert api.list_titles(search=unstorable_text, owner=unstorable_text) == [stored]
    [message] = api.append(
        id,
        [make_user(unstorable_text) | {"metadata": {"note": unstorable_text}}],
        key=unstorable_text,
    )
    assert (message["content"], message["metadata"]) == (stored, {"note": stored})
    assert api.edit(message["id"], unstorable_text * 2)["content"] == stored * 2
    inline = 'mutation { createConversation(input: {title: "a\\u0000b"}) { title } }'
    assert api(inline) == {"title": "a\ufffdb"}
