import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.api import expect_error, wait_until
from support.database import execute_sql
from support.exports import export_conversation, import_file
from support.messages import make_assistant, make_chat, make_tool_call, make_tool_result, make_user
from support.model_server import Reply
from support.prompts import apply_compaction, create_with_messages
from support.replies import STREAM, send_message
from threadfold.core.search.chunks import hash_term

SEARCH = """query ($id: ID!, $query: String!, $first: Int! = 10) {
  conversation(id: $id) { searchMessages(query: $query, first: $first) { content } }
}"""
# Enough messages that a search waits until these and all earlier messages are indexed.
BACKLOG = make_chat(400)


def search_contents(api, id, query, **options):
    results = api(SEARCH, id=id, query=query, **options)["searchMessages"]
    return [message["content"] for message in results]


def is_indexed(server, word):
    """Return whether the index contains `word` in any conversation."""
    term = hash_term(word)
    if not server.database_url.startswith("sqlite"):
        return bool(
            execute_sql(server, f"SELECT 1 FROM search_chunks WHERE strpos(terms, '{term}') > 0")
        )
    terms = "CREATE VIRTUAL TABLE temp.terms USING fts5vocab(main, search, row)"
    return bool(
        execute_sql(server, terms, f"SELECT 1 FROM terms WHERE substr(term, 9, 8) = '{term}'")
    )


@pytest.fixture(params=["indexed", "unindexed"])
def store_messages(request, api):
    """A variant of `create_with_messages` whose messages are either indexed or unindexed."""

    def create_conversation(messages):
        id, ids = create_with_messages(api, messages)
        if request.param == "indexed":
            api.append(id, BACKLOG, fields="__typename")
            search_contents(api, id, "anything")
        return id, ids

    return create_conversation


TEXTS_BY_QUERY = {
    "PAINTINGS": "She painted the harbour.",
    "cafe sao": "Um café em São Paulo.",
    "strasse": "Die Straße ist gesperrt.",
    "ПРИВЕТ": "Привет, мир!",
    "محمد": "قال مُحَمَّد ذلك",
    "किताब": "यह किताब अच्छी है",
    "OPS-1182": "See ops-1182.",
    "retry_limit": "Set config.retry_limit=3",
    "abc123": "Ｃｏｄｅ ＡＢＣ１２３",
    "故宫": "我们明天去故宫博物院参观。",
    "猫": "我家的小猫很可爱。",
    "烤鸭店在哪里？": "全聚德烤鸭店在前门。",
    "iphone": "我买了iPhone手机",
    "ラーメン": "昨日はラーメンを食べました。",
    "서울": "내일 서울에서 만나요.",
    "ทะเล": "ฉันชอบไปทะเลมาก",
    "🦊": "A fox🦊!",
    "❤": "Thanks ❤️",
    "to be": "To be, or not to be.",
    "NEAR": "It stands near by.",
}


def test_words_are_found_in_any_script_case_and_form(api, store_messages):
    id, _ = store_messages([make_user(text) for text in TEXTS_BY_QUERY.values()])
    assert {query: search_contents(api, id, query) for query in TEXTS_BY_QUERY} == {
        query: [text] for query, text in TEXTS_BY_QUERY.items()
    }


QUERIES_BY_TEXT = {
    "Я оставил ключи от машины у соседки.": "ключ машина соседка",
    "Schlüssel bei den Kindern.": "Kind Schlüsseln",
    "Wir haben zwei Häuser gekauft.": "Haus",
    "Ils ont vendu leurs chevaux.": "cheval vendre",
    "Compramos canciones nuevas.": "canción comprar",
    "Ho prenotato due biglietti.": "biglietto prenotare",
    "Os meninos viajaram ontem.": "menina viajar",
    "De fietsen staan buiten.": "fiets",
    "Nycklarna ligger hos flickorna.": "flicka",
    "Asumme isossa talossa.": "talo",
    "Kitaplarımı evlerde unuttum.": "kitap ev",
    "A kertekben játszanak.": "kert",
    "Rozmawiałem z lekarzami.": "lekarz",
    "Dia membacakan suratnya.": "baca surat",
    "Μίλησα με τους ανθρώπους.": "άνθρωπος",
    "ذهبت إلى المكتبات": "مكتبة",
    "लड़कियों ने खाना खाया": "लड़की",
    "Wij hebben gisteren de oude schuur leeggehaald en toen vond ik achter een stapel dozen twee "
    "tekeningen van mijn opa, die ik niet eerder had gezien.": "tekening",
    "Eilen illalla kuljimme rannalla ja katselimme laivoja. " * 5 + "Sää oli hyvä.": "laiva",
    "Переведи письма:\n" + "The cat sat on the mat, and that was that.\n" * 20: "письмо",
}


def test_a_word_matches_its_inflections_in_other_languages(api, store_messages):
    id, _ = store_messages([make_user(text) for text in QUERIES_BY_TEXT])
    expected = {word: [text] for text, words in QUERIES_BY_TEXT.items() for word in words.split()}
    assert {word: search_contents(api, id, word) for word in expected} == expected


