"""GraphQL operations for the branch tests."""

REWIND = "mutation ($id: ID!, $after: ID) { rewindConversation(id: $id, after: $after) { id } }"


def rewind_conversation(api, id, after=None):
    return api(REWIND, id=id, after=after)


def sync_messages(api, id, messages, after=None, format="CHAT", fields="id content"):
    """Call `syncMessages`, and return the messages that it added."""
    return api(
        "mutation ($id: ID!, $messages: [ChatMessage!]!, $after: ID, $format: MessageFormat!) {"
        "syncMessages(conversationId: $id, messages: $messages, after: $after, format: $format) {"
        f"messages {{ {fields} }} }} }}",
        id=id,
        messages=messages,
        after=after,
        format=format,
    )["messages"]


def list_branches(api, id):
    """Return the inactive branches, newest first."""
    fields = "id after { id content } messages(first: 500) { nodes { id content pinned } }"
    return api.get_conversation(id, f"branches {{ nodes {{ {fields} }} }}")["branches"]["nodes"]


def describe_branches(api, id):
    """Return the text of each branch's fork point, with the texts of its messages."""
    return [
        (
            branch["after"] and branch["after"]["content"],
            [m["content"] for m in branch["messages"]["nodes"]],
        )
        for branch in list_branches(api, id)
    ]
