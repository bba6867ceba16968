"""Measure the embedded summariser's fact retention, speed and scaling.

    uv run --group benchmarks python benchmarks/summaries.py DATA_DIRECTORY

The directory has beam.jsonl, locomo.jsonl, qmsum.jsonl, agents.jsonl and crosswoz.jsonl: one
conversation a line, with `messages` and `probes` (see retention.py). In changes.jsonl, each has
`changes` (`old` and `new`) and `facts` instead. Threadfold is measured through its API.
"""

import argparse
import json
import re
import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import accumulate, cycle
from pathlib import Path
from statistics import median

import baselines
import matplotlib.pyplot as plt
import psutil
import retention
from harness import agent_run, run_sqlite_server
from threadfold.core.tokens import count_tokens

DATA_SETS = {
    "beam": "BEAM (assistant)",
    "locomo": "LoCoMo (friends)",
    "qmsum": "QMSum (meetings)",
    "agents": "Coding agents",
    "crosswoz": "CrossWOZ (Chinese)",
}
THREADFOLD, USER_ONLY, LSA = "Threadfold", "The user's messages alone", "sumy LSA"
BASELINES = {
    "The last messages": baselines.build_tail_baseline,
    USER_ONLY: baselines.build_user_only_baseline,
    LSA: baselines.build_lsa_baseline,
}
COLOURS = {
    THREADFOLD: "#2456d6",
    USER_ONLY: "#3f9b6e",
    LSA: "#d9822b",
    "The last messages": "#888888",
}
# BEAM's chats (about 130,000 tokens) have absolute limits. The others have percentage limits.
TOKEN_LIMITS, PERCENT_LIMITS = (2000, 4000, 8000), (10, 20, 40)
SIZES = {"SMALL": 0.3, "MEDIUM": 0.5}
PLOT_PATH = Path(__file__).parent.parent / "docs" / "retention.svg"
POLL_SECONDS, AUTO_COMPACTION_TIMEOUT_SECONDS = 0.02, 1
IGNORED_CHARACTERS = re.compile(r"[\s*_`#]")

START = """mutation($id: ID!, $tokens: Int!) {
  startCompaction(conversationId: $id, input: {maxTokens: $tokens, model: "embedded"}) { id } }"""
PROGRESS = "subscription($id: ID!) { compactionProgress(id: $id) { stage } }"
RESULT = "query($id: ID!) { compaction(id: $id) { summary fidelity { total } error { message } } }"
CANCEL = "mutation($id: ID!) { cancelCompaction(id: $id) { id } }"


def store_conversation(api, messages):
    return api.create(messages, tokenBudget=10_000_000)


def time_compaction(api, conversation, tokens):
    """Return a summary of at most `tokens`, and the seconds taken, including fidelity."""
    started = time.perf_counter()
    compaction = api(START, id=conversation, tokens=tokens)["id"]
    with api.subscribe(PROGRESS, id=compaction) as events:
        next(event for event in events if event["stage"] == "FINISHED")
    result = api(RESULT, id=compaction)
    seconds = time.perf_counter() - started
    assert result["summary"] and count_tokens(result["summary"]) <= tokens, result["error"]
    api(CANCEL, id=compaction)
    return result["summary"], seconds


def make_api_method(api):
    def build_summarizer(messages):
        conversation = store_conversation(api, messages)
        return lambda tokens: time_compaction(api, conversation, tokens)[0]

    return build_summarizer


def get_limits(name):
    return TOKEN_LIMITS if name == "beam" else PERCENT_LIMITS


