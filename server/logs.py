"""Logging as JSON Lines, without API keys or message text."""

import json
import logging
import traceback
from datetime import UTC, datetime
from typing import Any, override

_MIN_REPEAT_INTERVAL_SECONDS = 10


class JsonFormatter(logging.Formatter):
    @override
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        # These loggers print the values being processed after their first line.
        if record.name in ("asyncio", "dbos"):
            message = message.partition("\n")[0]
        entry: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            # The job sweep recovers from DBOS failures, so they need no operator action.
            "level": "WARNING" if record.name == "dbos" else record.levelname,
            "logger": record.name,
            "message": message,
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's message can quote user data, so only its type and stack are logged.
            entry["error"] = f"{type(error).__module__}.{type(error).__qualname__}"
            entry["trace"] = [
                f"{frame.filename}:{frame.lineno} {frame.name}"
                for frame in traceback.extract_tb(error.__traceback__)
            ]
        return json.dumps(entry)


class RepeatFilter(logging.Filter):
    """Rate limits each warning, because every request logs the same warning during an outage."""

    def __init__(self) -> None:
        super().__init__()
        self._logged_at: dict[tuple[str, int], float] = {}

    @override
    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        call_site = record.pathname, record.lineno
        if record.created - self._logged_at.get(call_site, 0) < _MIN_REPEAT_INTERVAL_SECONDS:
            return False
        self._logged_at[call_site] = record.created
        return True


def build_logging_config(level: str) -> dict[str, Any]:
    """Return the logging configuration, in which `level` applies only to Threadfold.

    Libraries stay at WARNING, because their lower levels include URLs and requests.
    """
    handler = {"class": "logging.StreamHandler", "formatter": "json", "filters": ["repeats"]}
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": JsonFormatter}},
        "filters": {"repeats": {"()": RepeatFilter}},
        "handlers": {"stderr": handler | {"level": level}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {
            "threadfold": {"level": level},
            "dbos": {"handlers": ["stderr"], "propagate": False, "level": "WARNING"},
        },
    }
