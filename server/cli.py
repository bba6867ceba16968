"""The arguments and help text of the `threadfold` command. `commands` has the implementations."""

import json
import sys
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ..core.errors import ThreadfoldError

app = typer.Typer(
    help="Store LLM conversations, and decide what the model sees.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
key_commands = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)
credential_commands = typer.Typer(
    help="Manage the credentials that live blocks use to fetch their sources.", no_args_is_help=True
)
app.add_typer(key_commands, name="key")
app.add_typer(credential_commands, name="credential")

Group = Annotated[str, Argument(help="The name of the group (tenant).")]
GroupOption = Annotated[str, Option(help="The group that the conversations belong to.")]
Kind = Annotated[
    str, Argument(help="The kind of block: REPOSITORY, HUBSPOT, SHAREPOINT or GOOGLE_DRIVE.")
]
Encoding = Annotated[
    str | None, Option(help="The encoding of a file that is not Unicode, such as windows-1252.")
]
TranscriptFile = Annotated[
    Path,
    Argument(
        help="A chat product's export, a Threadfold export, or chat messages as JSON or JSON "
        "Lines. Use - to read standard input.",
        exists=True,
        dir_okay=False,
        allow_dash=True,
    ),
]


class SummarySizeOption(StrEnum):
    SMALL = "small"
    MEDIUM = "medium"
    LARGE = "large"


class ExportFormatOption(StrEnum):
    JSON = "json"
    MARKDOWN = "markdown"


def _import_command_module(module: str) -> Any:
    return import_module(f".commands.{module}", __package__)


def _run_coroutine(coroutine: Any) -> None:
    import_module("asyncio").run(coroutine)


@app.command("serve")
def run_server(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    workers: Annotated[
        int, Option(min=1, help="The number of worker processes. More than 1 requires PostgreSQL.")
    ] = 1,
) -> None:
    """Serve the API at /graphql and the console at /."""
    _import_command_module("serve").run_server(host, port, workers)


@app.command("compact")
def compact_transcript(
    file: TranscriptFile,
    size: Annotated[
        SummarySizeOption,
        Option(case_sensitive=False, help="The size of the summary, relative to the transcript."),
    ] = SummarySizeOption.MEDIUM,
    max_tokens: Annotated[
        int | None,
        Option(
            min=1,
            max=2**31 - 1,
            help="The maximum number of tokens in the summary. Overrides --size.",
        ),
    ] = None,
    instructions: Annotated[
        str | None, Option(help="Instructions on what the summary should prioritise or omit.")
    ] = None,
    encoding: Encoding = None,
) -> None:
    """Summarise a transcript without a server. Token counts are printed to standard error."""
    _run_coroutine(
        _import_command_module("compact").compact_transcript(
            file, size.name, max_tokens, instructions, encoding
        )
    )


@app.command("import")
def import_conversations(
    file: TranscriptFile, group: GroupOption = "default", encoding: Encoding = None
) -> None:
    """Import conversations from a file, skipping those that are already imported."""
    _run_coroutine(_import_command_module("transfer").import_file(file, group, encoding))


@app.command("export")
def export_conversations(
    ids: Annotated[
        list[str] | None,
        Argument(help="The ids of the conversations. The default is all in the group."),
    ] = None,
    group: GroupOption = "default",
    format: Annotated[
        ExportFormatOption,
        Option(
            case_sensitive=False, help="The output format. Only JSON can be imported without loss."
        ),
    ] = ExportFormatOption.JSON,
    output: Annotated[
        Path | None, Option(help="The file to create. The default is standard output.")
    ] = None,
) -> None:
    """Export conversations, as JSON Lines or Markdown."""
    _run_coroutine(
        _import_command_module("transfer").export_conversations(ids, group, format.name, output)
    )


@app.command("backup")
def back_up_database(file: Annotated[Path, Argument(help="The backup file to create.")]) -> None:
    """Write a consistent backup of the SQLite database. The server can keep running."""
    _import_command_module("storage").back_up_database(file)


@app.command("vacuum")
def vacuum_database() -> None:
    """Erase deleted text from the SQLite files. A running server's writes wait meanwhile."""
    _run_coroutine(_import_command_module("storage").run_vacuum())


@app.command("move")
def move_database(
    url: Annotated[str, Argument(help="The postgresql:// URL of an empty database.")],
) -> None:
    """Copy the entire SQLite database to PostgreSQL. Stop the server first."""
    _run_coroutine(_import_command_module("storage").move_database(url))


@app.command("schema")
def print_schema() -> None:
    """Print the GraphQL schema."""
    print(import_module("..schema.root", __package__).build_schema())


@key_commands.command("create")
def create_key(group: Group) -> None:
    """Create an API key, and its group if necessary. The key is printed only once."""
    _run_coroutine(_import_command_module("access").create_key(group))


@key_commands.command("list")
def list_keys() -> None:
    """List the id, group and creation time of each API key."""
    _run_coroutine(_import_command_module("access").list_keys())


@key_commands.command("revoke")
def revoke_key(
    id: Annotated[str, Argument(help="The API key, or its id from `threadfold key list`.")],
) -> None:
    """Revoke an API key, and end its sessions and subscriptions."""
    _run_coroutine(_import_command_module("access").revoke_key(id))


@credential_commands.command("set")
def set_credential(group: Group, kind: Kind) -> None:
    """Read a credential from standard input, and store it encrypted."""
    if sys.stdin.isatty():
        secret = typer.prompt("Credential", hide_input=True)
    else:
        # PowerShell saves files as UTF-16.
        data = sys.stdin.buffer.read()
        secret = data.decode(json.detect_encoding(data), errors="replace")
    _run_coroutine(_import_command_module("access").set_credential(group, kind, secret))


@credential_commands.command("list")
def list_credentials() -> None:
    """List the group and block kind of each stored credential."""
    _run_coroutine(_import_command_module("access").list_credentials())


@credential_commands.command("remove")
def remove_credential(group: Group, kind: Kind) -> None:
    """Remove a group's credential for one kind of block."""
    _run_coroutine(_import_command_module("access").remove_credential(group, kind))


def main() -> None:
    try:
        app()
    except (ThreadfoldError, OSError) as error:
        sys.exit(f"Error: {error}")
