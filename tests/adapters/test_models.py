import subprocess
import sys

import pytest
from threadfold.adapters.models import Models
from threadfold.core.errors import NoModel


def test_the_budget_is_the_window_minus_the_reply_tokens():
    assert Models().get_token_budget("gpt-4o") == 128_000 - 8192
    assert Models().get_reply_tokens("gpt-4o") == 8192


def test_a_model_with_another_tokenizer_has_a_token_margin():
    assert Models().get_token_budget("claude-haiku-4-5") == round((200_000 - 25_000) * 0.8)
    assert Models().get_token_budget("gpt-4") == round((8192 - 2048) * 0.8)


@pytest.mark.parametrize("name", ["openai/gpt-4o", "anthropic/claude-haiku-4-5"])
def test_the_provider_prefix_is_optional(name):
    models, bare = Models(), name.partition("/")[2]
    assert models.get_token_budget(name) == models.get_token_budget(bare) != 128_000
    assert models.get_input_price(name) == models.get_input_price(bare)


@pytest.mark.parametrize("name", [None, "", "/", "ours/own", "sample_spec", "dall-e-3"])
def test_an_unknown_model_has_the_standard_budget_and_no_price(name):
    assert (Models().get_token_budget(name), Models().get_input_price(name)) == (128_000, None)


def test_an_omitted_model_name_selects_the_default_model():
    models = Models("gpt-4o")
    assert models.require_model(None) == "gpt-4o"
    assert models.get_token_budget(None) == models.get_token_budget("gpt-4o")
    assert models.get_input_price(None) == 2.5e-6


def test_the_window_setting_covers_the_default_and_other_unknown_configured_models():
    models = Models("gpt-4", ["openai/local", "gpt-4o"], window=4000)
    assert models.get_token_budget("gpt-4") == models.get_token_budget("openai/local") == 2400
    assert models.get_reply_tokens("openai/local") == 1000
    assert models.get_token_budget("gpt-4o") == Models().get_token_budget("gpt-4o")
    assert models.get_token_budget("openai/unlisted") == 128_000


def test_a_reasoning_model_gets_more_reply_tokens_and_a_setting_overrides_them():
    assert Models().get_reply_tokens("o3") == 25_000
    models = Models("o3", ["gpt-4o", "azure/ours"], reply_tokens=40_000)
    assert [models.get_reply_tokens(name) for name in models.names] == [40_000, 16_384, 40_000]
    assert models.get_token_budget("o3") == 200_000 - 40_000
    assert Models("ours", window=32_000, reply_tokens=40_000).get_reply_tokens("ours") == 16_000


def test_only_listed_models_are_called():
    models = Models("a", ["b", "a"])
    assert models.names == ["a", "b"]
    assert models.require_model("b") == "b"
    with pytest.raises(NoModel, match=r"'gpt-4o'.*a, b.*THREADFOLD_MODELS"):
        models.require_model("gpt-4o")
    with pytest.raises(NoModel, match="`model` is missing"):
        Models(None, ["b"]).require_model(None)
    with pytest.raises(NoModel, match="Set THREADFOLD_MODEL"):
        Models().require_model(None)


def test_budgets_do_not_import_litellm():
    code = (
        "import sys, threadfold.adapters.llm as llm; llm.Models().get_token_budget('gpt-4o');"
        "print('litellm' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
