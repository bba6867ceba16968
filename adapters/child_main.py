"""The entry point of a `ChildProcess`, and the protocol that both processes use.

The parent writes pickled calls to standard input. The child writes (kind, value) responses to
standard output: pickles if it is trusted, and JSON lines otherwise.
"""

import gc
import json
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import IO, Any

REPORTED, RETURNED, RAISED = range(3)


def write_message(pipe: IO[bytes], *message: Any, use_pickle: bool = True) -> None:
    # Serializing before writing keeps a partial message out of the pipe if serialization fails.
    if use_pickle:
        pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    else:
        pipe.write(f"{json.dumps(message)}\n".encode())
    pipe.flush()


def read_message(pipe: IO[bytes], *, use_pickle: bool = True) -> Any:
    return pickle.load(pipe) if use_pickle else json.loads(pipe.readline())


def _receive_calls(calls: SimpleQueue[Any]) -> None:
    """Fill `calls` until the parent exits, then end this process even if a call is running."""
    try:
        while True:
            calls.put(read_message(sys.stdin.buffer))
    except EOFError:
        pass
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _execute_call(
    respond: Callable[[int, Any], None], function: Any, arguments: tuple[Any, ...], has_report: bool
) -> None:
    options = {"report": lambda value: respond(REPORTED, value)} if has_report else {}
    try:
        respond(RETURNED, function(*arguments, **options))
    except BrokenPipeError:
        os._exit(1)
    except Exception as error:
        error.add_note("In a child process:\n" + "".join(traceback.format_tb(error.__traceback__)))
        respond(RAISED, error)


def _serve_calls(niceness: int, is_trusted: bool) -> None:
    # Ctrl-C and service managers signal the whole process group, but the parent controls shutdown.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(niceness)
    pipe, sys.stdout = sys.stdout.buffer, sys.stderr
    respond = partial(write_message, pipe, use_pickle=is_trusted)
    if not is_trusted:
        # A receiver thread would count against the address space limit of the call.
        _execute_call(respond, *read_message(sys.stdin.buffer))
        return
    gc.set_threshold(20_000, 20, 20)
    calls: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_receive_calls, args=[calls], daemon=True).start()
    while True:
        _execute_call(respond, *calls.get())


if __name__ == "__main__":
    _serve_calls(*json.loads(sys.argv[1]))
