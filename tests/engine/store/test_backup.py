"""Backing up a whole store, and restoring it into either database."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
from sqlalchemy import select, text, update

from dispatch import BadInput, Board, Refused, StoreUnavailable
from dispatch.fleet.supervision.local import LocalFleet
from dispatch.store import notices, schema
from dispatch.store.copies import backup
from dispatch.store.sql import copying
from dispatch.store.tables import metadata
from dispatch.testing import inline_board
from tests.chaos.counters import miscounts
from tests.engine.store.test_lock_waits import WAITERS
from tests.engine.stores import HandDriven, commit, stages
from tests.product.test_promises import restore as load_released_store, runs_by_goal
from tests.support.waiting import is_alive, until

ODD_VALUES = """
card.attach('big', bytes(range(256)) * 20_000)
card.records('seen', shared=True).put('ключ', {'text': 'a\\\\b\\t\\0\\n😀'})
card.charge(0.1 + 0.2)
card.log('\\\\N\\r\\n\\\\.')
output = ['\\0 é 😀', 1e-320]
"""
GATED = [{"id": "odd", "code": ODD_VALUES}, {"id": "gate", "type": "human_gate", "depends_on": ["odd"]}]


@pytest.fixture(params=["to sqlite", "to postgres"])
def new_url(request):
    return request.getfixturevalue("postgres").new_database() if request.param == "to postgres" else None


def rows_of(board):
    with board._store.read() as connection:
        return {
            name: connection.execute(select(table).order_by(*table.primary_key)).all()
            for name, table in metadata.tables.items()
            if name != "nodes"
        }


def test_a_backup_of_a_busy_run_finishes_elsewhere_and_redoes_no_completed_card(
    any_board, new_url, work, tmp_path
):
    many = {"id": "many", "role": "quick", "for_each": list(range(150))}
    run = work.submit(any_board, {"id": "slow", "role": "held"}, many)
    slow = work.started(path="slow")
    until(lambda: run.summary().counts.get("completed"))
    assert any_board.backup("busy.backup") == {"runs": 1, "unfinished": [run.id]}
    run.cancel()
    until(lambda: not is_alive(slow["pid"]))
    work.release()

    with Board.open(home=tmp_path / "new", store_url=new_url) as new:
        new.restore("busy.backup")
        completed = {card.stage for card in new.run(run.id).cards(state="completed")}
    with inline_board(tmp_path / "new", store_url=new_url) as new:
        restored = new.run(run.id)
        assert restored.wait(60).status == "completed"
        assert restored.output("many") == many["for_each"]
        starts = Counter(mark["path"] for mark in work.marks("start"))
        assert {starts[path] for path in completed - {"many"}} == {1}
        assert {card.attempt for card in restored.cards()} == {1}
        # New rows get ids after the restored ones.
        assert work.finish(new, *GATED).card("odd").state == "completed"
        with new._store.read() as connection:
            assert list(miscounts(connection)) == []


def test_every_row_of_every_table_arrives_as_it_was(project, store_url, new_url, work, tmp_path):
    with inline_board(project.home, store_url=store_url) as board:
        work.finish(board, *GATED)
        board.pause("judges")
    with Board.open(home=project.home, store_url=store_url) as old:
        old.backup("all.backup")
        with Board.open(home=tmp_path / "new", store_url=new_url) as new:
            new.pause("judges")
            new.restore("all.backup")
            assert rows_of(new) == rows_of(old)
            assert list(new.records("seen")) == [("ключ", {"text": "a\\b\t\0\n😀"})]


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_busy_store_of_the_release_is_backed_up_as_it_is_and_finishes_elsewhere(
    project, database, new_url, tmp_path, request
):
    if database == "postgres":
        project.env["DISPATCH_STORE_URL"] = request.getfixturevalue("postgres").new_database()
    load_released_store(project, f"0001-busy-{database}")
    project.board().backup("released.backup")
    as_made = Path("released.backup").read_bytes()
    with pytest.raises(StoreUnavailable, match="at version 0001"):
        project.board().runs()

    with inline_board(tmp_path / "new", store_url=new_url) as new:
        assert new.restore("released.backup")["runs"] == 4
        runs = runs_by_goal(new)
        runs["gate"].approve("gate")
        assert [runs[name].wait(60).status for name in ("running", "gate")] == ["completed", "completed"]
        assert runs["running"].output("first") == ["release"] + 4 * ["later version"]
        # Each of its seven cards is charged once.
        assert runs["running"].summary().cost_usd == 7 * 0.25
    assert Path("released.backup").read_bytes() == as_made


def test_a_store_that_is_moved_takes_no_more_work_and_can_still_be_backed_up(
    project, store_url, work, tmp_path
):
    with inline_board(project.home, store_url=store_url) as board:
        run = work.finish(board, *GATED)
        with pytest.raises(Refused, match="stop the store's nodes first"):
            board.backup("moved.backup", move=True)
    flags = ["--store-url", store_url] if store_url else []
    project.run("backup", "moved.backup", "--move", *flags)
    assert "has moved" in project.run("approve", "last", "gate", *flags, code=4).stderr
    with Board.open(home=project.home, store_url=store_url) as old:
        old.backup("again.backup")
    with inline_board(tmp_path / "new") as new:
        new.restore("again.backup")
        new.run(run.id).approve("gate")
        assert new.run(run.id).wait(60).status == "completed"


def test_a_command_or_node_that_had_the_store_open_writes_nothing_after_its_move(store_url, tmp_path):
    hand = HandDriven(store_url or f"sqlite:///{tmp_path}/store.sqlite")
    with closing(hand.store.database) as database:
        run_id = hand.submit(stages("a"))
        # It does not count as alive, like a node on a laptop that sleeps.
        node = hand.node()
        backup.back_up(database, tmp_path / "moved.backup", move=True)
        for write in (lambda: commit(node, slots=1), lambda: hand.submit(stages("b"))):
            with pytest.raises(StoreUnavailable, match="has moved"):
                write()
        assert hand.states(run_id) == {"a": "ready"}


def test_a_move_waits_for_a_write_that_is_under_way(postgres, tmp_path):
    hand = HandDriven(postgres.new_database(), patience=60)

    def someone_waits():
        with hand.store.read() as connection:
            return connection.scalar(WAITERS)

    with closing(hand.store.database) as database, ThreadPoolExecutor() as threads:
        run_id = hand.submit(stages("a"))
        with hand.store.write(run_id) as transaction:
            transaction.connection.execute(
                update(metadata.tables["runs"]).values(finished_at=transaction.now)
            )
            moving = threads.submit(backup.back_up, database, tmp_path / "moved.backup", move=True)
            until(lambda: someone_waits() or moving.done())
        assert moving.result() == {"runs": 1, "unfinished": []}


def test_a_servers_limit_on_statements_does_not_stop_a_restore(board, postgres, tmp_path, monkeypatch):
    board.backup("all.backup")
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET statement_timeout = '1min'")
    limits = set()
    monkeypatch.setattr(
        copying, "write_rows", lambda target, *_: limits.add(target.scalar(text("SHOW statement_timeout")))
    )
    with Board.open(home=tmp_path / "new", store_url=url) as new:
        new.restore("all.backup")
    assert limits == {"0"}


def test_ctrl_c_in_the_middle_of_a_statement_ends_a_restore_cleanly(board, postgres, tmp_path, monkeypatch):
    def interrupt(target, *_):
        target.connection.pgconn.send_query(b"COPY pauses FROM STDIN")
        raise KeyboardInterrupt

    board.backup("all.backup")
    with Board.open(home=tmp_path / "new", store_url=postgres.new_database()) as new:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(copying, "write_rows", interrupt)
            new.restore("all.backup")
        assert new.restore("all.backup")["runs"] == 0


def test_those_who_wait_on_a_store_give_up_when_it_moves(project, work):
    board = project.board()
    board.pause("default")
    run = work.submit(board, {"role": "quick"})
    board.down()
    board.backup("moved.backup", move=True)
    with pytest.raises(StoreUnavailable, match="has moved"):
        run.wait(60)
    # As if it had been starting at that moment.
    LocalFleet(board._settings).up(None, {})
    until(lambda: not project.fleet_pids())


def test_a_move_that_fails_leaves_the_store_open(project):
    project.board().runs()
    project.write("file", "not a folder")
    with pytest.raises(OSError, match="file"):
        project.board().backup("file/store.backup", move=True)
    assert project.board().runs() == []


def test_a_backup_replaces_only_a_backup_and_never_comes_from_a_store_that_is_not_there(project):
    with pytest.raises(Refused, match="nothing to back up"):
        project.board().backup("store.backup")
    assert list(project.folder.iterdir()) == []
    project.board().runs()
    project.write("notes.txt", "mine")
    for taken in ("notes.txt", ".dispatch", ".dispatch/store.sqlite"):
        with pytest.raises(BadInput, match="is no backup"):
            project.board().backup(taken)
    for _ in range(2):
        project.board().backup("nightly/store.backup")
    assert [(each.name, each.stat().st_mode & 0o777) for each in Path("nightly").iterdir()] == [
        ("store.backup", 0o600)
    ]


def test_what_is_no_whole_backup_is_refused_and_so_is_a_store_in_use(board, work, tmp_path, monkeypatch):
    work.finish(board, *GATED)
    board.backup("good.backup")
    whole = Path("good.backup").read_bytes()
    Path("short.backup").write_bytes(whole[: len(whole) // 2])
    Path("changed.backup").write_bytes(whole.replace(b"1e-320", b"9e-320"))
    with Board.open(home=tmp_path / "new") as new:
        for file, cause in [
            ("short.backup", "is damaged"),
            ("changed.backup", "is damaged"),
            ("steps.py", "is no backup"),
            ("god.backup", "good.backup"),
        ]:
            with pytest.raises(BadInput, match=cause):
                new.restore(file)
        with monkeypatch.context() as older, pytest.raises(BadInput, match="newer Dispatch"):
            older.setattr(
                backup, "schema", SimpleNamespace(REVISIONS=("0001",), revision_of=schema.revision_of)
            )
            new.restore("good.backup")
        new.restore("good.backup")
        with pytest.raises(Refused, match="not empty"):
            new.restore("good.backup")


@pytest.mark.parametrize("had_webhook", [True, False])
def test_a_restore_leaves_to_be_sent_only_what_was_raised_for_a_webhook(board, work, had_webhook, tmp_path):
    # The node has no webhook, and turns it off as it starts. It has done so once it has run a card.
    work.finish(board, {"role": "quick"})
    if had_webhook:
        notices.turn_on(board._store)
    work.finish(board, {"role": "quick"})
    board.backup("store.backup")
    with Board.open(home=tmp_path / "new") as new:
        notices.turn_on(new._store)
        new.restore("store.backup")
        with new._store.read() as connection:
            assert notices.any_due(connection, new._store.now(connection)) == had_webhook


def test_a_backup_in_the_project_does_not_travel_with_a_run(board, work):
    board.backup("nightly")
    run = work.finish(board, {"code": "output = sorted(os.listdir(Path(__file__).parent))"})
    assert "steps.py" in run.output("s0")
    assert "nightly" not in run.output("s0")
