"""Export, import, replay, pruning and versions of the store."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select, update

from dispatch import BadInput, Refused
from dispatch.store import schema
from dispatch.store.sql.database import Database
from dispatch.store.tables import blobs, metadata
from dispatch.testing import inline_board
from tests.support.servers import require
from tests.support.waiting import until

STAGES = [
    {
        "id": "make",
        "code": "print('made'); card.attach('out.txt', b'x' * card.item); output = card.item",
        "for_each": [1, 2],
    },
    {"id": "gate", "type": "human_gate", "depends_on": ["make"]},
    {"id": "use", "role": "echo", "inputs": {"made": "make.output"}, "depends_on": ["gate"]},
]


def test_a_waiting_run_moves_to_another_store_and_goes_on(project, board, work, store_url, tmp_path):
    run = work.finish(board, *STAGES)
    project.run("export", "last", "--output", "out")
    exported = [json.loads(line) for line in Path("out/cards.jsonl").read_text().splitlines()]
    assert [
        Path("out", card["artifact_files"]["out.txt"]).read_text() for card in exported if card["artifacts"]
    ] == ["x", "xx"]
    with inline_board(tmp_path / "other", store_url=store_url) as other:
        work.finish(other, {"role": "quick"})
        before = [card.model_dump() | {"cursor": None} for card in run.cards()]
        moved = other.import_run("out")
        assert [card.model_dump() | {"cursor": None} for card in moved.cards()] == before
        assert (moved.artifact("make/1", "out.txt"), moved.logs("make/0")[0].text) == (b"xx", "made\n")
        moved.approve("gate")
        moved.wait(60)
        assert moved.output("use")["inputs"] == {"made": [1, 2]}
        with pytest.raises(Refused, match="already in this store"):
            other.import_run("out")


@pytest.mark.parametrize("export", ["export", "export_fixtures"])
def test_an_export_replaces_a_folder_of_ours_whole_and_touches_no_other(board, work, export):
    first = work.finish(board, {"id": "first", "code": "card.attach('first.txt', b'1')"})
    second = work.finish(board, {"id": "second", "role": "quick"})
    for run in (first, second):
        getattr(run, export)("out")
    assert not list(Path("out").rglob("first*"))
    Path("out/report.md").write_text("mine")
    before = sorted(Path("out").rglob("*"))
    with pytest.raises(BadInput, match="did not write"):
        getattr(first, export)("out")
    assert sorted(Path("out").rglob("*")) == before


def test_an_export_names_the_accepted_trys_artifact_and_not_the_rejected_one(board, work):
    draft = {"id": "draft", "code": "card.attach('text', b'good' if 'feedback' in card.inputs else b'bad')"}
    check = {
        "id": "check",
        "code": "output = {'passed': card.path.endswith('2'), 'feedback': 'Again.'}",
        "revise": {"stage": "draft"},
    }
    work.finish(board, draft, check).export("out")
    assert (Path("out/text").read_text(), Path("out/artifacts/draft/text").read_text()) == ("good", "bad")


def test_commands_refuse_what_would_harm_the_users_files_or_runs(project):
    project.write("fixtures", "mine")
    for arguments, cause in [
        (["prune", "--older-than", "6m"], "Write 6min or 180d"),
        (["export", "last", "--output", "out", "--fixtures", "."], "neither can be in the other"),
        (["init"], "nothing was written"),
    ]:
        assert cause in project.run(*arguments, code=2).stderr
    assert not Path("workflow.yaml").exists()


def test_a_damaged_export_is_refused_whole(board, work, tmp_path):
    work.finish(board, *STAGES).export("out")
    with Path("out/store/cards.jsonl").open("r+") as cards:
        cards.truncate(100)
    with inline_board(tmp_path / "other") as other:
        with pytest.raises(BadInput, match="has changed"):
            other.import_run("out")
        assert other.runs() == []


def test_fixtures_replay_in_another_checkout_and_notice_a_changed_input(project, board, work, tmp_path):
    stages = [
        {"id": "a", "role": "quick", "for_each": [1, 2]},
        {"id": "b", "role": "echo", "inputs": {"x": "a.output"}},
    ]
    recorded = work.finish(board, *stages)
    recorded.export_fixtures("fixtures")
    copy = shutil.copytree(project.folder, tmp_path / "checkout", ignore=shutil.ignore_patterns(".dispatch"))
    work.steps.unlink()
    replay = board.submit(work.files(*stages)[0], copy / "fixtures/runtime-map.json")
    assert (replay.wait(60).status, replay.output("b"), len(work.marks("start"))) == (
        "completed",
        recorded.output("b"),
        2,
    )

    stages[0]["for_each"] = [1, 3]
    stale = board.submit(work.files(*stages)[0], copy / "fixtures/runtime-map.json")
    stale.wait(60)
    assert (stale.card("a/0").state, stale.card("a/1").error.code) == ("completed", "FIXTURE_STALE")


def test_prune_takes_ended_runs_and_only_the_blobs_that_nothing_else_needs(any_board, work):
    ended = work.finish(any_board, {"code": "card.attach('own', b'only mine'); card.attach('shared', b'xx')"})
    waiting = work.finish(any_board, *STAGES)
    assert any_board.prune(1) == {"runs": [], "blobs": 0}
    with any_board._store.write() as transaction:
        transaction.connection.execute(update(blobs).values(used_at=0))
    assert any_board.prune(0, dry_run=True)["runs"] == [ended.id]
    assert any_board.prune(0) == {"runs": [ended.id], "blobs": 1}
    waiting.approve("gate")
    assert (waiting.wait(60).status, waiting.artifact("make/1", "out.txt")) == ("completed", b"xx")

    any_board.prune(0)
    with any_board._store.read() as connection:
        left = {
            name
            for name, table in metadata.tables.items()
            if connection.scalar(select(func.count()).select_from(table))
        }
    assert left <= {"nodes"}


def indexes_of(database):
    query = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename <> 'dispatch_version'"
    if database.has_single_writer:
        query = "SELECT sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL"
    with database.read() as connection:
        return set(connection.exec_driver_sql(query).scalars())


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_the_migrations_make_the_tables_that_the_code_expects(store_url, tmp_path, request):
    database = Database(store_url or f"sqlite:///{tmp_path}/store.sqlite")
    assert schema.migrate(database) == (None, schema.REVISIONS[-1])
    # Alembic cannot compare the expressions and conditions of indexes, so their definitions are compared below.
    options = {
        "version_table": schema.version_table.name,
        "include_object": lambda _, name, kind, *rest: kind != "index",
    }
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == schema.REVISIONS[-1]
    new_url = request.getfixturevalue("postgres").new_database() if store_url else f"sqlite:///{tmp_path}/new"
    new = Database(new_url)
    schema.require_current(new)
    assert indexes_of(database) == indexes_of(new)
    database.close()
    new.close()


def test_a_store_is_not_migrated_under_a_running_node(project, board):
    until(board.nodes)
    with board._store.write() as transaction:
        transaction.connection.execute(update(schema.version_table).values(version_num="0001"))
    assert "stop the store's nodes first" in project.run("migrate", code=2).stderr


def test_a_newer_store_is_refused(project):
    assert project.json("migrate")["to"] == schema.REVISIONS[-1]
    with project.board()._store.write() as transaction:
        transaction.connection.execute(update(schema.version_table).values(version_num="9999"))
    for command in ("worker", "migrate"):
        assert "newer than this Dispatch knows" in project.run(command, code=4).stderr


@pytest.mark.slow
def test_a_full_disk_gives_a_clear_error_and_leaves_the_store_whole(tmp_path):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    require(
        shutil.which("unshare") and not subprocess.run([*private_mounts, "true"]).returncode,
        "a mount namespace",
    )
    subprocess.run(
        [*private_mounts, sys.executable, "-m", "tests.engine.store.full_disk", tmp_path],
        check=True,
        cwd=Path(__file__).parents[3],
    )


def test_pages_of_a_runs_cards_come_in_order_whatever_their_states(any_board, work):
    run = work.finish(
        any_board,
        {"code": "assert card.item % 3", "for_each": list(range(10))},
        STAGES[1] | {"depends_on": ["s0"]},
    )
    work.finish(any_board, {"role": "quick"})
    pages = [run.cards(limit=5)]
    while page := run.cards(after=pages[-1][-1].cursor, limit=5):
        pages.append(page)
    assert [len(page) for page in pages] == [5, 5, 2]
    assert [card for page in pages for card in page] == run.cards()
