import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from importlib.resources import files

import pytest
from support.commands import run_command_in_process
from support.exports import (
    encode_json,
    encode_json_lines,
    encode_zip,
    export_conversation,
    make_chatgpt_conversation,
)
from support.model_server import Reply, get_prompt_text
from support.server import PROGRAM, build_environment
from threadfold.core.prompt.framing import count_summary_tokens

EXAMPLE = files("threadfold.web") / "example.json"
HELLO = [{"role": "user", "content": "Olá \x1b[2J"}]


def write_file(directory, data, name="chat.json"):
    (directory / name).write_bytes(data)
    return directory / name


def run_in_terminal(*arguments, **settings):
    """Run the command on a pseudo-terminal, and return all of its output."""
    master_fd, slave_fd = pty.openpty()
    environment = build_environment(**settings) | {"TERM": "xterm"}
    with subprocess.Popen([PROGRAM, *arguments], env=environment, stdout=slave_fd, stderr=slave_fd):
        os.close(slave_fd)
        output = b""
        with suppress(OSError), os.fdopen(master_fd, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                output += chunk
    return output.decode()


def test_help_lists_the_commands_without_loading_the_server():
    traced = subprocess.run(
        [sys.executable, "-X", "importtime", PROGRAM, "--help"], capture_output=True, text=True
    )

    imported_modules = set(re.findall(r"\| +(\w+)", traced.stderr))
    assert "typer" in imported_modules
    assert not imported_modules & {
        "sqlalchemy",
        "strawberry",
        "pydantic",
        "tiktoken",
        "litellm",
        "httpx",
    }
    assert all(name in traced.stdout for name in ("serve", "compact", "import", "export", "key"))


def test_compact_prints_a_summary_of_the_requested_size_and_stores_nothing(tmp_path):
    result = run_command_in_process(
        "compact", EXAMPLE, "--size", "SMALL", database_url=f"sqlite:///{tmp_path}/a.db"
    )

    savings = re.match(r"\d+ messages: (\d+) tokens to (\d+) ", result.stderr.replace(",", ""))
    before, after = map(int, savings.groups())
    assert count_summary_tokens(result.stdout.removesuffix("\n")) == after
    assert 0.1 * before < after <= 0.3 * before
    assert "OPS-1182" in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_compact_prints_dates_only_if_the_file_has_them(tmp_path):
    messages = json.loads(EXAMPLE.read_bytes())["messages"]
    undated = [{**message, "created_at": None} for message in messages]

    assert run_command_in_process(
        "compact", write_file(tmp_path, encode_json(undated))
    ).stdout.startswith("user: ")
    assert run_command_in_process("compact", EXAMPLE).stdout.startswith("[9 March 2026]\nuser: ")


def test_compact_processes_a_whole_export_with_a_progress_bar(tmp_path):
    example, short = json.loads(EXAMPLE.read_bytes()), {"title": "Short", "messages": HELLO}
    file = write_file(tmp_path, encode_json_lines(short, b"{broken", example, example))

    output = run_in_terminal("compact", file, "--max-tokens", "100")

    assert 'Skipped "Short": The conversation is too short' in output
    assert "Skipped Line 2" in output
    assert "Compacting" in output
    assert output.count(f"# {example['title']}") == 1
    assert int(re.search(r"tokens to (\d+),", output)[1]) <= 100
    assert "imported" not in output


# This test shares a worker with the others that import LiteLLM in process.
@pytest.mark.xdist_group("tests/adapters/test_llm.py")
@pytest.mark.filterwarnings("ignore::DeprecationWarning:litellm.*")
def test_compact_reads_stdin_and_uses_the_configured_model(model):
    model.script = lambda request: Reply("They planned ticket OPS-1182.")

    result = run_command_in_process(
        *("compact", "-", "--instructions", "Only the ticket."),
        input=EXAMPLE.read_text("utf-8"),
        **model.settings | {"model_window": 100_000},
    )

    assert result.stdout == "They planned ticket OPS-1182.\n"
    assert "openai/scripted" in result.stderr
    assert "Only the ticket." in get_prompt_text(model.requests[0])


def test_compact_reports_that_a_conversation_is_too_short(tmp_path):
    result = run_command_in_process("compact", write_file(tmp_path, encode_json(HELLO)))

    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith('Error: "chat": The conversation is too short.')


def test_import_reports_counts_and_is_immediately_visible_to_a_running_server(server, tmp_path):
    valid_conversations = [
        make_chatgpt_conversation(title, "Where to?", "Lisbon.") for title in ("Trip", "Tour")
    ]
    export = [
        valid_conversations[0],
        make_chatgpt_conversation("Blank \x1b[2J"),
        valid_conversations[1],
    ]
    file = write_file(tmp_path, encode_zip({"conversations.json": export}), "export.zip")
    api = server.create_client(server.create_key("importers"))

    output = run_in_terminal("import", file, "--group", "importers", **server.settings)
    second_result = run_command_in_process(
        "import", file, "--group", "importers", **server.settings
    )

    assert "Importing" in output
    assert "100%" in output
    assert "Imported 2 conversations with 4 messages into the group importers." in output
    assert second_result.stdout.splitlines() == [
        "Imported 0 conversations with 0 messages into the group importers.",
        "Skipped 2 that had been imported before.",
        "Skipped 1 that could not be read.",
    ]
    assert second_result.stderr == (
        'Skipped conversations.json: Conversation 2, "Blank \ufffd[2J" (line 1): '
        "The conversation has no messages; at least 1 is required.\n"
    )
    assert api("{ conversations { totalCount } }")["totalCount"] == 2


def test_a_parallel_import_preserves_order_and_reports_errors(server, tmp_path):
    def make_chat_line(title, fields=b""):
        return b'{"title": "%s", "messages": [{"role": "user", "content": "Hi"%s}]}' % (
            title.encode(),
            fields,
        )

    lines = [make_chat_line(f"Chat {number}") + b" " * 10_000 for number in range(450)]
    lines[10] = make_chat_line("Deep", b', "metadata": ' + b"[" * 900 + b"]" * 900)
    lines[400] = make_chat_line("Infinite", b', "metadata": NaN')
    api = server.create_client(server.create_key("large"))

    result = server.run_command(
        "import", write_file(tmp_path, encode_json_lines(*lines)), "--group", "large"
    )

    assert result.stdout.startswith("Imported 448 conversations with 448 messages")
    assert re.findall(r'^Skipped "(\w+)"', result.stderr, re.MULTILINE) == ["Deep", "Infinite"]
    [last] = api("{ conversations(first: 1) { nodes { id title } } }")["nodes"]
    assert last["title"] == "Chat 449"
    assert api.get_prompt(last["id"]) == [{"role": "user", "content": "Hi"}]


def test_a_file_in_a_code_page_is_imported_with_its_encoding(server, tmp_path):
    file = write_file(tmp_path, '[{"role": "user", "content": "Käse €"}]'.encode("cp1252"))

    run_command_in_process(
        "import", file, "--encoding", "windows-1252", "--group", "cheese", **server.settings
    )
    exported = run_command_in_process(
        "export", "--group", "cheese", "--format", "markdown", **server.settings
    )

    assert "Käse €" in exported.stdout


def test_import_fails_when_nothing_can_be_read(server, tmp_path):
    result = run_command_in_process(
        "import",
        write_file(tmp_path, b'[{"role": "narrator", "content": "Hm"}]'),
        **server.settings,
    )

    assert (result.returncode, result.stdout) == (1, "")
    assert "'narrator' is unknown" in result.stderr
    assert "Error: No conversation in the file could be imported (1 skipped)." in result.stderr


def test_a_group_export_is_a_private_file_that_imports_into_another_group(server, tmp_path):
    api, other = (
        server.create_client(server.create_key(group)) for group in ("leaving", "arriving")
    )
    ids = [api.create(HELLO, title=title) for title in ("One", "Two")]
    file = tmp_path / "backup.jsonl"

    result = run_command_in_process(
        "export", "--group", "leaving", "--output", file, **server.settings
    )
    run_command_in_process(
        "import", "-", "--group", "arriving", input=file.read_text("utf-8"), **server.settings
    )
    second_result = run_command_in_process(
        "export", "--group", "arriving", "--output", file, **server.settings
    )

    assert result.stderr == "Exported 2 conversations of the group leaving.\n"
    assert file.stat().st_mode & 0o077 == 0
    assert second_result.returncode == 1
    assert "already exists" in second_result.stderr
    copies = [node["id"] for node in other("{ conversations { nodes { id } } }")["nodes"]]
    assert (
        file.read_text("utf-8").splitlines()
        == [export_conversation(api, id) for id in ids]
        == [export_conversation(other, id) for id in reversed(copies)]
    )


def test_export_sanitizes_terminal_output_and_checks_the_group(server):
    id = server.create_client(server.create_key("readers")).create(HELLO, title="One")

    output = run_in_terminal(
        *("export", id, "--group", "readers", "--format", "markdown"), **server.settings
    )
    rejected_result = run_command_in_process("export", id, **server.settings)

    assert output.startswith("# One")
    assert "Olá \ufffd[2J" in output
    assert (rejected_result.returncode, rejected_result.stdout) == (1, "")
    assert "no conversation with the id" in rejected_result.stderr
