"""The databases of earlier releases, as recorded by tests/releases/record.py."""

import gzip
import json
from pathlib import Path

import psycopg

from .messages import make_tool_call, make_tool_result, make_user

GROUP = "released"
IDEMPOTENT_MESSAGES = [make_user("Look both up."), make_tool_call("a", "b"), make_tool_result("a")]
MULTIPART_MESSAGE = make_user([{"type": "input_text", "text": "The zebra invoices are late."}])
RELEASES_DIRECTORY = Path(__file__).parent.parent / "releases"

_MESSAGE = """chatMessage status pinned metadata createdAt usage { inputTokens outputTokens }
summaryOf { createdAt } foldedBy { createdAt }"""
_COMPACTION = """status size model summary sourceCount createdAt fidelity { total kept }
sourceMessages { totalCount } sourceBlocks { content }"""


def read_visible_state(api, id):
    """Return the fields of a conversation that an upgrade must preserve."""
    return api.get_conversation(
        id,
        f"""title owner systemPrompt windowSize pinCount createdAt
        messages(includeFolded: true, first: 100) {{ totalCount nodes {{ {_MESSAGE} }} }}
        compactions {{ nodes {{ {_COMPACTION} }} }} contextBlocks {{ title content enabled }}
        context(windowSize: FULL) {{ omittedMessages messages {{ chatMessage }} }}""",
    )


def read_branches(api, id):
    fields = "createdAt after { content } messages { nodes { content createdAt } }"
    return api.get_conversation(id, f"branches {{ nodes {{ {fields} }} }}")["branches"]["nodes"]


def restore_release_database(version, url):
    """Restore the dump of `version` into the empty database at `url`, and return its recorded
    facts.
    """
    dialect = "sqlite" if url.startswith("sqlite") else "postgresql"
    dump = gzip.decompress((RELEASES_DIRECTORY / f"{version}-{dialect}.gz").read_bytes())
    if dialect == "sqlite":
        Path(url.removeprefix("sqlite:///")).write_bytes(dump)
    else:
        with psycopg.connect(url) as connection:
            connection.execute(dump)
    return json.loads(
        gzip.decompress((RELEASES_DIRECTORY / f"{version}-{dialect}.json.gz").read_bytes())
    )
