from contextlib import closing

import pytest

from tests.hermes.fake_hermes import TOKEN, FakeHermes
from tests.support.waiting import until


class OnFake:
    """An in-process board whose role `agent` is live on the fake Hermes."""

    def __init__(self, board, fake, backend):
        self.board, self.fake, self.backend = board, fake, backend
        self.config = {"profile": "herwiki", "backend": backend, "live_ack": True, "poll_interval_ms": 100}
        if backend == "rest":
            self.config |= {"gateway_url": fake.url, "token_env": "HERMES_SESSION"}
        else:
            self.config |= {"hermes_bin": str(fake.program), "env": {"HERMES_HOME": str(fake.home)}}

    def submit(self, stage=None, *, limits=None, mode=None, **config):
        stages = [{"id": "work", "role": "agent", "params": {"instruction": "Work."}, **(stage or {})}]
        role = {
            "adapter": "hermes-live",
            "mode": "live",
            "config": self.config | config,
            "limits": limits or {},
        }
        return self.board.submit({"stages": stages}, {"roles": {"agent": role}}, mode=mode)

    def begin(self, stage=None, **config):
        """A run, and the id of its Hermes card."""
        run = self.submit(stage, **config)
        return run, until(lambda: run.card("work").external_id)


@pytest.fixture
def fake(tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_SESSION", TOKEN)
    monkeypatch.setenv("HERMES_KANBAN_DB", "/another/board.db")
    with closing(FakeHermes(tmp_path)) as started:
        yield started


@pytest.fixture
def cli(fake, board):
    return OnFake(board, fake, "kanban-cli")


@pytest.fixture
def rest(fake, board):
    return OnFake(board, fake, "rest")


@pytest.fixture(params=["kanban-cli", "rest"])
def either(request, fake, board):
    return OnFake(board, fake, request.param)
