"""GraphQL operations for the compaction tests."""

from .api import COMPACTION
from .messages import find_tickets, list_ids
from .model_server import Reply, get_prompt_text

PROGRESS = """subscription ($id: ID!) { compactionProgress(id: $id) {
stage fraction draft compaction { status } } }"""


def reply_with_tickets(request):
    """Return a mock model reply that lists the ticket ids in `request`."""
    prompt = get_prompt_text(request)
    text = "The account." if "Write only" in prompt else "\n".join(find_tickets(prompt))
    return Reply(text, words_per_chunk=50)


def confirm_compaction(api, id):
    return api.run_mutation("confirmCompaction", id, COMPACTION)


def undo_compaction(api, id):
    return api.run_mutation("undoCompaction", id, COMPACTION)


def edit_summary(api, id, summary, fields=COMPACTION):
    return api(
        "mutation ($id: ID!, $summary: String!) {"
        f"editCompactionSummary(id: $id, summary: $summary) {{ {fields} }} }}",
        id=id,
        summary=summary,
    )


def start_regeneration(api, id, **changes):
    return api(
        "mutation ($id: ID!, $size: CompactionSize, $maxTokens: Int, $instructions: String,"
        "$model: String, $keepRecent: Int) { regenerateCompaction(id: $id, size: $size,"
        "maxTokens: $maxTokens, instructions: $instructions, model: $model,"
        "keepRecent: $keepRecent) { id } }",
        id=id,
        **changes,
    )["id"]


def regenerate_compaction(api, id, **changes):
    return api.wait_for_compaction(start_regeneration(api, id, **changes))


def list_source_ids(api, id):
    result = api.get_compaction(id, "sourceMessages(first: 500) { nodes { id } }")
    return list_ids(result["sourceMessages"]["nodes"])


def list_compactions(api, id):
    """Return the conversation's compactions, oldest first."""
    result = api.get_conversation(id, f"compactions {{ nodes {{ {COMPACTION} }} }}")
    return result["compactions"]["nodes"][::-1]


def auto_compact(api, id, wait_seconds=0):
    """Start a compaction if one is due. Return any that is still running after `wait_seconds`."""
    return api(
        "mutation ($id: ID!, $waitSeconds: Float!) {"
        "autoCompact(conversationId: $id, waitSeconds: $waitSeconds) { id } }",
        id=id,
        waitSeconds=wait_seconds,
    )


def wait_for_auto_compaction(api, id):
    while running := auto_compact(api, id):
        api.wait_for_compaction(running["id"])
