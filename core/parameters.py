"""The allowlist and filters for Chat Completions parameters that are forwarded to a provider."""

import re
from collections.abc import Mapping
from typing import Any

_NUMBER = (int, float)
# These have a checked type, and LiteLLM translates them for each provider.
KNOWN_PARAMETERS: dict[str, type | tuple[type, ...]] = {
    "tools": list,
    "tool_choice": (str, dict),
    "parallel_tool_calls": bool,
    "response_format": dict,
    "temperature": _NUMBER,
    "top_p": _NUMBER,
    "frequency_penalty": _NUMBER,
    "presence_penalty": _NUMBER,
    "seed": int,
    "stop": (str, list),
    "logit_bias": dict,
    "logprobs": bool,
    "top_logprobs": int,
    "prediction": dict,
    "reasoning_effort": str,
    "verbosity": str,
    "service_tier": str,
    "web_search_options": dict,
    "prompt_cache_key": str,
    "prompt_cache_retention": str,
    "user": str,
    "safety_identifier": str,
    # Those of other providers, and of local servers.
    "thinking": dict,
    "top_k": int,
    "min_p": _NUMBER,
    "repetition_penalty": _NUMBER,
}
# These would replace the model, the prompt, the tools or the limits, in some provider's protocol.
_RESERVED_NAME = re.compile(
    r"models?|model_id|route|preset|fallbacks|deployment_id|organization|project"
    r"|messages|contents|input|prompt|system|system_instruction|instructions|(chat_)?template"
    r"|tools|tool_config|functions|function_call|modalities|audio|stream|stream_options"
    r"|n|best_of|max_(completion_|output_|new_)?tokens|(n|num)_predict|num_ctx|truncate(_.*)?"
    r"|options|keep_alive|generation_config|inference_config|additional_model_request_fields"
    r"|metadata|timeout|id|text|context|suffix|prefix"
)
# At any depth, these name an address, a credential or state that the provider stores.
_PRIVILEGED_NAME = re.compile(
    r"(.*_)?(ur[il]s?|endpoints?|host|proxy|webhooks?|callbacks?|api_base|servers?)"
    r"|(.*_)?(api_?key|key|secret|password|credentials?|auth|authorization|headers?|cookies?)"
    r"|((.*_)?(access|auth|api|session|bearer|refresh|id|hf)_)?token"
    r"|(aws|azure|vertex|litellm)_.*"
    r"|background|cached_content|data_sources|(.*_)?logits?_processors?"
    r"|(.*_)?(response|chat|assistant|agent|cache|prompt|model|tool)_names?"
    # An id refers to something that is stored, unless it is the id of a token.
    r"|.+(?<!token)(?<!tokens)_(uu)?ids?"
)
# At any depth, a name with one of these words refers to stored state, a file or an adapter.
_RESOURCE_WORD = re.compile(
    r"(session|thread|conversation|interaction|container|store|collection|slot|user|account"
    r"|tenant|workspace|namespace|dataset|corpus|bucket|attachment|file|filename|filepath|path"
    r"|dir|folder|lora|adapter|checkpoint)s?|memory|memories|directory|directories|knowledge"
    r"|storage|kv|peft"
)
# At any depth, text or an array under a name with one of these words would become prompt content.
# A switch or a number, such as `add_generation_prompt`, would not.
_PROMPT_WORD = re.compile(
    r"(prompt|input|message|instruction|document|template|tool|embed|embedding|image|video)s?"
    r"|system|history|preamble|audio"
)
# A name that ends with one of these words configures the prompt, as `chat_template_kwargs` does.
_OPTION_WORDS = ("kwargs", "mode", "format")
_ADDRESS = re.compile(r"\s*[a-z][a-z0-9+.-]{0,30}://", re.IGNORECASE)
_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")
_WORD = re.compile(r"[a-z]+")
# Anthropic's name for a limit on reasoning tokens, and OpenRouter's.
_THINKING_BUDGET_FIELDS = {"thinking": "budget_tokens", "reasoning": "max_tokens"}


def select_unknown_parameters(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters outside `KNOWN_PARAMETERS` that may be forwarded to the provider."""
    return {
        name: value
        for name, value in body.items()
        if value is not None and name not in KNOWN_PARAMETERS
        if not (_RESERVED_NAME.fullmatch(_to_snake_case(name)) or _is_privileged_field(name, value))
    }


def _to_snake_case(name: str) -> str:
    return _WORD_BOUNDARY.sub("_", name).lower()


def _is_privileged_field(name: str, value: Any) -> bool:
    snake_case = _to_snake_case(name)
    # The name is also split without its case boundaries, which would cut "LoRA" in two.
    words = _WORD.findall(f"{name.lower()} {snake_case}")
    if _PRIVILEGED_NAME.fullmatch(snake_case) or any(map(_RESOURCE_WORD.fullmatch, words)):
        return True
    is_content = isinstance(value, str | list | dict) and not snake_case.endswith(_OPTION_WORDS)
    return (is_content and any(map(_PROMPT_WORD.fullmatch, words))) or _is_privileged(value)


def _is_privileged(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_ADDRESS.match(value))
    if isinstance(value, list):
        return any(map(_is_privileged, value))
    if not isinstance(value, dict):
        return False
    is_schema = value.get("type") == "object" or "$schema" in value
    # A JSON Schema describes the answer, so its property names and `$schema` grant nothing.
    return any(
        _is_privileged_field(name, item)
        for name, item in value.items()
        if not (is_schema and name in ("properties", "$defs", "definitions", "$schema", "$id"))
    )


def get_thinking_budget(parameters: Mapping[str, Any]) -> int:
    """Return the reasoning token budget in `parameters`, or 0 if none is specified."""
    for name, field in _THINKING_BUDGET_FIELDS.items():
        value = parameters.get(name)
        if isinstance(value, dict) and type(budget := value.get(field)) is int:
            return max(budget, 0)
    return 0


def replace_thinking_budget(parameters: Mapping[str, Any], budget: int) -> dict[str, Any]:
    return dict(parameters) | {
        name: parameters[name] | {field: budget}
        for name, field in _THINKING_BUDGET_FIELDS.items()
        if isinstance(parameters.get(name), dict) and field in parameters[name]
    }
