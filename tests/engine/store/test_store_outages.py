"""Whatever follows a run outlasts a restart of PostgreSQL."""

import asyncio
import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from dispatch import StoreUnavailable
from dispatch.board import outages
from tests.support.waiting import until
from tests.web.work import TOKEN, Submitter, roles_in, stage

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
NOTICE = "Waiting up to 600 s, because the store at"


@contextmanager
def stopped(postgres):
    postgres.stop("fast")
    try:
        yield
    finally:
        postgres.start()


def read_until(lines, text):
    assert any(text in line for line in lines), f'the output ended without "{text}"'


def test_followers_wait_through_a_restart_and_miss_nothing(served, postgres, tmp_path, caplog):
    served.env |= {"DISPATCH_BOARD_TOKEN": TOKEN, "DISPATCH_LEASE_SECONDS": "60"}
    web_board = served.start("board", "--port", "0", stdout=subprocess.PIPE, text=True)
    served.start("worker")
    board = served.board()
    run = Submitter(board, roles_in(served)).start(stage("slow", "held", folder=str(tmp_path), log="spoken"))
    poll = served.start("poll", run.id, "--wait", "--json", **PIPES)
    logs = served.start("logs", run.id, "slow", "--follow", **PIPES)
    with web_board.stdout:
        url = web_board.stdout.readline().partition("/?")[0]
    # The board may close an idle connection just as it is used again.
    headers = {"Authorization": f"Bearer {TOKEN}", "Connection": "close"}

    with (
        ThreadPoolExecutor() as threads,
        httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client,
        client.stream("GET", "/api/stream", params={"run": run.id, "log_after": 0}) as response,
    ):
        waited = threads.submit(run.wait, 200)
        awaited = threads.submit(asyncio.run, run.wait_async(200))
        stream = response.iter_lines()
        read_until(stream, "pid")
        read_until(logs.stdout, "pid")
        read_until(poll.stderr, "slow: running")

        with stopped(postgres):
            read_until(poll.stderr, NOTICE)
            read_until(logs.stderr, NOTICE)
            until(lambda: caplog.text.count("Waiting up to") >= 2)
            with pytest.raises(StoreUnavailable):
                board.runs()
            assert client.get("/healthz").status_code == 503
            assert client.get("/api/runs").json()["error"]["code"] == "STORE_UNAVAILABLE"
            assert "cannot be used" in client.get("/", headers={"Accept": "text/html"}).text

        until(lambda: client.get("/healthz").status_code == 200)
        (tmp_path / "speak").touch()
        (tmp_path / "finish").touch()

        read_until(stream, "spoken")
        assert waited.result().status == awaited.result().status == "completed"
    assert json.loads(poll.communicate(timeout=60)[0])["status"] == "completed"
    assert logs.communicate(timeout=60)[0] == "spoken\n"
    assert (poll.returncode, logs.returncode) == (0, 0)
    assert board.runs()[0].status == "completed"
    web_board.send_signal(signal.SIGINT)
    assert web_board.wait(60) == 0


def test_a_wait_for_the_store_ends_at_the_timeout_or_when_patience_runs_out(served, postgres, monkeypatch):
    run = Submitter(served.board(), roles_in(served)).start(stage("never"))
    with stopped(postgres):
        with pytest.raises(StoreUnavailable):
            run.wait(0.1)
        with pytest.raises(StoreUnavailable):
            asyncio.run(run.wait_async(0.1))
        monkeypatch.setattr(outages, "_PATIENCE_SECONDS", 0.1)
        with pytest.raises(StoreUnavailable):
            run.wait()
