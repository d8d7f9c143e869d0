"""Cancels, retries and imports that take many chunks, and commands that die in the middle of them."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner
from sqlalchemy import func, select, update

from dispatch import BadInput, Board, Failed, Refused, Spawned, Waiting
from dispatch.board.backend import Backend
from dispatch.cli import cli
from dispatch.cli.commands import runs as run_commands
from dispatch.store.copies import transfer
from dispatch.store.dataflow import results
from dispatch.store.moves import bulk, chunks, lifecycle, retries, sweep
from dispatch.store.moves.endings import Ending
from dispatch.store.tables import cards, imports, lines, metadata
from dispatch.testing import inline_board
from tests.engine.stores import HandDriven, commit, stages
from tests.engine.work import kinds, states
from tests.support.waiting import is_alive, until

ITEMS = list(range(10))
MANUAL = {"adapter": "manual"}
DIES_IN_A_CANCEL = """
import os, signal
from dispatch import Board
from dispatch.board.waker import Waker
from dispatch.store.moves import bulk, chunks

bulk.CHUNK_CARDS, bulk.TAKE_OVER_SECONDS = 3, 0
Waker.ensure_fleet = lambda *_: None
make_chunk = chunks.make_chunk

def die_before_the_commit(*arguments):
    make_chunk(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

chunks.make_chunk = die_before_the_commit
Board.open().run("last").cancel()
"""


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(bulk, "CHUNK_CARDS", 3)
    monkeypatch.setattr(transfer, "_CHUNK_CHARS", 3000)
    # Nodes leave a dead command's move alone until a test says otherwise.
    monkeypatch.setattr(bulk, "TAKE_OVER_SECONDS", 3600)


def kill(*_):
    raise Killed


@contextmanager
def dying():
    """A command in this block dies after the first transaction of its move."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Backend, "finish_moves", kill)
        yield


def waiting_fan_out(board, work, **more):
    run = work.finish(board, {"id": "all", "role": "ask", "for_each": ITEMS, **more}, ask=MANUAL)
    assert run.summary().counts == {"waiting": 11}
    return run


def test_a_cancel_stops_running_cards_at_once_and_a_node_finishes_it(any_board, work, monkeypatch):
    code = "if card.item == 9: mark(card, 'start'); time.sleep(600)"
    run = work.submit(any_board, {"id": "all", "code": code, "for_each": ITEMS})
    running = work.started()
    until(lambda: run.summary().counts.get("completed") == 9)
    monkeypatch.setattr(bulk, "TAKE_OVER_SECONDS", 0)
    with dying():
        run.cancel()
    assert (run.card("all").state, run.card("all/9").state) == ("cancelled", "cancelled")
    until(lambda: not is_alive(running["pid"]))
    assert (run.wait(60).status, run.summary().counts) == ("cancelled", {"completed": 9, "cancelled": 2})


def test_the_next_command_finishes_a_cancel_that_was_killed_with_no_node_there(project, work):
    with inline_board(project.home) as board:
        waiting_fan_out(board, work)
    died = subprocess.run([sys.executable, "-c", DIES_IN_A_CANCEL], env=project.env)
    run = project.board().run("last")
    assert died.returncode == -signal.SIGKILL
    assert (run.summary().status, run.summary().counts) == ("running", {"waiting": 7, "cancelled": 4})
    assert (run.wait(60).status, run.summary().counts) == ("cancelled", {"cancelled": 11})
    assert [event.kind for event in run.events()].count("cancelled") == 11


@pytest.mark.parametrize("move", ["cancel", "retry"])
def test_ctrl_c_says_that_a_stored_move_goes_on(board, work, monkeypatch, move):
    def interrupt(*_):
        raise KeyboardInterrupt

    run = waiting_fan_out(board, work)
    if move == "retry":
        run.cancel()
    monkeypatch.setattr(run_commands, "open_board", lambda: board)
    monkeypatch.setattr(Backend, "finish_moves", interrupt)
    result = CliRunner().invoke(cli, [move, run.id])
    assert (result.exit_code, run.summary().status) == (130, "running")
    assert f"A {move} that has begun goes on" in result.stderr


def test_a_retry_during_a_cancel_reopens_everything(board, work):
    run = waiting_fan_out(board, work)
    with dying():
        run.cancel()
    assert run.retry() == 11
    run.wait(60)
    assert {(card.state, card.attempt) for card in run.cards()} == {("waiting", 2)}


@pytest.mark.parametrize("stage", [None, "all", "all/9"])
def test_a_cancel_during_a_retry_takes_what_is_yet_to_be_reopened(board, work, stage):
    run = waiting_fan_out(board, work)
    run.cancel()
    with dying():
        run.retry()
    assert (run.summary().status, run.card("all/9").state) == ("running", "cancelled")
    run.cancel(stage)
    run.wait(60)
    cancelled = {card.stage: card.attempt for card in run.cards(state="cancelled")}
    assert cancelled == dict.fromkeys([stage] if stage == "all/9" else states(run), 1)


def test_a_signal_an_export_and_a_prune_never_take_a_move_for_done(board, work):
    first, second = (waiting_fan_out(board, work) for _ in range(2))
    for run in (first, second):
        with dying():
            run.cancel()
        assert run.card("all/9").state == "waiting"
    assert board.prune(0)["runs"] == []
    with pytest.raises(Refused, match='"all/9" is cancelled'):
        first.complete("all/9", {"summary": "Done."})
    second.export("out")
    assert json.loads(Path("out/run.json").read_text())["counts"] == {"cancelled": 11}


def test_a_node_finishes_the_cancel_below_a_parent_that_has_passed_its_deadline(project, board, work):
    project.write(
        "parent.py",
        """
        from dispatch import Child, Spawned, Worker

        class Parent(Worker):
            coordinates = True

            def preflight(self, check):
                check.use_role("ask", "role")

            def submit(self, card):
                return Spawned(Child(str(number), "ask") for number in range(10))
        """,
    )
    run = work.finish(board, {"id": "p", "role": "p"}, p={"module": "parent:Parent"}, ask=MANUAL)
    with board._store.write(run.id) as transaction:
        overdue = update(cards).where(cards.c.path == "p").values(deadline_seconds=1, deadline_at=0)
        transaction.connection.execute(overdue)
    until(lambda: run.summary().status == "failed")
    assert {card.error.message for card in run.cards(parent="p")} == {"p is failed"}


@pytest.fixture
def by_hand(store_url, tmp_path):
    driven = HandDriven(store_url or f"sqlite:///{tmp_path}/store.sqlite")
    yield driven
    driven.store.database.close()


def start_children(by_hand, node):
    """The leases of a new run's cards all/0 to all/9."""
    by_hand.submit(stages("all"))
    (parent,) = commit(node, slots=1)
    by_hand.spawn(parent, stages(*map(str, ITEMS)))
    return commit(node, [Ending(parent, Spawned())], slots=len(ITEMS))


def test_a_deadline_does_not_fail_a_card_that_a_cancel_has_yet_to_reach(by_hand):
    node = by_hand.node()
    children = start_children(by_hand, node)
    commit(node, [Ending(lease, Waiting("approval")) for lease in children])
    run_id = children[0].run_id
    with by_hand.store.write(run_id) as transaction:
        lifecycle.cancel_on_request(transaction, run_id, None, {"code": "CANCELLED", "message": ""})
        transaction.change_all(cards.c.path == "all/9", deadline_seconds=1, deadline_at=0)
    assert not node.look_for_work(has_free_slot=True)
    with by_hand.store.write(run_id) as transaction:
        sweep.end_overdue_and_lost(transaction, run_id)
    chunks.finish(by_hand.store, run_id)
    assert by_hand.summary(run_id).counts == {"cancelled": 11}


def test_a_card_that_is_revoked_during_a_retry_stays_cancelled(by_hand):
    node = by_hand.node()
    *others, last = start_children(by_hand, node)
    commit(node, [Ending(lease, Failed("BAD", "")) for lease in others])
    with by_hand.store.write(last.run_id) as transaction:
        retries.retry(transaction, last.run_id, None, errors=False)
    assert node.cancel(last, "revoked")
    chunks.finish(by_hand.store, last.run_id)
    assert by_hand.summary(last.run_id).counts == {"waiting": 1, "ready": 9, "cancelled": 1}


def test_a_new_budget_releases_every_card(board, work):
    role = {"function": "item", "cost_per_card_usd": 1}
    run = work.finish(board, {"role": "paid", "for_each": ITEMS}, paid=role, budget_usd=1)
    assert run.retry(budget_usd=10) == 9
    assert (run.wait(60).status, run.output("s0")) == ("completed", ITEMS)


def test_no_card_starts_with_the_old_files_after_a_refresh_that_was_killed(any_board, work):
    def write(code):
        return work.arguments({"code": code, "for_each": ITEMS})[::2]

    run = any_board.submit(*write("assert card.item == 4; output = 'old'"))
    assert run.wait(60).status == "failed"
    write("output = 'new'")
    with dying():
        run.retry(refresh=True)
    with pytest.raises(Refused, match="nothing to retry"):
        run.retry()
    run.wait(60)
    assert run.output("s0") == ["new"] * 4 + ["old"] + ["new"] * 5


def test_a_roles_new_deadline_reaches_every_card_but_those_with_their_own(board, work):
    def write(deadline_ms):
        both = [{"role": "ask", "for_each": ITEMS}, {"role": "ask", "deadline_ms": 7_000_000}]
        return work.arguments(*both, ask=MANUAL | {"config": {"deadline_ms": deadline_ms}})[::2]

    run = board.submit(*write(8_000_000))
    run.wait(60)
    run.cancel()
    write(9_000_000)
    run.retry(refresh=True)
    with board._store.read() as connection:
        seconds = dict(connection.execute(select(cards.c.path, cards.c.deadline_seconds)).all())
    assert seconds == {"s0": None, "s1": 7000} | {f"s0/{item}": 9000 for item in ITEMS}


# Imports


@pytest.fixture
def exported(board, work):
    run = waiting_fan_out(board, work, deadline_ms=9_000_000)
    run.export("out")
    return run


@pytest.fixture
def other(tmp_path, store_url):
    with Board.open(home=tmp_path / "other", store_url=store_url) as opened:
        yield opened


def import_with(board, interruption):
    """Import, and call `interruption` once all cards are written."""

    def lines_of(table):
        if table == "events":
            interruption()
        return Path(f"out/store/{table}.jsonl").read_text().splitlines()

    transfer.load(board._store, json.loads(Path("out/store/runs.jsonl").read_text()), lines_of)


def tables_in_use(board):
    with board._store.read() as connection:
        return {
            name
            for name, table in metadata.tables.items()
            if connection.scalar(select(func.count()).select_from(table))
        }


def assert_is_copy(run, original):
    assert states(run) == states(original)
    assert kinds(run, None) == [*kinds(original, None), "run_imported"]


def test_an_import_under_way_is_invisible_and_outlasts_a_prune(exported, other):
    def look():
        other.prune(0)
        with other._store.write() as transaction:
            transaction.connection.execute(update(cards).values(cache_key="key"))
        with other._store.read() as connection:
            assert sweep.queues_with_work(connection) == set()
            assert results.cached_result(connection, ["key"], with_findings=False) is None
        assert (other.runs(), other.inbox()) == ([], {})

    import_with(other, look)
    assert_is_copy(other.run(exported.id), exported)


def test_a_killed_import_is_pruned_in_time_or_can_be_repeated_at_once(exported, other):
    with pytest.raises(Killed):
        import_with(other, kill)
    with other._store.write() as transaction:
        transaction.connection.execute(update(imports).values(alive_until=0))
    other.prune(30)
    assert tables_in_use(other) <= {"blobs"}

    with pytest.raises(Killed):
        import_with(other, kill)
    assert_is_copy(other.import_run("out", take_over=True), exported)


def test_of_two_imports_at_once_the_later_wins(exported, other):
    with pytest.raises(Refused, match="another has taken over"):
        import_with(other, lambda: other.import_run("out", take_over=True))
    assert_is_copy(other.run(exported.id), exported)


def rewrite(table, change):
    file, manifest_file = Path(f"out/store/{table}.jsonl"), Path("out/store/manifest.json")
    rows = [change(json.loads(line)) for line in file.read_text().splitlines()]
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    manifest = json.loads(manifest_file.read_text())
    manifest["sizes"][table] = file.stat().st_size
    manifest_file.write_text(json.dumps(manifest | {"schema": "0001"}))


def test_an_export_of_the_released_version_imports_and_one_that_fails_leaves_nothing(exported, project):
    for table, added in [("lines", "submitted_at"), ("cards", "unpriced_model")]:
        rewrite(table, lambda row, added=added: {name: value for name, value in row.items() if name != added})
    with Board.open(home=project.folder / "other") as other:
        created_at = other.import_run("out", take_over=True).summary().created_at
        with other._store.read() as connection:
            assert set(connection.scalars(select(lines.c.submitted_at))) == {created_at}

    rewrite("events", lambda row: row | {"card_id": 999})
    with Board.open(home=project.folder / "third") as third:
        with pytest.raises(BadInput, match="no row 999"):
            third.import_run("out", take_over=True)
        assert tables_in_use(third) <= {"blobs"}
