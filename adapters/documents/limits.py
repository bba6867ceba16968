"""The resource limits for parsing one document, which docs/blocks.md lists."""

MAX_FILE_BYTES = 20 << 20
MAX_UNCOMPRESSED_BYTES = 100 << 20
MAX_TEXT_CHARACTERS = 2_000_000
MAX_WORKBOOK_CELLS = 250_000
PARSER_MEMORY_BYTES = 1 << 30
PARSER_TIMEOUT_SECONDS = 30
MAX_CONCURRENT_PARSERS = 2
QUEUE_TIMEOUT_SECONDS = 30


def format_mebibytes(size: int) -> str:
    return f"{size >> 20:,} MiB"
