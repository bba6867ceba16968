"""The request rules of each model family. A model name belongs to the first matching family."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from ..formats.items import CHAT, RESPONSES

# Satisfies both OpenAI's length limit and Anthropic's character set.
PORTABLE_CALL_ID = r"[a-zA-Z0-9_-]{1,40}"
_ANY_CALL_ID = r"(?s).+"


class ModelFamily(NamedTuple):
    # Matched anywhere in the model's name.
    pattern: str
    # The token count multiplier: the family's maximum tokens for each o200k token.
    token_multiplier: float = 1.25
    # The chat template may reject consecutive messages of one role, or a user message after a tool.
    requires_alternating_roles: bool = True
    # Only the standard message fields are accepted, and no inline files.
    uses_mistral_rules: bool = False
    # Call ids must be unique and match this pattern. If it is None, they are sent unchanged.
    call_id_pattern: str | None = None
    # A call's arguments must be a JSON object.
    requires_json_arguments: bool = True
    # The provider or LiteLLM reads `thinking_blocks` and `cache_control`.
    accepts_claude_fields: bool = True
    # An image with `detail: "low"` costs fewer tokens.
    supports_low_detail: bool = True
    # The provider caches a prompt only at explicit cache breakpoints.
    requires_cache_breakpoints: bool = False
    # In the chat format, a tool result may contain images (OpenHands/OpenHands 7700).
    accepts_tool_images: bool = False
    # Tool calls are rejected without the `reasoning_content` that was generated with them.
    requires_reasoning: bool = False
    # The message fields that the provider rejects.
    rejected_fields: tuple[str, ...] = ()
    # A prompt may end with an assistant message.
    accepts_prefill: bool = True
    # The request formats that accept a developer message in the middle of the dialogue.
    inline_instruction_formats: tuple[str, ...] = (RESPONSES,)


_LOCAL_PROVIDER_PATTERN = r"^(ollama|hosted_vllm|vllm|lm_studio|llamafile)"
_CLAUDE = ModelFamily(
    "",
    requires_alternating_roles=False,
    call_id_pattern=PORTABLE_CALL_ID,
    supports_low_detail=False,
    requires_cache_breakpoints=True,
    accepts_tool_images=True,
    accepts_prefill=False,
)
_OPENAI = ModelFamily(
    "",
    requires_alternating_roles=False,
    call_id_pattern=PORTABLE_CALL_ID,
    requires_json_arguments=False,
    accepts_claude_fields=False,
    inline_instruction_formats=(CHAT, RESPONSES),
)
_GEMINI = ModelFamily("", call_id_pattern=_ANY_CALL_ID, accepts_tool_images=True)

# The provider is unknown, so the application's provider-specific fields are preserved.
NO_MODEL = ModelFamily(
    "",
    1,
    requires_alternating_roles=False,
    call_id_pattern=_ANY_CALL_ID,
    requires_json_arguments=False,
    accepts_tool_images=True,
)
FAMILIES = (
    # The rules are those of mistral-common's validators. The measured multiplier on JSON is 1.34.
    ModelFamily(
        r"mistral|mixtral|ministral|codestral|devstral|magistral|pixtral|voxtral",
        1.35,
        uses_mistral_rules=True,
        call_id_pattern=r"[a-zA-Z0-9]{9}",
        accepts_claude_fields=False,
        accepts_prefill=False,
        inline_instruction_formats=(),
    ),
    # OpenAI's open models use o200k, but other providers serve them (huggingface.co/openai).
    ModelFamily(r"gpt-oss", 1),
    # A local model's template is unknown, regardless of its name (vllm-project/vllm 6862).
    ModelFamily(_LOCAL_PROVIDER_PATTERN),
    # Claude 4.6 and later reject a prefill.
    _CLAUDE._replace(
        pattern=r"claude-(instant|v?[1-3]\b|([a-z]+-)?4\b(?![-.][6-9]\b))", accepts_prefill=True
    ),
    # Up to 4.6, the multiplier is 1.00 to 1.23 according to `ctok`, an unofficial counter.
    _CLAUDE._replace(
        pattern=r"claude-(instant|v?[1-3]\b|4\b(?![-.][7-9]\b)|[a-z]+-4\b(?![-.][7-9]\b))"
    ),
    # From Opus 4.7, the multiplier is 1.40 on prose and 1.65 on Python.
    _CLAUDE._replace(pattern=r"claude", token_multiplier=1.65),
    # GPT-3 and GPT-4 use cl100k, and later models use o200k (tiktoken's `model.py`).
    _OPENAI._replace(pattern=r"(^|[/:])gpt-(3|4(?![o.]))"),
    _OPENAI._replace(pattern=r"(^|[/:])((chat)?gpt-\d|o\d\b|codex-)", token_multiplier=1),
    # A call must follow a user message or a result (google-gemini/gemini-cli 11814). Not measured.
    _GEMINI._replace(pattern=r"gemini-([12]\.|3-|3\.1-)"),
    # Later models reject a prefill (ai.google.dev/gemini-api/docs/latest-model).
    _GEMINI._replace(pattern=r"gemini", accepts_prefill=False),
    # Both require the reasoning of a tool loop in their thinking modes. Not measured.
    ModelFamily(r"deepseek|kimi|moonshot", requires_reasoning=True),
    # The name of a deployment or a profile does not identify the model.
    ModelFamily(r"^(azure|bedrock)/", call_id_pattern=PORTABLE_CALL_ID),
    # The templates of Gemma and Qwen, and Bedrock's Converse, restrict role order. Not measured.
    ModelFamily(""),
)
# The rules that apply to every model of a provider.
_PROVIDER_RULES: dict[str, dict[str, Any]] = {
    # anomalyco/opencode 33413
    r"^(cerebras|groq)/": {"rejected_fields": ("reasoning_content",)},
    _LOCAL_PROVIDER_PATTERN: {"accepts_prefill": True, "inline_instruction_formats": ()},
}


@lru_cache(maxsize=256)
def get_model_family(model: str | None) -> ModelFamily:
    if not model:
        return NO_MODEL
    name = model.lower()
    family = next(family for family in FAMILIES if re.search(family.pattern, name))
    for pattern, rules in _PROVIDER_RULES.items():
        if re.search(pattern, name):
            family = family._replace(**rules)
    return family