def test_english_is_not_stemmed_as_another_language(api, store_messages):
    id, _ = store_messages(
        [make_user("The car is in the street."), make_user("Card lost."), make_user("Car lost.")]
    )
    assert "The car is in the street." not in search_contents(api, id, "career")
    assert search_contents(api, id, "card")[0] == "Card lost."


def test_parts_names_tool_calls_and_results_are_searched_but_not_images(api, store_messages):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,zebra"}}
    output = json.dumps({"log": "first\nthunder 雷雨"})
    id, _ = store_messages(
        [
            make_user([{"type": "text", "text": "A giraffe."}, image]),
            {**make_user("Hello."), "name": "Ingrid"},
            make_tool_call("a"),
            make_tool_result("a", output),
        ]
    )
    results = [
        search_contents(api, id, query)
        for query in ("giraffe", "ingrid", "porto", "thunder", "雷雨")
    ]
    assert results == [["A giraffe."], ["Hello."], [""], [output], [output]]
    assert search_contents(api, id, "zebra") == []


def test_the_best_match_ranks_first(api, store_messages):
    best_first = [
        "Bring the red kayak.",
        "A red kayak, " + "and so on, " * 200,
        "The kayak is red.",
        "A red hat.",
        "A red bus.",
    ]
    id, _ = store_messages([make_user(best_first[i]) for i in (0, 1, 2, 4, 3)] + make_chat(20))
    results = search_contents(api, id, "red kayak")
    assert results[:3] == best_first[:3]
    assert sorted(results) == sorted(best_first)
    assert results.index("A red hat.") < results.index("A red bus.")


def test_a_rare_word_outweighs_common_ones(api, store_messages):
    id, _ = store_messages([make_user("Quince."), *[make_user("Apple and pear.")] * 150])
    assert search_contents(api, id, "apple pear quince", first=1) == ["Quince."]


def test_common_words_match_an_old_message_that_contains_all_of_them(api):
    words = [f"word{number}" for number in range(12)]
    halves = [make_user(" ".join(words[:6])), make_user(" ".join(words[6:]))]
    id = api.create([make_user(" ".join(words)), *halves * 400])
    assert search_contents(api, id, " ".join(words[::-1]), first=1) == [" ".join(words)]


def test_a_common_word_is_scored_in_an_old_message_with_a_rare_word(api):
    old = "The invoice from Zanzibar."
    id = api.create(
        [make_user(old), *[make_user("Zanzibar.")] * 50, *[make_user("An invoice.")] * 1100]
    )
    assert search_contents(api, id, "Did the Zanzibar invoice arrive late?")[0] == old


def test_first_limits_the_matches(api):
    id = api.create(make_chat(600))
    sizes = [len(search_contents(api, id, "message", first=first)) for first in (0, 3, 500)]
    assert sizes == [0, 3, 500]
    assert len(search_contents(api, id, "message")) == 10
    with expect_error("INVALID_INPUT"):
        search_contents(api, id, "message", first=-1)
    with expect_error("LIMIT_EXCEEDED"):
        search_contents(api, id, "message", first=501)


def test_special_characters_are_not_query_syntax(api, store_messages):
    id, _ = store_messages([make_user("The walrus sleeps.")])
    operators = [*"\"'*^-+:(){}\\%_&|!§,\0\ud83d", "AND", "NOT", "NEAR(", "terms:", "<->", ":*"]
    for operator in ["", " ", *operators]:
        assert search_contents(api, id, operator) == []
        assert search_contents(api, id, f"{operator} walrus {operator}") == ["The walrus sleeps."]


def test_any_text_can_be_stored_and_searched_for(api):
    id = api.create()

    @settings(max_examples=10, derandomize=True, deadline=None, database=None)
    @given(st.lists(st.text(), min_size=20, max_size=20))
    def check_texts(texts):
        text = " ".join(texts)
        api.append(id, [make_user(text), make_user(" ." * 21_000)], fields="__typename")
        assert len(search_contents(api, id, text, first=1)) <= 1
        assert api.get_context(id, "fits", recallTokens=100, recallQuery=text)["fits"]

    check_texts()


def test_both_ends_of_a_very_long_query_are_searched(api, store_messages):
    id, _ = store_messages([make_user("A narwhal."), make_user("An axolotl.")])
    results = search_contents(api, id, f"narwhal {'and then some more ' * 50_000} axolotl")
    assert sorted(results) == ["A narwhal.", "An axolotl."]


def test_a_very_large_message_is_searched_to_its_end(api):
    text = " ".join(f"w{number}" for number in range(20_000)) + " " + "z" * 50_000
    id = api.create([make_user(text)])
    assert search_contents(api, id, "w19999") == search_contents(api, id, "z" * 50_000) == [text]


