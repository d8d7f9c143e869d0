import os

import pytest
from hypothesis import HealthCheck, settings

from dispatch.testing import inline_board
from tests.support.project import Project
from tests.support.servers import Postgres, Redis

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Otherwise each process that imports NumPy starts threads that spin on the other tests' cores.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

# Tests with these fixtures start nodes or servers.
SLOW_FIXTURES = {"browser", "empty_web", "fleet", "postgres", "project", "redis", "store_url", "web"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True, scope="session")
def _own_state_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def _own_settings_only(monkeypatch):
    for name in list(os.environ):
        if name.startswith("DISPATCH_") and not name.startswith("DISPATCH_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty working folder, with `dispatch` to run in it. Whatever it started is killed afterwards."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    made = Project(folder)
    yield made
    made.close()


@pytest.fixture
def board(project):
    """A Board with an in-process node, working in `project`'s folder. It starts in a fraction of a second."""
    with inline_board(project.home) as opened:
        yield opened


@pytest.fixture(scope="session")
def postgres():
    server = Postgres().start()
    yield server
    server.remove()


@pytest.fixture
def redis():
    server = Redis().start()
    yield server
    server.kill()


@pytest.fixture
def served(project, postgres, redis):
    """`project`, on PostgreSQL and Redis. No node starts by itself: use `served.node()`."""
    project.env |= {"DISPATCH_STORE_URL": postgres.new_database(), "DISPATCH_BROKER_URL": redis.url}
    return project
