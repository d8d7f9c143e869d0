"""Reading a run takes the same time whatever its size. SQLite's plans show that without a clock."""

import re
import sqlite3
import threading
from contextlib import closing

from sqlalchemy import Engine, event

_READS_A_WHOLE_RUN = re.compile(r"SCAN (cards|events)\b|SEARCH (cards|events) .*\(run_id=\?\)")


def queries_of(action):
    """Those of this thread, and so not the node's."""
    queries, thread = [], threading.current_thread()

    def note(connection, cursor, statement, parameters, context, is_many):
        if threading.current_thread() is thread and statement.startswith(("SELECT", "WITH")):
            queries.append((statement, parameters))

    event.listen(Engine, "before_cursor_execute", note)
    try:
        action()
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    return queries


def test_no_query_of_a_poll_reads_all_the_cards_or_events_of_its_run(project, board):
    project.write("steps.py", "def invert(card): return 1 / card.item")
    roles = {
        "invert": {"adapter": "function", "config": {"function": "steps.py:invert"}},
        "person": {"adapter": "manual"},
    }
    stages = [
        {"id": "done", "role": "invert", "for_each": [1, 2]},
        {"id": "failed", "role": "invert", "for_each": [0, 1]},
        {"id": "waiting", "role": "person", "for_each": [1, 2]},
    ]
    run = board.submit({"stages": stages}, {"roles": roles})
    assert [card.failed_children for card in run.wait(60).cards] == [0, 1, 0]

    with closing(sqlite3.connect(project.home / "store.sqlite")) as store:
        plans = [store.execute(f"EXPLAIN QUERY PLAN {text}", values) for text, values in queries_of(run.poll)]
        steps = [step for plan in plans for *_, step in plan]
    assert any("cards_by_state" in step for step in steps)
    assert list(filter(_READS_A_WHOLE_RUN.match, steps)) == []
