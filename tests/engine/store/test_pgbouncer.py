"""PgBouncer in transaction mode gives each transaction whichever session of PostgreSQL is free."""

import psycopg

from tests.support.servers import PgBouncer
from tests.web.work import Submitter, gate, roles_in, stage

SESSIONS = 3
# What a transaction could leave behind for the session's next client.
SESSION_STATE = """
    SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN ('client_encoding', 'application_name')
    UNION ALL SELECT statement FROM pg_prepared_statements
    UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


def test_a_whole_run_goes_through_pgbouncer_and_leaves_nothing_in_its_sessions(served, postgres, tmp_path):
    with PgBouncer(postgres, default_pool_size=SESSIONS) as pgbouncer:
        url = served.env["DISPATCH_STORE_URL"] = pgbouncer.url_for(served.env["DISPATCH_STORE_URL"])
        served.run("migrate")
        node = served.node()
        board = served.board()
        run = Submitter(board, roles_in(served)).finish(
            stage(
                "all", usd=0.25, log="a line", attach={"a.txt": "text"}, more={"for_each": list(range(40))}
            ),
            gate("review", "all"),
            stage("last", "failing", more={"depends_on": ["review"], "retry": {"max": 1, "backoff_ms": 1}}),
            budget_usd=20,
        )
        assert run.cancel().status == "cancelled"
        run.retry()
        assert run.wait(120).needs_person == ["review"]
        run.approve("review")
        assert run.wait(120).status == "completed"
        assert (run.output("all"), run.output("last")) == (list(range(40)), "mended")
        assert board.statistics.totals().cost_usd["default"] >= 10

        run.export(tmp_path / "export")
        assert board.prune(0)["runs"] == [run.id]
        assert board.import_run(tmp_path / "export").artifact("all/7", "a.txt") == b"text"

        node.terminate()
        node.wait(60)
        # Each open transaction holds a session, so together they see them all.
        clients = [psycopg.connect(url) for _ in range(SESSIONS)]
        left_behind = [client.execute(SESSION_STATE).fetchall() for client in clients]
        for client in clients:
            client.close()
        assert left_behind == SESSIONS * [[]]
