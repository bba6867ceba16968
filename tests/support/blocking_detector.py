"""The `threadfold` command, in which a call that blocks the event loop raises an error."""

import logging
import traceback

from blockbuster import BlockBuster, BlockingError
from threadfold.server.cli import main

ALLOWED_CALLERS = {
    # Startup and shutdown, when no request is waiting.
    "server/app.py": {"create_app", "lifespan"},
    "server/commands/serve.py": {"_print_startup_message"},
    # Inline writes, which docs/architecture.md explains.
    "persistence/sqlite_writer.py": {"_try_begin", "_apply_batch", "_fail_batch_on_error"},
    # LiteLLM reads the CA certificates once for each client, which it then caches.
    "litellm/llms/custom_httpx/http_handler.py": {"get_ssl_configuration"},
    "logging/__init__.py": {"handle"},
    "<frozen importlib._bootstrap>": {"_find_and_load"},
}


def log_blocking_call(error, function):
    """Log a blocking call as an error, which fails the test even if the exception is caught."""
    call_sites = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_stack(limit=14)]
    logging.getLogger("threadfold").error("Blocking call to %s, from %s", function, call_sites)


if __name__ == "__main__":
    BlockingError.__init__ = log_blocking_call
    detector = BlockBuster()
    for name, function in detector.functions.items():
        for file, callers in ALLOWED_CALLERS.items():
            function.can_block_in(file, callers)
        # Libraries hold their locks only briefly, and contention is nondeterministic.
        if not name.startswith("threading.Lock"):
            function.activate()
    main()
