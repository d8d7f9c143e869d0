"""Threads that share one commit."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from dispatch.fleet import group_commit


def test_a_commit_that_was_stalled_does_not_make_the_next_one_wait_as_long(monkeypatch):
    stalls = []
    committed = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + sum(stalls))
    monkeypatch.setattr(group_commit, "time", clock)

    def commit(requests):
        committed.extend(requests)
        stalls.append(30)
        # Two slots were quick so far, and one of them has now got a slow card.
        return 2

    group = group_commit.GroupCommit(commit)
    group.submit("stalled")
    with ThreadPoolExecutor() as threads:
        threads.submit(group.submit, "next").result(timeout=15)
    assert committed == ["stalled", "next"]
