"""Compare Threadfold's turns with those of its peers. Every returned prompt is verified.

    uv run --group peers --group benchmarks python benchmarks/speed.py [--plot FILE] [PART ...]

Threadfold runs with its default settings. docs/speed.md has the method and the figures.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from statistics import median
from tempfile import TemporaryDirectory

import orjson
import psutil
from harness import Postgres, Server, run_sqlite_server
from support.messages import make_tool_call, make_tool_result, make_user
from turns import TURN, ThreadfoldClient, generate_batches, run_interleaved_rounds, run_peer

CLIENT_COUNT = 16
SQLITE_PEERS = ("SQLiteSession", "LlamaIndex by key", "LlamaIndex by status", "LangGraph")
LENGTHS = (100, 1000, 10_000)
measurements = {}


@contextmanager
def start_clients(*names):
    with TemporaryDirectory() as directory, ExitStack() as stack:
        peers = [stack.enter_context(run_peer(name, f"{directory}/{name}.db")) for name in names]
        yield [ThreadfoldClient(stack.enter_context(run_sqlite_server())), *peers]


def compare_clients(title, clients, client_count, length, options):
    conversation_sets = [
        [client.create_conversation(length) for _ in range(client_count)] for client in clients
    ]
    results = run_interleaved_rounds(conversation_sets, options.rounds, options.seconds)
    return report_results(title, clients, client_count, results)


def report_results(title, clients, client_count, results):
    """Print and return each client's throughput and median latency, with Threadfold's speedup."""
    print(f"\n{title}")
    for client, (rate, ms) in zip(clients, results, strict=True):
        speedup = results[0][0] / rate if client_count > 1 else ms / results[0][1]
        print(f"  {client.name:20} {rate:7,.0f} turns/s {ms:9.2f} ms {speedup:8.2f}x")
    return dict(zip((client.name for client in clients), results, strict=True))


def measure_throughput(options):
    with start_clients(*SQLITE_PEERS) as clients:
        measurements["throughput"] = compare_clients(
            f"{CLIENT_COUNT} clients", clients, CLIENT_COUNT, 100, options
        )


def measure_latency(options):
    with start_clients(*SQLITE_PEERS) as clients:
        # All lengths are interleaved in one run, so that they are comparable with each other.
        conversation_sets = [
            [client.create_conversation(length)] for length in LENGTHS for client in clients
        ]
        results = iter(
            run_interleaved_rounds(conversation_sets, options.rounds, options.seconds / 2)
        )
    measurements["latency"] = {
        length: report_results(
            f"One client, {length:,} messages", clients, 1, [next(results) for _ in clients]
        )
        for length in LENGTHS
    }


def measure_postgresql(options):
    with (
        Postgres() as cluster,
        Server(cluster.new_database()) as server,
        run_peer("SQLAlchemySession", cluster.new_database()) as peer_client,
    ):
        for client_count in (CLIENT_COUNT, 1):
            title = f"PostgreSQL, {client_count} client(s)"
            compare_clients(
                title, [ThreadfoldClient(server), peer_client], client_count, 100, options
            )


def compare_with_plain_turn(title, client, conversation, options):
    (_, plain_ms), (_, ms) = run_interleaved_rounds(
        [[client.create_conversation(100)], [conversation]], options.rounds, options.seconds
    )
    print(
        f"\n{title}: {ms:.2f} ms, {ms / plain_ms:.2f} times a plain turn at 100 ({plain_ms:.2f} ms)"
    )


def measure_million_messages(options):
    with start_clients() as [client]:
        conversation, api = client.create_conversation(1000), client.api
        for message in api.list_messages(conversation.id, fields="id")[::200]:
            api.run_mutation("pinMessage", message["id"])
        assert api.compact(conversation.id, maxTokens=1000, autoConfirm=True)["status"] == "APPLIED"
        conversation.append_generated_messages(999_000)
        parts = api.get_context(conversation.id)["breakdown"]
        assert parts["pins"] and parts["summary"]
        compare_with_plain_turn(
            "1,000,000 messages, 5 pins and a summary", client, conversation, options
        )


def measure_recall(options):
    with start_clients() as [client]:
        conversation = client.create_conversation(100_000, recallTokens=2000)
        assert client.api.get_context(conversation.id)["breakdown"]["recall"] > 1500
        compare_with_plain_turn(
            "2,000 recalled tokens at 100,000 messages", client, conversation, options
        )


def time_request(client, request):
    body = orjson.dumps(request)
    started = time.perf_counter()
    response_body = client.post_turn(body)
    return time.perf_counter() - started, client.parse_prompt(orjson.loads(response_body))


def measure_full_window(options):
    """Time a FULL window. Each round uses new conversations, to stay near 100,000 tokens."""
    with start_clients("SQLiteSession, whole") as (threadfold, peer_client):
        times = {threadfold: [], peer_client: []}
        for _ in range(options.rounds):
            ids = {
                threadfold: threadfold.create_conversation(950, windowSize="FULL").id,
                peer_client: peer_client.create_conversation(950).id,
            }
            for turn, message in enumerate(next(generate_batches(60))):
                for client, id in ids.items():
                    request = client.make_request(id, message["content"])
                    seconds, (messages, tokens) = time_request(client, request)
                    assert len(messages) == 951 + turn and tokens > 90_000
                    times[client].append(seconds)
    results = [(1 / median(samples), median(samples) * 1000) for samples in times.values()]
    report_results("A FULL window of 100,000 tokens", list(times), 1, results)


def make_agent_step(number):
    text = " ".join(message["content"] for message in next(generate_batches(20)))
    return [make_tool_call(f"call_{number}"), make_tool_result(f"call_{number}", text)]


def measure_agent_turn(options):
    """Time turns with a FULL window, the default budget and tool results of 2,000 tokens."""
    lengths = {"All fits": 45, "100 steps, the oldest clipped": 100, "300 steps": 300}
    times = {name: [] for name in lengths}
    with start_clients() as [client]:
        for _ in range(options.rounds):
            ids = {
                name: client.api.create([make_user("Go")], windowSize="FULL") for name in lengths
            }
            for name, length in lengths.items():
                client.seed_messages(
                    ids[name], [m for number in range(length) for m in make_agent_step(number)]
                )
            for number, (name, id) in enumerate(list(ids.items()) * 12, 1000):
                request = {
                    "query": TURN,
                    "variables": {"id": id, "messages": make_agent_step(number)},
                }
                seconds, (messages, _) = time_request(client, request)
                assert ("clipped" in messages[2]["content"]) == (name != "All fits")
                times[name].append(seconds)
    print("\nAn agent's turn")
    for name, samples in times.items():
        ratio = median(samples) / median(times["All fits"])
        print(f"  {name:30} {median(samples) * 1000:6.2f} ms {ratio:6.2f}x")


def measure_startup(options):
    startup_times, import_times = [], []
    # LiteLLM would otherwise fetch its price list, and the network would be timed.
    offline = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    for _ in range(options.rounds):
        started = time.perf_counter()
        with run_sqlite_server():
            startup_times.append(time.perf_counter() - started)
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", "import litellm"], env=offline, check=True)
        import_times.append(time.perf_counter() - started)
    startup_seconds, import_seconds = median(startup_times), median(import_times)
    print(f"\nStart to healthy: {startup_seconds:.2f} s; `import litellm`: {import_seconds:.2f} s")
    with run_sqlite_server() as server:
        process = psutil.Process(server.process.pid)
        time.sleep(10)
        cpu_percent, megabytes = process.cpu_percent(10), process.memory_info().rss / 1e6
    print(f"Idle: {megabytes:.0f} MB, {cpu_percent:.1f}% of a core")


def plot_results(path):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "axes.spines.top": 0, "axes.spines.right": 0})
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    for index, (name, (rate, _)) in enumerate(measurements["throughput"].items()):
        left.bar_label(left.barh(name, rate, color=f"C{index}"), fmt="{:,.0f}", padding=3)
        times = [measurements["latency"][length][name][1] for length in LENGTHS]
        right.loglog(LENGTHS, times, "o-", color=f"C{index}", label=name)
    left.invert_yaxis()
    left.margins(x=0.15)
    left.set(title=f"Turns a second, {CLIENT_COUNT} clients")
    right.set(title="Median turn, one client", xlabel="Messages stored", ylabel="ms")
    right.set_xticks(LENGTHS, [f"{length:,}" for length in LENGTHS])
    right.yaxis.set_major_formatter("{x:g}")
    right.minorticks_off()
    figure.savefig(path, metadata={"Date": None})


PARTS = {
    "throughput": measure_throughput,
    "latency": measure_latency,
    "postgresql": measure_postgresql,
    "million": measure_million_messages,
    "recall": measure_recall,
    "full": measure_full_window,
    "agent": measure_agent_turn,
    "start": measure_startup,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compare Threadfold's turns with its peers'.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5, help="per server and round")
    parser.add_argument("--plot", metavar="FILE", help="needs throughput and latency")
    options = parser.parse_args()
    for name in options.parts or PARTS:
        PARTS[name](options)
    if options.plot:
        plot_results(options.plot)
