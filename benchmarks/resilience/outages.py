"""Make the model, PostgreSQL and the disk fail, without restarting the server."""

import errno
import resource
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from scenario_context import (
    TIMEOUT_SECONDS,
    ApiError,
    ModelServer,
    Reply,
    Server,
    get_result_code,
    make_messages,
    make_model_settings,
    wait_for_final_status,
    wait_until,
)

_CHANGES = "subscription ($id: ID!) { conversationChanged(id: $id) { messages { content } } }"


@contextmanager
def _mount_small_disk():
    """Yield a 48 MB tmpfs mount, or an ordinary directory if mounting is not permitted."""
    with TemporaryDirectory() as directory:
        mount_command = ["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", directory]
        is_mounted = subprocess.run(mount_command, capture_output=True).returncode == 0
        try:
            yield Path(directory)
        finally:
            if is_mounted:
                subprocess.run(["umount", "--lazy", directory], check=True)


@contextmanager
def _fill_disk(disk, server):
    if disk.is_mount():
        filler = disk / "ballast"
        try:
            with filler.open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(2**16))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        yield
        filler.unlink()
    else:
        process = psutil.Process(server.process.pid)
        original_limits = process.rlimit(resource.RLIMIT_FSIZE)
        process.rlimit(resource.RLIMIT_FSIZE, (2**20, original_limits[1]))
        yield
        process.rlimit(resource.RLIMIT_FSIZE, original_limits)


def _check_model_failures(scenario, api, model):
    def block_until_released(_):
        released.wait()
        return Reply()

    released = threading.Event()
    job = None
    for fault, script, cause in [
        ("answers 429", lambda _: Reply("Slow down.", status=429), "429"),
        ("hangs", block_until_released, "sent no data"),
    ]:
        model.script = script
        id = api.create(make_messages(20))
        job = api.start_compaction(id)
        scenario.expect_equal(
            f"An append while the model {fault}",
            get_result_code(api.append, id, make_messages(1)),
            "OK",
        )
        wait_for_final_status(api, job)
        error = api.get_compaction(job)["error"] or {"code": None, "message": ""}
        passed = error["code"] == "MODEL_FAILED" and cause in error["message"]
        scenario.report_check("The compaction", f"{error['code']}: {error['message']}", passed)
    model.script = lambda _: Reply()
    released.set()
    api.run_mutation("regenerateCompaction", job)
    scenario.expect_equal(
        "Regenerated after the model recovers", wait_for_final_status(api, job), "READY"
    )


def _wait_for_recovery(scenario, api, id):
    started = time.monotonic()
    messages = make_messages(1, "Afterwards")
    wait_until(
        lambda: get_result_code(api.append, id, messages, "afterwards") == "OK", TIMEOUT_SECONDS
    )
    scenario.report_value("Seconds until an append succeeds again", time.monotonic() - started)
    return messages[0]["content"]


def _check_database_restart(scenario, api, model):
    resume_stream = threading.Event()
    model.reset()
    model.script = lambda _: Reply(hold=resume_stream)
    id = api.create(make_messages(20))
    job = api.start_compaction(id)
    wait_until(lambda: model.requests, TIMEOUT_SECONDS)
    with api.subscribe(_CHANGES, id=id) as changes:
        next(changes)
        scenario.postgres.stop("immediate")
        try:
            result_code = get_result_code(api.append, id, make_messages(1))
            scenario.expect_equal("An append with PostgreSQL down", result_code, "UNAVAILABLE")
            statuses = [api.http.get(path).status_code for path in ("/health", "/ready")]
            scenario.expect_equal("/health and /ready", statuses, [200, 503])
            resume_stream.set()
            time.sleep(1 if scenario.is_short else 90)
        finally:
            scenario.postgres.start()
        text = _wait_for_recovery(scenario, api, id)
        started = time.monotonic()
        scenario.expect_equal("The job that was running", wait_for_final_status(api, job), "READY")
        scenario.report_value("Seconds until it ended", time.monotonic() - started)
        delivered = next(change["messages"] for change in changes if change["messages"])
        scenario.expect_equal(
            "An open subscription receives the append", delivered == [{"content": text}], True
        )
    scenario.expect_equal("Messages", len(api.list_messages(id)), 21)


def _check_full_disk(scenario, server, api, model, disk):
    resume_stream = threading.Event()
    model.reset()
    model.script = lambda _: Reply(hold=resume_stream)
    job = api.start_compaction(api.create(make_messages(20)))
    wait_until(lambda: model.requests, TIMEOUT_SECONDS)
    id, acknowledged, append_error = api.create(), [], None
    with _fill_disk(disk, server):
        try:
            for number in range(1000):
                batch = make_messages(100, f"Batch {number}, note")
                api.append(id, batch, fields="id")
                acknowledged += [message["content"] for message in batch]
        except ApiError as error:
            append_error = error
        passed = append_error and append_error.code == "UNAVAILABLE"
        scenario.report_check(
            "An append on a full disk",
            f"{append_error and append_error.code}: {append_error}",
            passed,
        )
        scenario.expect_equal("Reading meanwhile", get_result_code(api.get_prompt, id), "OK")
        resume_stream.set()
        with suppress(ApiError):
            api.start_compaction(id)
        time.sleep(0.5 if scenario.is_short else 10)
    acknowledged.append(_wait_for_recovery(scenario, api, id))
    stored = [message["content"] for message in api.list_messages(id, fields="content")]
    scenario.expect_equal(
        "Exactly the acknowledged messages are stored", stored == acknowledged, True
    )
    scenario.expect_equal("The job that was running", wait_for_final_status(api, job), "READY")
    scenario.expect_equal(
        "A new job",
        wait_for_final_status(api, api.start_compaction(api.create(make_messages(20)))),
        "READY",
    )


def run_scenario(scenario):
    with _mount_small_disk() as disk, ModelServer() as model:
        url = (
            scenario.postgres.new_database(disk)
            if scenario.postgres
            else f"sqlite:///{disk}/outages.db"
        )
        settings = make_model_settings(model) | {"model_timeout_seconds": 1}
        # The other checks pause the model's reply for longer than this timeout, so they use a
        # second server.
        with Server(url, **settings) as server:
            _check_model_failures(scenario, server.create_client(), model)
            scenario.expect_no_errors_logged(server)
        with Server(url, **make_model_settings(model)) as server:
            api = server.create_client()
            if scenario.postgres:
                _check_database_restart(scenario, api, model)
            if disk.is_mount() or not scenario.postgres:
                _check_full_disk(scenario, server, api, model, disk)
            else:
                scenario.report_value(
                    "A full disk", "skipped: on PostgreSQL it needs permission to mount"
                )
            scenario.expect_no_errors_logged(server)
        if scenario.postgres:
            # Stop PostgreSQL before its disk is unmounted.
            scenario.postgres.stop("immediate")
