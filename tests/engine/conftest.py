import pytest

from dispatch.testing import inline_board
from tests.engine.work import Work


@pytest.fixture
def work(project):
    return Work(project.folder)


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request):
    return request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None


@pytest.fixture
def any_board(project, store_url):
    """`board`, once on each database."""
    with inline_board(project.home, store_url=store_url) as opened:
        yield opened


@pytest.fixture(params=["embedded", "served"])
def anywhere(request, project):
    """`project`, once with no server and once on PostgreSQL and Redis."""
    return request.getfixturevalue("served") if request.param == "served" else project
