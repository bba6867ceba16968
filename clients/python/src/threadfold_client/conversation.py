"""The public handle to one conversation."""

from collections.abc import Sequence
from typing import Any, Unpack

from .errors import NothingToCompact
from .plans import Plan, operation, request_field
from .records import Compaction, CompactionOptions, Format, Message, Prompt, Settings
from .remote import RemoteConversation, validate_setting_names
from .serialization import PROMPT_SELECTION, build_selection, parse_record, to_graphql_input

_MESSAGE_SELECTION = build_selection(Message)
_SYNC_MUTATION = f"""mutation ($id: ID!, $messages: [ChatMessage!]!, $format: MessageFormat!) {{
  syncMessages(conversationId: $id, messages: $messages, format: $format) {{
    messages {_MESSAGE_SELECTION} }} }}"""
_PROMPT_QUERY = f"""query ($id: ID!, $format: MessageFormat!) {{
  conversation(id: $id) {{ context {PROMPT_SELECTION} }} }}"""
_INITIAL_PROMPT_QUERY = f"""query ($input: CreateConversationInput!, $format: MessageFormat!) {{
  initialContext(input: $input) {PROMPT_SELECTION} }}"""
_SEARCH_QUERY = f"""query ($id: ID!, $query: String!, $first: Int!) {{ conversation(id: $id) {{
  searchMessages(query: $query, first: $first) {_MESSAGE_SELECTION} }} }}"""
_COMPACT_MUTATION = f"""mutation ($id: ID!, $input: CompactionInput!) {{
  startCompaction(conversationId: $id, input: $input) {build_selection(Compaction)} }}"""


class Conversation[Client]:
    """A handle to a conversation, which `client.conversation` returns.

    `open`, `update`, `append`, `turn` and `sync` create the conversation if it does not exist. The
    other methods treat a missing conversation as an empty conversation, and create nothing.
    """

    def __init__(
        self, client: Client, external_id: str, owner: str | None, settings: Settings
    ) -> None:
        self._client = client
        self._remote = RemoteConversation(external_id, owner, settings)

    @property
    def client(self) -> Client:
        return self._client

    @property
    def external_id(self) -> str:
        return self._remote.external_id

    @property
    def owner(self) -> str | None:
        return self._remote.owner

    @operation
    def open(self) -> Plan[str]:
        """Create the conversation if it does not exist, and return its id for use in `graphql`."""
        return self._remote.resolve_id(create=True)

    @operation
    def update(self, **settings: Unpack[Settings]) -> Plan[None]:
        """Change the given settings. A value of None restores that setting's default."""
        validate_setting_names(settings)
        yield from self._remote.update_settings(to_graphql_input(settings))

    @operation
    def append(
        self,
        messages: Sequence[Any],
        *,
        format: Format = "CHAT",
        idempotency_key: str | None = None,
    ) -> Plan[list[Message]]:
        """Append `messages`, and return them as stored. A retry never stores them twice."""
        selection = f"{{ messages {_MESSAGE_SELECTION} }}"
        result = yield from self._remote.append_messages(
            messages, format, selection, idempotency_key
        )
        return [parse_record(Message, node) for node in result["messages"]]

    @operation
    def turn(
        self,
        messages: Sequence[Any],
        *,
        format: Format = "CHAT",
        idempotency_key: str | None = None,
    ) -> Plan[Prompt]:
        """Append `messages` and return the next prompt, in one request."""
        selection = f"{{ conversation {{ context {PROMPT_SELECTION} }} }}"
        result = yield from self._remote.append_messages(
            messages, format, selection, idempotency_key
        )
        return parse_record(Prompt, result["conversation"]["context"])

    @operation
    def sync(self, messages: Sequence[Any], *, format: Format = "CHAT") -> Plan[list[Message]]:
        """Make the active branch equal to the history `messages`, and return the added messages."""
        result = yield from self._remote.execute_operation(
            _SYNC_MUTATION, create=True, messages=messages, format=format
        )
        return [parse_record(Message, node) for node in result["messages"]]

    @operation
    def prompt(self, *, format: Format = "CHAT") -> Plan[Prompt]:
        """Return the prompt to send to the model next."""
        if result := (yield from self._remote.execute_operation(_PROMPT_QUERY, format=format)):
            return parse_record(Prompt, result["context"])
        initial_prompt = yield from request_field(
            _INITIAL_PROMPT_QUERY, input=self._remote.get_create_input(), format=format
        )
        return parse_record(Prompt, initial_prompt)

    @operation
    def messages(self, last: int | None = None) -> Plan[list[Message]]:
        """Return all messages, or the `last` messages, oldest first.

        Folded messages are included, and summaries are not.
        """
        nodes = yield from self._remote.read_messages(_MESSAGE_SELECTION, last)
        return [parse_record(Message, node) for node in nodes]

    @operation
    def search(self, query: str, first: int = 10) -> Plan[list[Message]]:
        """Return up to `first` messages that match `query`, best first, including folded ones."""
        result = yield from self._remote.execute_operation(_SEARCH_QUERY, query=query, first=first)
        return [parse_record(Message, node) for node in result["searchMessages"]] if result else []

    @operation
    def rewind(self, after: str | None) -> Plan[None]:
        """Move the messages after the id `after` to an inactive branch. None moves all messages."""
        return self._remote.rewind_to(after)

    @operation
    def compact(self, **options: Unpack[CompactionOptions]) -> Plan[Compaction]:
        """Start a compaction. Pass its id to the client's `progress` to wait for the summary."""
        result = yield from self._remote.execute_operation(
            _COMPACT_MUTATION, idempotent=False, input=to_graphql_input(options)
        )
        if result is None:
            raise NothingToCompact(f"Conversation {self.external_id!r} has no messages to compact.")
        return parse_record(Compaction, result)

    @operation
    def delete(self) -> Plan[None]:
        """Delete the conversation and all data derived from it. A later write creates a new one."""
        return self._remote.delete_if_exists()
