"""The inbox is read page by page, on SQLite and on PostgreSQL."""

import re

import pytest
from sqlalchemy import update

from dispatch import Refused
from dispatch.store.tables import runs
from dispatch.web.pages import overviews
from tests.web.work import stage

GATE = {"id": "review", "type": "human_gate", "prompt": "Is it good?"}


def test_the_pages_of_the_inbox_hold_every_waiting_run_once(empty_web, monkeypatch):
    web, board = empty_web, empty_web.board
    oldest = web.finish(stage("a", "priced"), stage("b", "priced"), budget_usd=0)
    web.finish(GATE).cancel()
    tied = sorted(web.finish(GATE).id for _ in range(10))
    newest = web.finish(stage("typed", "person"), GATE)
    with board._store.database.write() as connection:
        moment = oldest.summary().created_at + 1e-4
        connection.execute(update(runs).where(runs.c.id.in_(tied)).values(created_at=moment))
    waiting = [oldest.id, *tied, newest.id]

    assert list(board.inbox()) == list(web.client.get("/api/inbox").json()) == waiting
    assert list(board.inbox(limit=4)) == waiting[:4]
    assert list(web.client.get("/api/inbox", params={"after": waiting[3], "limit": 4}).json()) == waiting[4:8]
    assert web.client.get("/api/inbox", params={"after": "run_unknown"}).status_code == 404
    assert board.statistics.people_awaited() == 13
    with pytest.raises(Refused, match=f"{waiting[9]} and more$"):
        board.run_to_answer("last")

    monkeypatch.setattr(overviews, "_INBOX_RUNS_PER_PAGE", 6)
    first = web.client.get("/inbox").text
    # The run at which a page ended may be answered before the next page is read.
    board.run(waiting[5]).approve("review")
    second = web.client.get(re.search(r'rel="next" href="(.*?)"', first)[1]).text
    assert re.findall(r'<section .*? id="(run_.*?)"', first + second) == waiting
    assert "13 questions" in first
    assert 'rel="next"' not in second
