import pytest
from threadpoolctl import threadpool_limits

from dispatch.testing import inline_board
from workers.kernels import KernelExecutor


@pytest.fixture(autouse=True, scope="module")
def _one_thread_as_in_a_runner():
    with threadpool_limits(1):
        yield


@pytest.fixture
def executor():
    return KernelExecutor()


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """One inline node for a module's tests, as its runners take a second or two to warm up."""
    with inline_board(tmp_path_factory.mktemp("home"), slots=3) as board:
        yield board