def test_a_search_is_limited_to_its_conversation(api, store_messages):
    (first, _), (second, _) = (
        store_messages([make_user("Otter one.")]),
        store_messages([make_user("Otter two.")]),
    )
    assert search_contents(api, first, "otter") == ["Otter one."]
    assert search_contents(api, second, "otter") == ["Otter two."]
    assert search_contents(api, api.create(), "otter") == []


def test_a_long_conversation_is_searched_from_end_to_end(api):
    messages = make_chat(8300)
    indexes = (0, 999, 1000, 8190, 8191, 8192, 8299)
    for index in indexes:
        messages[index] = make_user(f"Heron {index}.")
    id = api.create(messages)
    api.append(id, [make_user("Heron 8300.")])
    assert search_contents(api, id, "heron") == [
        f"Heron {index}." for index in (8300, *indexes[::-1])
    ]
    assert search_contents(api, id, "message", first=2) == ["Message 8298.", "Message 8297."]
    assert search_contents(api, id, "message 17", first=1) == ["Message 17."]


def test_appends_trigger_indexing_without_a_search(api, server):
    api.create([make_user("Pangolin."), *make_chat(1300)])
    wait_until(lambda: is_indexed(server, "pangolin"))


def test_an_edit_changes_the_search_results(api, store_messages):
    id, [message] = store_messages([make_user("Meet in Lisbon.")])
    api.edit(message, "Meet in Madrid.")
    assert (search_contents(api, id, "lisbon"), search_contents(api, id, "madrid")) == (
        [],
        ["Meet in Madrid."],
    )
    api.edit(message, "")
    assert search_contents(api, id, "madrid") == []


def test_a_deleted_exchange_is_not_found(api, store_messages):
    id, ids = store_messages(
        [make_user("Porto?"), make_tool_call("a"), make_tool_result("a", "Porto is sunny.")]
    )
    api.run_mutation("deleteMessage", ids[2], fields=None)
    assert search_contents(api, id, "porto sunny") == ["Porto?"]


def test_edits_during_indexing_are_not_lost(api):
    id, ids = create_with_messages(api, [make_user(f"Draft {number}.") for number in range(20)])
    api.append(id, make_chat(1000, words=50), fields="__typename")
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda message: api.edit(message, "Final."), ids))
    assert (search_contents(api, id, "draft"), search_contents(api, id, "final", first=50)) == (
        [],
        ["Final."] * 20,
    )


def test_deleted_text_is_removed_from_the_index(api, server):
    secrets = ["zq1edited7", "zq2deleted7", "zq3remaining7"]
    id, ids = create_with_messages(api, [*map(make_user, secrets), *BACKLOG])

    def list_indexed_secrets():
        return [secret for secret in secrets if is_indexed(server, secret)]

    search_contents(api, id, "anything")
    assert list_indexed_secrets() == secrets
    api.edit(ids[0], "Gone.")
    api.run_mutation("deleteMessage", ids[1], fields=None)
    assert list_indexed_secrets() == secrets[2:]
    api.run_mutation("deleteConversation", id, fields=None)
    assert list_indexed_secrets() == []


def test_folded_messages_are_found_once_and_summaries_never(api, store_messages):
    id, _ = store_messages([make_user("The code is KX-4471."), *make_chat(6, words=20)])
    compaction = apply_compaction(api, id, keepRecent=0)
    api.edit(api.list_messages(id)[0]["id"], "KX-4471 is in the summary.")
    api.append(id, [make_assistant("KX-4471 it is."), *BACKLOG], fields="__typename")
    expected = ["KX-4471 it is.", "The code is KX-4471."]
    assert search_contents(api, id, "KX-4471 summary") == expected
    api.run_mutation("undoCompaction", compaction)
    assert search_contents(api, id, "KX-4471 summary") == expected


@pytest.mark.parametrize("length", [4, 1200])
def test_imported_and_restored_conversations_are_searched(api, length):
    def import_conversation(data):
        [conversation], _ = import_file(api, data)
        return conversation["id"]

    id = import_conversation([make_user("A capybara."), *make_chat(length, words=5)])
    assert search_contents(api, id, "capybara") == ["A capybara."]
    apply_compaction(api, id, keepRecent=0)
    export = export_conversation(api, id)
    api.run_mutation("deleteConversation", id, fields=None)
    assert search_contents(api, import_conversation(export), "capybara") == ["A capybara."]


def test_a_reply_is_found_once_it_is_complete(model_api, model):
    api, id, hold = model_api, model_api.create(BACKLOG), threading.Event()
    model.script = lambda _: Reply("Puffins nest here in spring.", hold=hold)
    with api.subscribe(STREAM, id=send_message(api, id, "Birds?")["id"]) as chunks:
        next(chunk for chunk in chunks if chunk["text"])
        assert search_contents(api, id, "puffins birds") == ["Birds?"]
        hold.set()
        list(chunks)
    assert search_contents(api, id, "puffins") == ["Puffins nest here in spring."]
    api.append(id, BACKLOG, fields="__typename")
    assert search_contents(api, id, "puffins") == ["Puffins nest here in spring."]
