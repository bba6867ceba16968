"""The internal plans on one conversation, which the public handle and the adapters share."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4

from .errors import InvalidInput, NotFound
from .plans import Plan, request_field
from .records import AutoCompaction, Format, Json, Settings
from .serialization import to_camel_case, to_graphql_input

_PAGE_SIZE = 500

_AUTO_COMPACTION_FIELDS = " ".join(map(to_camel_case, AutoCompaction.__annotations__))
_SETTINGS_FIELDS = " ".join(map(to_camel_case, Settings.__annotations__)).replace(
    "autoCompaction", f"autoCompaction {{ {_AUTO_COMPACTION_FIELDS} }}"
)
_OPEN_MUTATION = f"""mutation ($externalId: String!, $input: CreateConversationInput!) {{
  openConversation(externalId: $externalId, input: $input) {{ id {_SETTINGS_FIELDS} }} }}"""
_LOOKUP_QUERY = f"""query ($externalId: String!, $owner: String) {{
  conversationByExternalId(externalId: $externalId, owner: $owner) {{ id {_SETTINGS_FIELDS} }} }}"""
_UPDATE_MUTATION = """mutation ($id: ID!, $input: UpdateConversationInput!) {
  updateConversation(id: $id, input: $input) { id } }"""


def validate_setting_names(settings: Mapping[str, Any]) -> None:
    """Raise `TypeError` for a name that is not in `Settings`."""
    if unknown_names := settings.keys() - Settings.__annotations__.keys():
        valid_names = ", ".join(Settings.__annotations__)
        raise TypeError(f"Unknown setting `{min(unknown_names)}`. Valid settings: {valid_names}.")


def _is_applied(stored_value: Any, value: Any) -> bool:
    """Return whether a setting already has `value`, which for a dict can be a subset."""
    if isinstance(stored_value, dict) and isinstance(value, dict):
        return value.items() <= stored_value.items()
    return stored_value == value


class RemoteConversation:
    """A conversation on the server, which is addressed by its owner and external id.

    An instance caches the server's id, and resolves that id again if the conversation has been
    deleted.
    """

    def __init__(self, external_id: str, owner: str | None, settings: Settings) -> None:
        validate_setting_names(settings)
        if external_id is None:
            raise InvalidInput("`external_id` is None; it must be a string, such as a thread id.")
        self.external_id, self.owner = str(external_id), owner
        self._settings = settings
        self._cached_id: str | None = None

    def get_create_input(self) -> Json:
        """Return the `CreateConversationInput` with which a write creates the conversation."""
        return to_graphql_input(self._settings) | {"owner": self.owner}

    def resolve_id(self, *, create: bool) -> Plan[Any]:
        """Return the server's id, or None if there is no conversation and `create` is false.

        The settings are applied once for each id, so that they never overwrite a later update.
        """
        if create:
            document, variables = _OPEN_MUTATION, {"input": self.get_create_input()}
        else:
            document, variables = _LOOKUP_QUERY, {"owner": self.owner}
        stored = yield from request_field(
            document, idempotent=True, externalId=self.external_id, **variables
        )
        if stored and stored["id"] != self._cached_id:
            changes = {
                name: value
                for name, value in to_graphql_input(self._settings).items()
                if not _is_applied(stored[name], value)
            }
            if changes:
                yield from request_field(_UPDATE_MUTATION, id=stored["id"], input=changes)
        self._cached_id = conversation_id = stored["id"] if stored else None
        return conversation_id

    def execute_operation(
        self, document: str, /, *, create: bool = False, idempotent: bool = True, **variables: Any
    ) -> Plan[Any]:
        """Run `document` with the conversation's id as `$id`, and return its root field.

        If the conversation does not exist, create it if `create` is true, or else return None.
        """
        send_request = partial(request_field, document, idempotent=idempotent, **variables)
        if self._cached_id:
            # A stale id makes a query return null, and a mutation raise NotFound.
            with suppress(NotFound):
                if result := (yield from send_request(id=self._cached_id)):
                    return result
        if conversation_id := (yield from self.resolve_id(create=create)):
            return (yield from send_request(id=conversation_id))
        return None

    def read_messages(self, selection: str, limit: int | None = None) -> Plan[list[Json]]:
        """Return `selection` of the latest `limit` messages on the active branch, oldest first.

        Folded messages are included, and summaries are not.
        """
        document = f"""query ($id: ID!, $last: Int, $before: String) {{ conversation(id: $id) {{
          messages(last: $last, before: $before, includeFolded: true) {{
            nodes {{ ... {selection} summaryOf {{ id }} }}
            pageInfo {{ hasPreviousPage startCursor }}
        }} }} }}"""
        newest_first, cursor = [], None
        while limit is None or len(newest_first) < limit:
            page_size = _PAGE_SIZE if limit is None else min(limit - len(newest_first), _PAGE_SIZE)
            result = yield from self.execute_operation(document, last=page_size, before=cursor)
            if result is None:
                return []
            page = result["messages"]
            newest_first += [node for node in reversed(page["nodes"]) if not node["summaryOf"]]
            if not page["pageInfo"]["hasPreviousPage"]:
                break
            cursor = page["pageInfo"]["startCursor"]
        return newest_first[::-1]

    def update_settings(self, changes: Json) -> Plan[None]:
        """Apply `changes`, which is an `UpdateConversationInput`."""
        yield from self.execute_operation(_UPDATE_MUTATION, create=True, input=changes)

    def append_messages(
        self,
        messages: Sequence[Any],
        format: Format,
        selection: str,
        idempotency_key: str | None = None,
    ) -> Plan[Json]:
        """Append `messages`, and return `selection` of the result. A retry stores no duplicate."""
        document = f"""mutation (
          $id: ID!, $messages: [ChatMessage!]!, $format: MessageFormat!, $key: String
        ) {{ appendMessages(
          conversationId: $id, messages: $messages, format: $format, idempotencyKey: $key
        ) {selection} }}"""
        key = idempotency_key or str(uuid4())
        return self.execute_operation(
            document, create=True, messages=messages, format=format, key=key
        )

    def rewind_to(self, message_id: str | None) -> Plan[None]:
        """Move the messages after `message_id` to an inactive branch. None moves all messages."""
        document = """mutation ($id: ID!, $after: ID) {
          rewindConversation(id: $id, after: $after) { id } }"""
        result = yield from self.execute_operation(document, after=message_id)
        if result is None and message_id is not None:
            raise NotFound(
                f"`after` is {message_id!r}, but conversation {self.external_id!r} does not exist."
            )

    def delete_if_exists(self) -> Plan[None]:
        # A retry raises NotFound if the first attempt succeeded but its response was lost.
        with suppress(NotFound):
            yield from self.execute_operation("mutation ($id: ID!) { deleteConversation(id: $id) }")
        self._cached_id = None
