"""Process-wide tuning, applied by `threadfold serve` but not when a program hosts the app."""

import asyncio
import gc
import multiprocessing
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..workers.app_context import AppContext

_DEFAULT_EXECUTOR_THREADS = 64


def configure_process(app: AppContext) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_DEFAULT_EXECUTOR_THREADS))
    # Modules and the tokenizer live as long as the process, so no collection needs to visit them.
    gc.freeze()
    # A long history allocates thousands of containers, which reference counting frees.
    gc.set_threshold(20_000)
    # A CPU-bound thread, such as a summariser, releases the GIL to the event loop sooner.
    sys.setswitchinterval(0.0005)
    _install_signal_handlers(app)
    _stop_with_supervisor()


def _install_signal_handlers(app: AppContext) -> None:
    """Set `app.stopping` on a signal, because Uvicorn delays shutdown until streams have ended."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):

        def handle_signal(
            *arguments: Any, previous_handler: Any = signal.getsignal(signal_number)
        ) -> None:
            app.is_stopping = True
            previous_handler(*arguments)

        signal.signal(signal_number, handle_signal)


def _stop_with_supervisor() -> None:
    """Stop this worker when its supervisor exits, so that an orphan does not keep the port."""
    if supervisor := multiprocessing.parent_process():

        def wait_for_supervisor() -> None:
            supervisor.join()
            signal.raise_signal(signal.SIGTERM)

        threading.Thread(target=wait_for_supervisor, daemon=True).start()
