"""Tests that run the examples in docs/python-client.md and docs/agents.md unmodified."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.agents import TELEMETRY_OFF
from support.model_server import Reply, get_prompt_text

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


@pytest.fixture
def run_example(api, model, monkeypatch):
    """Return a function that runs the first Python example after a heading of a page."""
    environment = TELEMETRY_OFF | {
        "THREADFOLD_URL": api.url,
        "THREADFOLD_KEY": api.key,
        "OPENAI_BASE_URL": model.url,
        "OPENAI_API_KEY": "none",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)

    def run_example(file_name, heading):
        page = (DOCS_DIRECTORY / file_name).read_text("utf-8")
        example = re.search(rf"# {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]
        # `run_sync` leaves an event loop set on its thread, so the example gets its own thread.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(exec, example, {}).result()

    return run_example


def test_client_example_prints_progress_and_a_summary(run_example, capsys):
    run_example("python-client.md", "The Python client")
    assert re.search("FINISHED 1.*<summary.*Which parcels", capsys.readouterr().out, re.DOTALL)


@pytest.mark.parametrize("heading", ["OpenAI Agents SDK", "LangChain and LangGraph", "Pydantic AI"])
def test_agent_example_keeps_history_between_runs(heading, run_example, model, capsys, monkeypatch):
    if "SDK" in heading:
        # The mock model server does not implement the Responses API.
        monkeypatch.setattr("agents.models._openai_shared._use_responses_by_default", False)
    model.script = lambda request: Reply("Hi.")
    run_example("agents.md", heading)
    run_example("agents.md", heading)
    assert capsys.readouterr().out == "Hi.\nHi.\n"
    assert re.findall(r"Hello|Hi\.", get_prompt_text(model.requests[1])) == [
        "Hello",
        "Hi.",
        "Hello",
    ]
    assert [tool["function"]["name"] for tool in model.requests[1]["tools"]] == ["search_history"]
