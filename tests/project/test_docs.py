"""The examples in the docs run, and the docs cover every setting, command and error code."""

import os
import re
import subprocess
from pathlib import Path

import graphql
import pytest
from support.messages import make_chat
from support.model_server import DEFAULT_TEXT
from support.schema import SCHEMA
from support.server import PROGRAM, build_environment
from threadfold.core.errors import ErrorCode
from threadfold.server.cli import app
from threadfold.server.settings import PREFIX, Settings
from typer.main import get_command

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
CLIENT_VARIABLES = {"THREADFOLD_URL", "THREADFOLD_KEY"}
ID_EXTRACTORS = {
    "createConversation": ("conversation", lambda result: result["id"]),
    "openConversation": ("conversation", lambda result: result["id"]),
    "appendMessages": ("message", lambda result: result["messages"][0]["id"]),
    "startCompaction": ("compaction", lambda result: result["id"]),
}


def read_page(page):
    return PAGES[page].read_text("utf-8")


def find_examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read_page(page), re.MULTILINE | re.DOTALL)


def run_operations(api, source, **ids):
    """Run the operations in `source` in order, and return the last result of each root field.

    Ids from earlier results become the variables of later operations.
    """
    results = {}
    for operation in graphql.parse(source).definitions:
        document, field = graphql.print_ast(operation), operation.selection_set.selections[0]
        if document.startswith("subscription"):
            with api.subscribe(document, **ids) as events:
                *_, result = events
        else:
            result = api(document, **ids)
        results[field.name.value] = result
        if field.name.value in ID_EXTRACTORS:
            name, extract_id = ID_EXTRACTORS[field.name.value]
            ids[name] = extract_id(result)
    return results


def test_the_readme_shell_example_prints_the_pin_and_the_window(server):
    [session] = [example for example in find_examples("README.md", "sh") if "KEY=" in example]
    session = session.replace("uv run ", "").replace("http://127.0.0.1:8000", server.url)
    path = {"PATH": f"{PROGRAM.parent}{os.pathsep}{os.environ['PATH']}"}
    output = subprocess.check_output(
        ["bash", "-ec", session], env=build_environment(**server.settings) | path, text=True
    )
    assert output.strip() == str(
        ["Never deploy on a Friday.", *(f"Note {n}" for n in range(20, 30))]
    )


def test_the_guide_example_restores_an_order_number_through_the_summary(api, monkeypatch, capsys):
    monkeypatch.setenv("THREADFOLD_URL", api.url)
    monkeypatch.setenv("THREADFOLD_KEY", api.key)
    session = {}
    exec("\n".join(find_examples("guide.md", "python")), session)
    session["client"].close()
    assert re.fullmatch(r"False\n.*A-1182.*\nTrue\n", capsys.readouterr().out, re.DOTALL)


def test_the_chat_endpoints_example_runs(model_api, model, monkeypatch, capsys):
    [example] = find_examples("chat-endpoint.md", "python")
    monkeypatch.setenv("THREADFOLD_KEY", model_api.key)
    exec(example.replace("http://127.0.0.1:8000", model_api.url), {})
    assert capsys.readouterr().out == f"{DEFAULT_TEXT}\n"
    conversations = model_api('{ conversations(externalId: "chat-42") { nodes { id } } }')["nodes"]
    assert [len(model_api.list_messages(conversation["id"])) for conversation in conversations] == [
        4
    ]


def test_the_api_pages_examples_run(api):
    results = run_operations(api, "\n".join(find_examples("api.md", "graphql")))
    assert results["conversations"]["conversations"]["nodes"][0]["title"] == "Launch"
    assert results["conversations"]["searchMessages"]


def test_the_compaction_pages_example_runs(api):
    [example] = find_examples("compaction.md", "graphql")
    results = run_operations(api, example, conversation=api.create(make_chat(30, words=20)))
    assert results["confirmCompaction"]["status"] == "APPLIED"


def test_summarisers_example_starts_a_compaction_with_instructions(api):
    [example] = find_examples("summarisers.md", "graphql")
    results = run_operations(api, example, conversation=api.create(make_chat(30, words=20)))
    compaction = api.get_compaction(results["startCompaction"]["id"], "model instructions")
    assert compaction["model"] == "embedded" and "deadlines" in compaction["instructions"]


def test_recall_examples_find_a_message_outside_the_window(api):
    old_message = {"role": "user", "content": "The payments team owns the checkout."}
    question = {"role": "user", "content": "Who owns the checkout?"}
    conversation = api.create([old_message, *make_chat(40), question], owner="user-42")
    source = "\n".join(find_examples("recall.md", "graphql"))
    results = run_operations(api, source, conversation=conversation)
    assert results["searchMessages"][0]["content"] == old_message["content"]
    assert old_message["content"] in api.get_prompt(conversation)[-2]["content"]


def test_the_blocks_pages_example_runs(api):
    conversation = api.create()
    run_operations(api, *find_examples("blocks.md", "graphql"), conversation=conversation)
    assert "No refunds." in str(api.get_context(conversation, "chatMessages"))


def test_the_branches_pages_examples_run(api):
    results = run_operations(api, "\n".join(find_examples("branches.md", "graphql")))
    assert "Porto." in str(results) and "Name a river." in str(results)


def test_graphiqls_tour_runs(api):
    results = run_operations(api, (ROOT / "web/graphiql/tour.graphql").read_text("utf-8"))
    assert results["compactionProgress"]["compaction"]["status"] == "READY"
    assert results["conversation"]["context"]["breakdown"]["summary"] > 0
    assert results["undoCompaction"]["status"] == "UNDONE"


def test_every_graphql_example_is_valid():
    for page in PAGES:
        for example in find_examples(page, "graphql"):
            assert not graphql.validate(SCHEMA, graphql.parse(example)), page


def test_the_documented_settings_match_the_settings_class():
    setting_names = {PREFIX + name.upper() for name in Settings.model_fields}
    assert set(re.findall(rf"{PREFIX}\w+", read_page("settings.md"))) == setting_names
    assert (
        set(re.findall(rf"{PREFIX}[A-Z_]*[A-Z]\b", " ".join(map(read_page, PAGES))))
        <= setting_names | CLIENT_VARIABLES
    )


def test_every_command_and_error_code_is_documented():
    assert all(
        f"`threadfold {name}" in read_page("settings.md") for name in get_command(app).commands
    )
    assert all(f"`{code}`" in read_page("api.md") for code in ErrorCode)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_link_targets_and_anchors_exist(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_page(page)):
        target = PAGES[page].parent / (file or page)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
