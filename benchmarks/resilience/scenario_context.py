"""The shared scenario context: databases, the test suite's servers and client, and the report."""

import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

sys.path.append(str(Path(__file__).parents[2] / "tests"))

from support.api import ApiError, wait_until
from support.model_server import ModelServer, Reply
from support.postgres import Postgres
from support.server import Server

__all__ = ["ApiError", "ModelServer", "Reply", "Server", "wait_until"]

# Long enough that only a hang exceeds it, even on a loaded machine.
TIMEOUT_SECONDS = 120


class ScenarioContext:
    def __init__(self, directory, postgres, is_short):
        self.directory, self.postgres, self.is_short = directory, postgres, is_short
        self.report_lines, self.violations = [], []

    def new_database(self):
        if self.postgres:
            return self.postgres.new_database()
        return f"sqlite:///{mkdtemp(dir=self.directory)}/resilience.db"

    def report_value(self, name, value, note=""):
        if type(value) in (int, float):
            value = f"{round(value, 1):,}"
        self.report_lines.append(f"  {name:<58}{value} {note}".rstrip())

    def report_check(self, name, value, passed):
        self.report_value(name, value, "" if passed else "VIOLATION")
        if not passed:
            self.violations.append(name)

    def expect_equal(self, name, value, expected):
        self.report_check(name, value, value == expected)

    def expect_no_errors_logged(self, *servers):
        lines = [line for server in servers for line in server.log.splitlines()]
        errors = [line for line in lines if '"level": "ERROR"' in line]
        self.expect_equal("Errors in the log", len(errors), 0)
        self.report_lines += errors[:3]


@contextmanager
def open_scenario_context(database, is_short):
    with ExitStack() as stack:
        directory = stack.enter_context(TemporaryDirectory())
        postgres = stack.enter_context(Postgres()) if database == "postgresql" else None
        yield ScenarioContext(directory, postgres, is_short)


def make_messages(count, label="Note"):
    """Return `count` distinct messages that contain details for a summary to keep."""
    return [
        {
            "role": ("user", "assistant")[number % 2],
            "content": f"{label} {number}: the courier left {number + 2} crates at the depot, "
            f"and the invoice for them is due in {number + 30} days.",
        }
        for number in range(count)
    ]


def make_model_settings(model):
    return {"model": "openai/scripted", "api_base": model.url, "model_window": 4000}


def get_result_code(operation, *arguments):
    """Call `operation`, and return the code of its `ApiError`, or "OK" if it succeeds."""
    try:
        operation(*arguments)
    except ApiError as error:
        return error.code
    return "OK"


def wait_for_final_status(api, compaction):
    """Wait until `compaction` is no longer RUNNING, and return its status."""

    def get_final_status():
        status = api.get_compaction(compaction, "status")["status"]
        return status != "RUNNING" and status

    return wait_until(get_final_status, TIMEOUT_SECONDS)