def count_retained_probes(build_summarizer, name, conversations):
    """Return, for each limit, the (retained, answerable) probe counts of each conversation."""
    scores = {limit: [] for limit in get_limits(name)}
    for conversation in conversations:
        summarize_within = build_summarizer(conversation["messages"])
        probes = retention.list_answerable_probes(conversation)
        size = count_tokens(retention.render_transcript(conversation["messages"]))
        for limit, limit_scores in scores.items():
            text = summarize_within(limit if name == "beam" else size * limit // 100)
            limit_scores.append(
                (sum(retention.is_probe_retained(probe, text) for probe in probes), len(probes))
            )
    return scores.values()


def compute_retention_percent(scores):
    return 100 * sum(kept for kept, _ in scores) / sum(total for _, total in scores)


def measure_retention(api, data):
    """Measure retention. Even-indexed conversations tuned the weights; odd ones are held out."""
    results = {name: {} for name in DATA_SETS}
    for name, method_results in results.items():
        print(
            f"{name}: percent of probes kept at {get_limits(name)}, of all and of the held-out half"
        )
        for label, build_summarizer in {**BASELINES, THREADFOLD: make_api_method(api)}.items():
            # LSA takes minutes for one of BEAM's chats.
            if (name, label) != ("beam", LSA):
                scores = count_retained_probes(build_summarizer, name, data[name])
                method_results[label] = [
                    compute_retention_percent(limit_scores) for limit_scores in scores
                ]
                held_out = [
                    round(compute_retention_percent(limit_scores[1::2])) for limit_scores in scores
                ]
                print(
                    f"  {label:26} {list(map(round, method_results[label]))} {held_out}", flush=True
                )
    return results


def count_retained_changes(chat, text):
    """Count the updated values, stale-only values and unchanged facts of `chat` in `text`."""

    normalized_text = IGNORED_CHARACTERS.sub("", text.lower())

    def contains_phrase(phrase):
        return IGNORED_CHARACTERS.sub("", phrase.lower()) in normalized_text

    return (
        sum(contains_phrase(change["new"]) for change in chat["changes"]),
        sum(
            contains_phrase(change["old"]) and not contains_phrase(change["new"])
            for change in chat["changes"]
        ),
        sum(map(contains_phrase, chat["facts"])),
    )


def measure_changes(api, chats):
    print("changes: kept, stale and lasting facts, of all and of the held-out half")
    for size, max_ratio in SIZES.items():
        scores = {THREADFOLD: [], USER_ONLY: []}
        for chat in chats:
            compaction = api.compact(
                store_conversation(api, chat["messages"]), size=size, model="embedded"
            )
            baseline = baselines.build_user_only_baseline(chat["messages"])(
                int(max_ratio * compaction["tokensBefore"])
            )
            scores[THREADFOLD].append(count_retained_changes(chat, compaction["summary"]))
            scores[USER_ONLY].append(count_retained_changes(chat, baseline))
        for label, counts in scores.items():
            totals = ([*map(sum, zip(*subset, strict=True))] for subset in (counts, counts[1::2]))
            print(f"  {size:6} {label:26}", *totals, flush=True)


def measure_agent(api):
    """Measure retention in the last prompt of a long agent run with auto-compaction."""
    conversation, edited = api.create(tokenBudget=32_000, autoCompaction={}), set()
    for step in agent_run.steps():
        api.append(conversation, step, fields="id")
        function = step[-2]["tool_calls"][0]["function"]
        if function["name"] == "edit_file":
            edited.add(json.loads(function["arguments"])["path"])
        wait_for_auto_compaction(api, conversation)
    prompt = retention.render_transcript(api.get_prompt(conversation))
    compactions = api.get_conversation(conversation, "compactions { totalCount }")["compactions"]
    print(
        f"agent: after {compactions['totalCount']} compactions, "
        f"{sum(note in prompt for note in agent_run.NOTES.values())} of {len(agent_run.NOTES)} "
        f"notes and {sum(f'edit_file(path={path}' in prompt for path in edited)} of {len(edited)} "
        "edited files"
    )


def wait_for_auto_compaction(api, conversation):
    """Wait for a due compaction. The timeout is short, because the server may be backing off."""
    deadline = time.monotonic() + AUTO_COMPACTION_TIMEOUT_SECONDS
    while api.get_context(conversation, "shouldCompact")["shouldCompact"]:
        if time.monotonic() > deadline:
            break
        time.sleep(POLL_SECONDS)


def make_chat_with_tokens(conversations, tokens):
    """Return about `tokens` tokens of `conversations`, renaming the speakers on each repetition."""
    messages = [message for conversation in conversations for message in conversation["messages"]]
    sizes = [count_tokens(f"{message['name']}: {message['content']}\n") for message in messages]
    ends = list(accumulate(sizes * (tokens // sum(sizes) + 1)))
    return [
        {**message, "name": message["name"] + "abcdefghijklmnop"[index // len(messages)].strip("a")}
        for index, message in zip(range(bisect_left(ends, tokens)), cycle(messages))
    ]


def measure_speed(api, chats):
    threadfold_times, lsa_times = [], []
    for first in range(len(chats)):
        messages = make_chat_with_tokens(chats[first:] + chats[:first], 20_000)
        threadfold_times.append(time_compaction(api, store_conversation(api, messages), 4000)[1])
        started = time.perf_counter()
        baselines.build_lsa_baseline(messages)(4000)
        lsa_times.append(time.perf_counter() - started)
    print(
        f"20,000 tokens, median of {len(threadfold_times)} texts: {median(threadfold_times):.3f} s "
        f"(the server's first: {threadfold_times[0]:.3f} s), sumy LSA {median(lsa_times):.3f} s, "
        f"{median(lsa_times) / median(threadfold_times):.1f} times faster",
        flush=True,
    )


def get_rss_bytes(process):
    """Return the RSS of `process` and its children, which generate the larger summaries."""
    return sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])


def measure_size(chats, tokens):
    """Return the seconds and additional megabytes for one compaction on a warmed-up server."""
    with run_sqlite_server() as server:
        api, process = server.create_client(), psutil.Process(server.process.pid)
        time_compaction(api, store_conversation(api, make_chat_with_tokens(chats, 50_000)), 400)
        conversation = store_conversation(api, make_chat_with_tokens(chats, tokens))
        memory, latencies = [get_rss_bytes(process)], []
        with ThreadPoolExecutor(1) as executor:
            compaction = executor.submit(time_compaction, api, conversation, tokens // 5)
            while wait([compaction], POLL_SECONDS).not_done:
                memory.append(get_rss_bytes(process))
                started = time.perf_counter()
                api.create()
                latencies.append(time.perf_counter() - started)
        _, seconds = compaction.result()
    megabytes = (max(memory) - memory[0]) / 1e6
    print(
        f"{tokens:,} tokens: {seconds:.2f} s, {megabytes:.0f} MB more memory; a write meanwhile: "
        f"median {median(latencies) * 1000:.0f} ms, slowest {max(latencies) * 1000:.0f} ms"
    )
    return seconds, megabytes


def measure_scaling(chats):
    small, large = measure_size(chats, 100_000), measure_size(chats, 1_000_000)
    print(f"Ratios: time {large[0] / small[0]:.1f}, memory {large[1] / small[1]:.1f}", flush=True)


def plot_results(results):
    plt.rcParams.update({"svg.hashsalt": "threadfold", "svg.fonttype": "none"})
    figure, panels = plt.subplots(
        1, len(results), figsize=(11, 3.3), sharey=True, layout="constrained"
    )
    for panel, (name, methods) in zip(panels, results.items(), strict=True):
        limits = get_limits(name)
        for label, percentages in methods.items():
            style = {"color": COLOURS[label], "lw": 2.5 if label == THREADFOLD else 1.3, "ms": 4}
            panel.plot(limits, percentages, "o-", label=label, **style)
        unit = "Tokens kept" if name == "beam" else "Tokens kept (%)"
        panel.set(title=DATA_SETS[name], xticks=limits, ylim=(0, 103), xlabel=unit)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", alpha=0.25)
    panels[0].set_ylabel("Facts kept (%)")
    figure.legend(
        *panels[1].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    figure.savefig(PLOT_PATH, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--only", choices=["speed", "scaling", "retention", "changes", "agent"])
    options = parser.parse_args()
    data = {
        name: list(
            map(json.loads, (options.data_directory / f"{name}.jsonl").read_bytes().splitlines())
        )
        for name in [*DATA_SETS, "changes"]
    }
    if options.only in (None, "speed"):
        with run_sqlite_server() as server:
            measure_speed(server.create_client(), data["locomo"])
    if options.only in (None, "scaling"):
        measure_scaling(data["locomo"])
    if options.only in (None, "retention"):
        with run_sqlite_server() as server:
            plot_results(measure_retention(server.create_client(), data))
    if options.only in (None, "changes"):
        with run_sqlite_server() as server:
            measure_changes(server.create_client(), data["changes"])
    if options.only in (None, "agent"):
        with run_sqlite_server() as server:
            measure_agent(server.create_client())


if __name__ == "__main__":
    main()
