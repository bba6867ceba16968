"""Fixtures that start real servers. `--database postgresql` runs the tests on PostgreSQL."""

import gc
import sys

import pytest
from support import blocking_detector
from support.access import JWT_SETTINGS
from support.api import wait_until
from support.model_server import ModelServer
from support.postgres import Postgres
from support.server import Server, run_server

# Fixtures that are slow to start. A test joins the xdist group of the first one that it uses.
SLOW_FIXTURES = ["window", "server_with_model", "server_with_jwts"]


def pytest_addoption(parser):
    parser.addoption("--database", choices=["sqlite", "postgresql"], default="sqlite")


def pytest_configure(config):
    # `-n` alone means `--dist loadgroup --no-loadscope-reorder`. Workers read `loadgroup`.
    if config.getoption("dist", None) == "load":
        config.option.dist = "loadgroup"
    config.option.loadgroup, config.option.loadscopereorder = True, False
    Server.launcher = [sys.executable, "-P", "-W", "error", blocking_detector.__file__]
    # The default threshold slows every large import, so raise it as the server does.
    gc.set_threshold(20_000, 20, 20)


def get_required_database(item):
    """Return the database that the test `item` requires, or None if it runs on both."""
    if "postgres" in item.fixturenames:
        return "postgresql"
    return "sqlite" if item.get_closest_marker("sqlite") else None


def pytest_collection_modifyitems(config, items):
    selected_databases = (None, config.getoption("database"))
    config.hook.pytest_deselected(
        items=[item for item in items if get_required_database(item) not in selected_databases]
    )
    items[:] = [item for item in items if get_required_database(item) in selected_databases]
    # Tests that share a slow fixture run on one worker, so that the fixture starts once. The
    # browser tests are the longest group, so they start first.
    items.sort(key=lambda item: "window" not in item.fixturenames)
    for item in items:
        if item.get_closest_marker("xdist_group") is None:
            slow_fixtures = (name for name in SLOW_FIXTURES if name in item.fixturenames)
            item.add_marker(
                pytest.mark.xdist_group(next(slow_fixtures, item.nodeid.partition("::")[0]))
            )


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL server, for PostgreSQL-specific tests."""
    with Postgres() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def new_database(request, tmp_path_factory):
    """A function that returns the URL of a new, empty database."""
    if request.config.getoption("database") == "postgresql":
        return request.getfixturevalue("postgres").new_database
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('database')}/test.db"


@pytest.fixture(scope="session")
def server(new_database):
    """A server with the default settings, which include no model."""
    with run_server(new_database()) as server:
        yield server


@pytest.fixture(scope="session")
def server_with_jwts(new_database):
    """A server that also accepts user JWTs."""
    with run_server(new_database(), **JWT_SETTINGS) as server:
        yield server


@pytest.fixture(scope="session")
def scripted_model():
    with ModelServer() as model:
        yield model


@pytest.fixture(scope="session")
def server_with_model(new_database, scripted_model):
    """The only server that loads LiteLLM. A test that stops this server must restart it."""
    settings = {
        "models": "openai/other,gpt-4o-2024-08-06,anthropic/claude-haiku-4-5",
        "log_level": "debug",
        **JWT_SETTINGS,
    }
    with run_server(new_database(), **scripted_model.settings, **settings) as server:
        # The first model call imports LiteLLM, which can take longer than a test waits.
        request = {"messages": [{"role": "user", "content": "Hello"}]}
        http = server.create_client().http
        http.post("/v1/chat/completions", json=request, headers={"X-Task": "x"}).raise_for_status()
        yield server


@pytest.fixture
def model(scripted_model):
    """The mock model server that `model_api` uses. Set its `script`, and read its `requests`."""
    scripted_model.reset()
    return scripted_model


@pytest.fixture
def api(server):
    """An API client in a new group."""
    client = server.create_client()
    yield client
    client.close()


@pytest.fixture
def model_api(server_with_model, model):
    client = server_with_model.create_client()
    yield client
    # A job that was left running would otherwise call the model during the next test.
    client.delete_all_conversations()
    wait_until(lambda: not model.answering)
    client.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Add the errors that a test's servers logged to its failure report."""
    report = yield
    if report.failed and call.when == "call":
        for fixture in item.funcargs.values():
            if isinstance(fixture, Server) and (errors := fixture.errors):
                report.sections.append(("Server errors", "\n".join(errors[-3:])))
    return report
