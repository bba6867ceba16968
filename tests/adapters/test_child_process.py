import asyncio
import os
import pickle

import pytest
from threadfold.adapters.child_main import RETURNED
from threadfold.adapters.child_process import ChildExited, ChildProcess


async def call_untrusted(function, *arguments):
    process = ChildProcess(is_trusted=False)
    try:
        return await process.submit_call(function, arguments)
    finally:
        await process.kill_process()


def test_an_untrusted_process_returns_json_values():
    assert asyncio.run(call_untrusted(divmod, 7, 2)) == (RETURNED, [3, 1])


def test_the_output_of_an_untrusted_process_is_never_unpickled():
    with pytest.raises(ChildExited):
        asyncio.run(call_untrusted(os.write, 1, pickle.dumps((RETURNED, "pickled"))))


def test_an_exit_during_a_call_reports_the_status():
    with pytest.raises(ChildExited) as raised:
        asyncio.run(call_untrusted(os._exit, 12))
    assert raised.value.status == 12
