"""Measure each adapter's overhead per model call, early and late in a long tool loop.

uv run python benchmarks/adapters.py [steps]

The adapter's hooks are timed, including their HTTP requests. The script reports wall-clock time,
and the combined CPU time of client and server, which is less sensitive to other load.
"""

import inspect
import statistics
import sys
import time
from collections import defaultdict

from harness import run_sqlite_server
from support.agents import FRAMEWORKS, count_request_tokens, make_tool_loop_script
from support.model_server import ModelServer
from threadfold_client import Threadfold

HOOKS = ("filter", "add_items", "prepare_model_request", "wrap_model_call")
EARLY_STEP, STEP_RADIUS, ROUNDS = 20, 10, 3


def instrument_hooks(adapter, read_clocks, record_elapsed):
    """Patch the hooks of `adapter` to record their duration, excluding a wrapped model call."""

    def wrap_hook(hook):
        async def run_async_hook(*args, **kwargs):
            started = read_clocks()
            result = await hook(*args, **kwargs)
            record_elapsed(started)
            return result

        def run_wrapping_hook(self, request, handler):
            def call_model(fitted_request):
                record_elapsed(started)
                return handler(fitted_request)

            started = read_clocks()
            return hook(self, request, call_model)

        return run_async_hook if inspect.iscoroutinefunction(hook) else run_wrapping_hook

    for name in vars(adapter).keys() & HOOKS:
        setattr(adapter, name, wrap_hook(getattr(adapter, name)))


def measure_adapter(framework, client, model, read_clocks, late_step):
    """Return the milliseconds by (clock, round, step), and the largest request's token count."""
    elapsed_ms, max_request_tokens = defaultdict(float), 0

    def record_elapsed(started):
        for clock, now in read_clocks().items():
            elapsed_ms[clock, round_index, len(model.requests) + 1] += (now - started[clock]) * 1000

    instrument_hooks(type(framework(client, model.url).memory), read_clocks, record_elapsed)
    for round_index in range(ROUNDS):
        model.reset()
        model.script = make_tool_loop_script(late_step + STEP_RADIUS)
        framework(client, model.url, f"{framework.__name__}-{round_index}").run(
            "Audit every aisle."
        )
        max_request_tokens = max(max_request_tokens, *map(count_request_tokens, model.requests))
    return elapsed_ms, max_request_tokens


def compute_median_near_step(elapsed_ms, clock, step):
    steps = range(step - STEP_RADIUS, step + STEP_RADIUS)
    return statistics.median(
        elapsed_ms[clock, round_index, sampled_step]
        for round_index in range(ROUNDS)
        for sampled_step in steps
    )


def main(late_step=200):
    print(f"| Adapter | Clock | Step {EARLY_STEP} | Step {late_step} | Ratio | Largest call |")
    with (
        run_sqlite_server() as server,
        ModelServer() as model,
        Threadfold(server.url, server.create_key()) as client,
    ):
        # Linux's clock id for the server's CPU time. psutil has a resolution of only 10 ms.
        server_clock_id = ~server.process.pid << 3 | 2

        def read_clocks():
            cpu = time.thread_time() + time.clock_gettime(server_clock_id)
            return {"CPU": cpu, "wall": time.perf_counter()}

        for framework in FRAMEWORKS:
            elapsed_ms, max_request_tokens = measure_adapter(
                framework, client, model, read_clocks, late_step
            )
            for clock in read_clocks():
                early_ms, late_ms = (
                    compute_median_near_step(elapsed_ms, clock, step)
                    for step in (EARLY_STEP, late_step)
                )
                print(
                    f"| {framework.__name__} | {clock} | {early_ms:.1f} ms | {late_ms:.1f} ms "
                    f"| {late_ms / early_ms:.1f} | {max_request_tokens:,} |"
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
