"""The documented limits, and the checks that enforce them. docs/api.md lists them all."""

from .errors import InvalidInput, LimitExceeded

REQUEST_BYTES = 32 * 2**20
REQUEST_VALUES = 1_000_000
RESPONSE_BYTES = 256 * 2**20
UNPACKED_IMPORT_BYTES = 128 * 2**20
QUERY_DEPTH = 12
QUERY_CHARACTERS = 2 * 2**20
QUERY_TOKENS = 50_000
QUERY_FIELDS = 2000
QUERY_ALIASES = 200
QUERY_OPERATIONS = 50
QUERY_FIELD_REPEATS = 200
QUERY_COST = 250_000

APPENDED_MESSAGES = 10_000
LIST_ITEMS = APPENDED_MESSAGES
CONVERSATION_MESSAGES = 2**24 - 1
PAGE_ITEMS = 500
DEFAULT_PAGE_ITEMS = 50
# Gemini takes 20 MB in one request, and Claude 100 images.
PROMPT_BYTES = 20_000_000
PROMPT_IMAGES = 100
PINS = 5
BLOCKS = 100
QUEUED_JOBS = 1000

NAME_CHARACTERS = 256
TOKEN_CHARACTERS = 16_384
TITLE_CHARACTERS = 1000
INSTRUCTION_CHARACTERS = 10_000
SETTING_CHARACTERS = 1_000_000
BLOCK_CHARACTERS = 2_000_000


def check_length(field: str, text: str | None, max_length: int) -> None:
    if text is not None and len(text) > max_length:
        raise LimitExceeded(
            f"`{field}` has {len(text):,} characters; the limit is {max_length:,}. Shorten it."
        )


def check_edit_length(field: str, text: str | None, old_text: str) -> None:
    """Check an edit's length. The limit grows with `old_text`, since a summary can exceed it."""
    check_length(field, text, max(BLOCK_CHARACTERS, len(old_text) * 11 // 10))


def check_at_least(field: str, number: int | None, minimum: int) -> None:
    if number is not None and number < minimum:
        raise InvalidInput(f"`{field}` is {number}; expected {minimum} or more.")


def check_not_blank(field: str, text: str | None) -> None:
    if text is not None and not text.strip():
        raise InvalidInput(f"`{field}` is empty; expected at least one non-whitespace character.")


def resolve_page_size(field: str, requested_size: int | None) -> int:
    if requested_size is None:
        return DEFAULT_PAGE_ITEMS
    check_at_least(field, requested_size, 0)
    if requested_size > PAGE_ITEMS:
        raise LimitExceeded(
            f"`{field}` is {requested_size}. The maximum page size is {PAGE_ITEMS}."
        )
    return requested_size


def check_page_bytes(size: int) -> None:
    if size > RESPONSE_BYTES:
        raise LimitExceeded(
            f"The messages of the requested page exceed {RESPONSE_BYTES >> 20} MiB. Request a "
            "smaller page with `first` or `last`."
        )


def compute_usable_budget(token_budget: int, reserved_tokens: int) -> int:
    if reserved_tokens >= token_budget:
        raise InvalidInput(
            f"`reservedTokens` is {reserved_tokens:,}, which leaves nothing of the "
            f"{token_budget:,}-token budget. Lower it, or raise `tokenBudget`."
        )
    return token_budget - reserved_tokens
