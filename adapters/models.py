"""The configured models, and the context window, limits and prices of any model."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import orjson

from ..core.errors import NoModel
from ..core.prompt.families import get_model_family
from ..core.tokens import find_litellm_directory
from ..core.usage import Usage

UNKNOWN_BUDGET = 128_000
# The default reply limit is the minimum of this, the model's limit and a quarter of its window.
REPLY_TOKENS = 8192
# The default for models whose hidden reasoning counts as output. OpenAI recommends this value.
REASONING_REPLY_TOKENS = 25_000
# Ollama allocates memory for the whole window. Nearly all of its models support this size.
OLLAMA_WINDOW = 8192


@dataclass(frozen=True, slots=True)
class _ModelInfo:
    budget: int = UNKNOWN_BUDGET
    reply_tokens: int = REPLY_TOKENS // 2
    input_price: float | None = None
    output_price: float | None = None
    reasons: bool = False
    window: int | None = None
    max_reply_tokens: int | None = None


_UNKNOWN_MODEL = _ModelInfo()


def _apply_window(
    info: _ModelInfo, name: str, window: int | None, requested_reply_tokens: int | None = None
) -> _ModelInfo:
    if not window:
        return replace(info, reply_tokens=requested_reply_tokens or info.reply_tokens)
    default_reply_tokens = REASONING_REPLY_TOKENS if info.reasons else REPLY_TOKENS
    reply = (
        min(requested_reply_tokens, window // 2)
        if requested_reply_tokens
        else min(default_reply_tokens, window // 4)
    )
    reply = max(1, min(reply, info.max_reply_tokens or requested_reply_tokens or info.reply_tokens))
    budget = max(1, round((window - reply) / get_model_family(name).token_multiplier))
    return replace(info, budget=budget, reply_tokens=reply, window=window)


def _parse_catalog_entry(name: str, entry: dict[str, Any]) -> _ModelInfo:
    info = _ModelInfo(
        input_price=entry.get("input_cost_per_token"),
        output_price=entry.get("output_cost_per_token"),
        reasons=bool(entry.get("supports_reasoning")),
    )
    if not (window := entry.get("max_input_tokens")):
        return info
    max_reply_tokens = int(entry.get("max_output_tokens") or REPLY_TOKENS)
    return _apply_window(replace(info, max_reply_tokens=max_reply_tokens), name, int(window))


@cache
def load_catalog() -> dict[str, _ModelInfo]:
    """Load LiteLLM's bundled price map without importing LiteLLM, which is slow."""
    path = find_litellm_directory() / "model_prices_and_context_window_backup.json"
    entries: dict[str, dict[str, Any]] = orjson.loads(path.read_bytes())
    listed: dict[str, _ModelInfo] = {}
    prefixed: dict[str, _ModelInfo] = {}
    for name, raw_entry in entries.items():
        entry = entries.get(raw_entry.get("alias_of", ""), {}) | raw_entry
        if entry.get("mode") in ("chat", "responses"):
            listed[name] = _parse_catalog_entry(name, entry)
            if "/" not in name:
                prefixed[f"{entry.get('litellm_provider')}/{name}"] = listed[name]
    return prefixed | listed


def _find_model_info(name: str) -> _ModelInfo:
    catalog, name = load_catalog(), name.replace("ollama_chat/", "ollama/")
    return catalog.get(name) or catalog.get(name.partition("/")[2], _UNKNOWN_MODEL)


class Models:
    """The model configuration.

    Every model name has a token budget, but only configured models can be called.
    """

    def __init__(
        self,
        default: str | None = None,
        others: Sequence[str] = (),
        api_base: str | None = None,
        window: int | None = None,
        timeout: float = 120,
        concurrency: int = 8,
        reply_tokens: int | None = None,
    ) -> None:
        self.default = default
        self.names = [name for name in dict.fromkeys([default, *others]) if name]
        self.api_base = api_base
        self.window = window
        self.timeout = timeout
        self.concurrency = concurrency
        self._reply_tokens = reply_tokens
        # Shared by every compaction in the process.
        self.summary_slots = asyncio.Semaphore(concurrency)
        self._configured: dict[str, _ModelInfo] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the settings, so that a child process creates its own semaphore."""
        limits = self.window, self.timeout, self.concurrency, self._reply_tokens
        return Models, (self.default, self.names, self.api_base, *limits)

    def require_model(self, name: str | None) -> str:
        """Return `name` or the default model. Raise `NoModel` if that model is not configured."""
        name = name or self.default
        if name in self.names:
            return name
        if not self.names:
            raise NoModel("No model is configured. Set THREADFOLD_MODEL and restart the server.")
        problem = f"The model {name[:100]!r} is not configured" if name else "`model` is missing"
        raise NoModel(
            f"{problem}. Use one of {', '.join(self.names)}, or add the model to THREADFOLD_MODELS."
        )

    def get_token_budget(self, name: str | None, requested_reply_tokens: int | None = None) -> int:
        """Return the maximum prompt size for the model `name`, by the server's own token count."""
        return self._get_info_for_reply(name, requested_reply_tokens).budget

    def get_reply_tokens(self, name: str | None, requested_reply_tokens: int | None = None) -> int:
        return self._get_info_for_reply(name, requested_reply_tokens).reply_tokens

    def get_context_window(self, name: str | None) -> int | None:
        return self._get_info(name).window

    def estimate_usage(self, name: str, prompt_tokens: int, reply_tokens: int) -> Usage:
        """Estimate the usage of a call from the server's counts, if the provider reports none."""
        info, factor = self._get_info(name), get_model_family(name).token_multiplier
        prompt_tokens, reply_tokens = round(prompt_tokens * factor), round(reply_tokens * factor)
        if info.input_price is None or info.output_price is None:
            return Usage(prompt_tokens, reply_tokens)
        cost = prompt_tokens * info.input_price + reply_tokens * info.output_price
        return Usage(prompt_tokens, reply_tokens, cost)

    def get_input_price(self, name: str | None) -> float | None:
        """Return the price of one input token in US dollars, or None if it is unknown."""
        return self._get_info(name).input_price

    def is_reasoning_model(self, name: str | None) -> bool:
        """Return whether hidden reasoning can consume part of the reply's tokens."""
        return self._get_info(name).reasons

    def _get_info_for_reply(
        self, name: str | None, requested_reply_tokens: int | None
    ) -> _ModelInfo:
        info = self._get_info(name)
        return (
            _apply_window(info, name or self.default or "", info.window, requested_reply_tokens)
            if requested_reply_tokens
            else info
        )

    def _get_info(self, name: str | None) -> _ModelInfo:
        if not (name := name or self.default):
            return _UNKNOWN_MODEL
        if info := self._configured.get(name):
            return info
        info = _find_model_info(name)
        if name in self.names:
            info = self._configured[name] = self._apply_settings(name, info)
        return info

    def _apply_settings(self, name: str, info: _ModelInfo) -> _ModelInfo:
        window = info.window
        if self.window and (name == self.default or not window):
            window = self.window
        elif not window and name.startswith(("ollama/", "ollama_chat/")):
            window = OLLAMA_WINDOW
        return _apply_window(info, name, window, self._reply_tokens)
