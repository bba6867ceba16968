"""The selection of unknown request parameters that may reach a provider."""

import pytest
from threadfold.core.parameters import select_unknown_parameters

STORED_STATE = """session_params memory_id tool_ids user_config previous_response_id cachedContent
knowledgeBase thread vector_store_ids kv_transfer_params id_slot agent_name workspace doc_uuid"""
FILES_AND_ADAPTERS = """lora_path lora LoRA loraAdapters adapter_name grammar_file slot_save_path
cache_dir checkpoint attachments custom_logit_processor logits_processors"""
SUBSTITUTE_PROMPTS = """input_ids input_embeds prompt_embeds prompt_token_ids system_prompt
negativePrompt chat_history documents image_data chat_template extra.messages"""


@pytest.mark.parametrize(
    "name", f"{STORED_STATE} {FILES_AND_ADAPTERS} {SUBSTITUTE_PROMPTS}".split()
)
@pytest.mark.parametrize("value", ["x", [1, 2], {"a": 1}])
def test_state_file_adapter_and_prompt_parameters_are_dropped_at_any_depth(name, value):
    body = {name: value, "vendor": {"items": [{name: value}]}, "typical_p": 0.9}
    assert select_unknown_parameters(body) == {"typical_p": 0.9}


def test_a_flag_that_enables_stored_state_is_dropped():
    body = {"store": True, "use_memory": True, "features": {"memory": True}}
    assert select_unknown_parameters(body) == {}


def test_sampling_and_template_parameters_are_forwarded():
    body = {
        "chat_template_kwargs": {"enable_thinking": False, "reasoning_effort": "low"},
        "stop_token_ids": [2],
        "allowed_token_ids": [5, 6],
        "eos_token_id": 2,
        "add_generation_prompt": True,
        "continue_final_message": False,
        "cache_prompt": True,
        "prompt_logprobs": 1,
        "prompt_mode": "reasoning",
        "bad_words": ["file"],
        "min_tokens": 4,
        "dry_sequence_breakers": ["\n"],
        "reasoning": {"effort": "high"},
        "provider": {"order": ["a", "b"]},
        "google": {"thinking_config": {"include_thoughts": True}},
        "guided_json": {"type": "object", "properties": {"file_path": {"type": "string"}}},
    }
    assert select_unknown_parameters(body) == body
