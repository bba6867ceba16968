import pytest
from threadfold.core.reasoning import strip_inline_reasoning


@pytest.mark.parametrize(
    "text",
    [
        "<think>\nDock 9?\n</think>\n\nDock 1.",
        "\n <THINKING>Dock 9?</THINKING>Dock 1.",
        "<reasoning>Dock 9?</reasoning> <thought>Dock 8?</thought> Dock 1.",
        "[THINK]Dock 9?[/THINK]Dock 1.",
        "◁think▷Dock 9?◁/think▷Dock 1.",
        "<|channel|>analysis<|message|>Dock 9?<|end|><|channel|>final<|message|>Dock 1.",
        "Dock 9?\n</think>\n\nDock 1.",
        "Dock 9? No.</think>Dock 1.",
        "Dock 9? No. </think> Dock 1.",
        "Dock 9 or not </think>\nDock 1.",
        "They wrote <think> once. Dock 9?\n</think>\nDock 1.",
        "Dock 1.\n<think>Or dock 9",
        "Dock 1. <think>Or dock 9?</think>",
        "<think>An open fence:\n```\nDock 9?</think>Dock 1.",
        "<think>They wrote `</think>`. Dock 9?</think>Dock 1.",
        "<think></think>Dock 1.",
    ],
)
def test_stripping_inline_reasoning_leaves_only_the_answer(text):
    assert strip_inline_reasoning(text) == "Dock 1."


def test_truncated_reasoning_leaves_no_answer():
    assert strip_inline_reasoning("<think>\nDock 9? No, wait") == ""


@pytest.mark.parametrize(
    "text",
    [
        "  No tags.\n",
        "The format is:\n```xml\n<think>\nsteps\n</think>\n```\nParse it.",
        "~~~\n</think>\n~~~",
        "A truncated block:\n```\n<think>",
        "Split at `</think>`, and drop `<think>`.",
        "Qwen writes between <think> and </think> tags.",
        "Its reasoning ends with </think>, and the answer follows.",
        "It writes <think>steps</think> first.",
        'Split at "</think>" first.',
        "For example:\n\n    <think>\n    steps\n    </think>",
    ],
)
def test_a_literal_tag_is_text(text):
    assert strip_inline_reasoning(text) == text
    assert strip_inline_reasoning(f"<think>Hm.</think>\n{text}") == text.strip()
