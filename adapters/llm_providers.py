"""Loading LiteLLM, and building the provider-specific request arguments."""

import logging
import os
from functools import cache
from importlib import import_module
from typing import Any

from ..core.completion import CompletionRequest
from ..core.errors import ModelFailed
from ..core.parameters import KNOWN_PARAMETERS
from .models import Models


@cache
def load_litellm() -> Any:
    os.environ["LITELLM_MODE"] = "PRODUCTION"  # Other modes load .env files.
    os.environ["LITELLM_OFFLINE_MODE"] = "true"
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    library: Any = import_module("litellm")
    # The first call would load these on the event loop.
    import_module("openai.resources")
    for model in ("gpt-4", "gpt-4o"):  # One model for each of its two OpenAI tokenizers.
        library.token_counter(model, text="The tokenizer")
    library.suppress_debug_info = True
    # Its records can quote requests and replies.
    logging.getLogger("LiteLLM").disabled = True
    return library


def build_arguments(models: Models, call: CompletionRequest) -> dict[str, Any]:
    """Return the keyword arguments of `litellm.acompletion` for `call`."""
    provider = _get_provider(call.model)
    known = {name: value for name, value in call.parameters.items() if name in KNOWN_PARAMETERS}
    # LiteLLM's own arguments stay out of the body too, since the provider may be a LiteLLM proxy.
    excluded_names = known.keys() | _get_litellm_argument_names()
    extra_body = {
        name: value for name, value in call.parameters.items() if name not in excluded_names
    }
    request: dict[str, Any] = {
        **known,
        "model": call.model,
        "messages": call.messages,
        # An Azure deployment may be a reasoning model under any name, and those reject
        # `max_tokens`.
        "max_completion_tokens" if provider == "azure" else "max_tokens": call.max_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
        "timeout": models.timeout,
        "max_retries": 0,
        # Chat apps send every sampling parameter, whichever of them the model takes.
        "drop_params": True,
    }
    if provider in ("openai", None) and models.get_input_price(call.model) is None:
        # LiteLLM can only guess what an unlisted model takes.
        request["allowed_openai_params"] = list(known)
    if provider in ("ollama", "ollama_chat"):
        request |= _build_ollama_arguments(models, call.model)
    if extra_body:
        request["extra_body"] = extra_body | request.get("extra_body", {})
    return request | _build_endpoint_arguments(models, call.model, provider)


@cache
def _get_litellm_argument_names() -> frozenset[str]:
    return frozenset(load_litellm().types.utils.all_litellm_params)


def _build_ollama_arguments(models: Models, name: str) -> dict[str, Any]:
    # The prefix `ollama/` would flatten the chat into one text.
    model = f"ollama_chat/{name.partition('/')[2]}"
    # For an unlisted model, LiteLLM would query Ollama and block the event loop.
    load_litellm().model_cost.setdefault(model, {"litellm_provider": "ollama_chat", "mode": "chat"})
    # By default, Ollama silently truncates the prompt to a small context window.
    return {
        "model": model,
        "num_ctx": models.get_context_window(name),
        "extra_body": {"truncate": False},
    }


@cache
def _get_provider(name: str) -> str | None:
    try:
        return load_litellm().get_llm_provider(name)[1]
    except load_litellm().BadRequestError:
        return None


def _build_endpoint_arguments(models: Models, name: str, provider: str | None) -> dict[str, str]:
    if not models.api_base:
        if provider is None:
            raise ModelFailed(
                f"No provider is known for {name}. Write it as provider/model, or set "
                "THREADFOLD_API_BASE."
            )
        return {}
    endpoint = {"api_base": models.api_base}
    if provider is None:
        # Local servers speak OpenAI's protocol, and their models' names have no prefix.
        provider = endpoint["custom_llm_provider"] = "openai"
    # These two SDKs require an API key, even if the server does not.
    if provider in ("openai", "anthropic") and not os.environ.get(f"{provider.upper()}_API_KEY"):
        endpoint["api_key"] = "none"
    return endpoint
