import psutil

from tests.support.waiting import until


def freeze(board, pid):
    """SIGSTOP a node between two writes. SQLite has no way to take its lock from a frozen writer."""
    with board._store.write():
        process = psutil.Process(pid)
        process.suspend()
        until(lambda: process.status() == psutil.STATUS_STOPPED)
