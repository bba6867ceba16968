"""The Python client for Threadfold.

The agent framework adapters are the modules `openai_agents`, `langchain` and `pydantic_ai`. Each
requires the package extra for its framework.
"""

from .client import AsyncThreadfold, Threadfold
from .conversation import Conversation
from .errors import (
    Conflict,
    ContextOverflow,
    Forbidden,
    InvalidInput,
    LimitExceeded,
    ModelFailed,
    NoModel,
    NotFound,
    NothingToCompact,
    PinLimit,
    SourceFailed,
    StalePreview,
    ThreadfoldError,
    Unauthenticated,
    Unavailable,
)
from .records import Compaction, Failure, Message, Progress, Prompt, Settings

__all__ = [
    "AsyncThreadfold",
    "Compaction",
    "Conflict",
    "ContextOverflow",
    "Conversation",
    "Failure",
    "Forbidden",
    "InvalidInput",
    "LimitExceeded",
    "Message",
    "ModelFailed",
    "NoModel",
    "NotFound",
    "NothingToCompact",
    "PinLimit",
    "Progress",
    "Prompt",
    "Settings",
    "SourceFailed",
    "StalePreview",
    "Threadfold",
    "ThreadfoldError",
    "Unauthenticated",
    "Unavailable",
]
