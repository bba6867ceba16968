"""Check many open subscriptions under a steady load of turns and compactions."""

import asyncio
import json
import resource
import time
from contextlib import AsyncExitStack
from itertools import count
from statistics import median

import psutil
from scenario_context import TIMEOUT_SECONDS, Server, make_messages, wait_for_final_status
from websockets.asyncio.client import connect

_SUBSCRIBERS_PER_CONVERSATION = 10
_TURNS_PER_SECOND = 10
_TURNS_BETWEEN_COMPACTIONS = 50
_MAX_MEMORY_GROWTH = 1.1
_SENTINEL_TEXT = "That is all."
_CHANGES = "subscription ($id: ID!) { conversationChanged(id: $id) { kind messages { content } } }"
# Three compactions start together, so that some are queued.
_COMPACT = (
    "mutation ($id: ID!) {"
    + "".join(f"{alias}: startCompaction(conversationId: $id) {{ id }} " for alias in "abc")
    + "}"
)


async def _open_subscription(stack, api, id):
    url = f"ws{api.url.removeprefix('http')}/graphql"
    options = {"subprotocols": ["graphql-transport-ws"], "proxy": None, "ping_interval": None}
    socket = await stack.enter_async_context(connect(url, open_timeout=TIMEOUT_SECONDS, **options))
    headers = {"Authorization": f"Bearer {api.key}"}
    await socket.send(json.dumps({"type": "connection_init", "payload": headers}))
    await socket.recv()
    operation = {"query": _CHANGES, "variables": {"id": id}}
    await socket.send(json.dumps({"type": "subscribe", "id": "1", "payload": operation}))
    await socket.recv()
    return socket


async def _collect_added_texts(socket):
    texts = []
    while _SENTINEL_TEXT not in texts[-1:]:
        change = json.loads(await socket.recv())["payload"]["data"]["conversationChanged"]
        if change["kind"] == "MESSAGES_ADDED":
            texts += [message["content"] for message in change["messages"]]
    return texts


def _generate_load(api, sent, seconds, process):
    """Run turns for `seconds`, and return the RSS of `process` in megabytes after each turn."""

    def append_messages(id, messages):
        api.append(id, messages, fields="id")
        sent[id] += [message["content"] for message in messages]

    ids, rss_samples, started = list(sent), [], None
    for turn in count():
        id = ids[turn % len(ids)]
        append_messages(id, make_messages(4, f"Turn {turn}, note"))
        api.get_prompt(id)
        if turn % _TURNS_BETWEEN_COMPACTIONS == 0:
            jobs = [job["id"] for job in api(_COMPACT, id=id).values()]
            assert {wait_for_final_status(api, job) for job in jobs} == {"READY"}
            api.run_mutation("confirmCompaction", jobs[0])
        rss_samples.append(process.memory_info().rss / 1e6)
        started = started or time.monotonic()
        if time.monotonic() - started > seconds and turn >= 10:
            break
        time.sleep(max(0, started + turn / _TURNS_PER_SECOND - time.monotonic()))
    for id in ids:
        append_messages(id, [{"role": "user", "content": _SENTINEL_TEXT}])
    return rss_samples


async def _check_subscriptions(scenario, server, subscription_count, seconds):
    api = server.create_client()
    sent = {api.create(): [] for _ in range(subscription_count // _SUBSCRIBERS_PER_CONVERSATION)}
    subscribed_ids = [*sent] * _SUBSCRIBERS_PER_CONVERSATION
    async with AsyncExitStack() as stack:
        readers = [
            asyncio.create_task(_collect_added_texts(await _open_subscription(stack, api, id)))
            for id in subscribed_ids
        ]
        process = psutil.Process(server.process.pid)
        rss_samples = await asyncio.to_thread(_generate_load, api, sent, seconds, process)
        received = await asyncio.wait_for(asyncio.gather(*readers), TIMEOUT_SECONDS)
    scenario.report_value(f"Subscriptions open for {seconds} seconds", subscription_count)
    scenario.report_value("Turns", len(rss_samples))
    scenario.report_value("Messages delivered", sum(map(len, received)))
    mismatch_count = sum(
        texts != sent[id] for id, texts in zip(subscribed_ids, received, strict=True)
    )
    scenario.expect_equal("Subscribers that missed, repeated or reordered one", mismatch_count, 0)
    fifth = len(rss_samples) // 5
    early_rss, late_rss = median(rss_samples[fifth : 2 * fifth]), median(rss_samples[-fifth:])
    scenario.report_value("The server's MB in the second fifth of the load", early_rss)
    scenario.report_check(
        "The server's MB in the last fifth", late_rss, late_rss <= early_rss * _MAX_MEMORY_GROWTH
    )


def run_scenario(scenario):
    with Server(scenario.new_database(), jobs_per_group=1) as server:
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 4096), hard_limit))
        asyncio.run(
            _check_subscriptions(
                scenario, server, *((100, 3) if scenario.is_short else (1000, 600))
            )
        )
        scenario.expect_no_errors_logged(server)
