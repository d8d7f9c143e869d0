"""A store that is set up wrongly is refused in one line, with a cure that works."""

import re
import sqlite3
from contextlib import closing

import psycopg
import pytest

from dispatch import BadInput, Board, StoreUnavailable
from dispatch.board import doctor
from dispatch.store import schema
from dispatch.store.access import require_writable
from dispatch.store.sql import postgres as postgres_engine, urls
from dispatch.store.sql.database import Database
from dispatch.testing import inline_board
from tests.product.test_promises import dump_of
from tests.support.servers import Postgres, free_port


def as_owner(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(sql)


def new_user(url):
    """The database's URL for a user who has been granted nothing."""
    name = f"User-{url[-8:]}"
    as_owner(url, f'CREATE USER "{name}"; REVOKE CREATE ON SCHEMA public FROM PUBLIC')
    return url.replace("dispatch@", f"{name}:hunter2@")


def refusal(url, action=Board.runs, kind=StoreUnavailable):
    with pytest.raises(kind) as raised, Board.open(store_url=url) as board:
        action(board)
    (line,) = str(raised.value).splitlines()
    assert "hunter2" not in line
    return line


def check_writable(board):
    require_writable(board._store.database)


def test_an_old_sqlite_is_refused_before_a_store_is_made(project, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    assert "has SQLite 3.34.1, and Dispatch needs 3.35 or later. Use a Python" in refusal(None)
    assert not (project.home / "store.sqlite").exists()


def test_an_old_postgres_is_refused(project, postgres, monkeypatch):
    monkeypatch.setattr(postgres_engine, "OLDEST_POSTGRES", 99)
    assert re.search(r"it is PostgreSQL \d+.*needs 99 or later. Upgrade", refusal(postgres.new_database()))


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_no_store_is_made_in_a_database_that_is_not_utf8(project, postgres, encoding):
    url = postgres.new_database(encoding)
    line = refusal(url)
    assert f"its encoding is {encoding}" in line
    with closing(Database(url)) as database, pytest.raises(StoreUnavailable, match="needs UTF8"):
        schema.migrate(database)
    server, _, name = url.rpartition("/")
    as_owner(url, line[line.index("CREATE") :].replace("name", f"{name}_anew"))
    with Board.open(store_url=f"{server}/{name}_anew") as board:
        assert board.runs() == []


def test_a_latin1_store_of_the_release_goes_on_and_moves_with_its_text_whole(project, postgres, work):
    url = postgres.new_database("LATIN1")
    as_owner(url, dump_of("0001-busy-postgres"))
    as_owner(url, "UPDATE public.runs SET workflow_id = 'café'")
    with closing(Database(url)) as database:
        schema.migrate(database)
    with inline_board(project.home, store_url=url) as old:
        run = work.finish(old, {"code": "card.charge(None, model='модель'); output = 'ключ é'"}, key="clé")
        with pytest.raises(BadInput, match=r"cannot hold a name.*dispatch backup"):
            work.submit(old, {"role": "quick"}, key="ключ")
        assert any("LATIN1 cannot hold" in each.detail for each in doctor._encoding(old._backend))
        old.backup("latin1.backup")
    with Board.open(store_url=postgres.new_database()) as new:
        new.restore("latin1.backup")
        assert len(new.runs(workflow="café")) == 4
        assert new.run(run.id).output("s0") == "ключ é"


@pytest.mark.parametrize("revoked", ["CREATE", "ALL"])
def test_a_user_who_may_not_create_tables_is_given_the_grant(project, postgres, revoked):
    owner = postgres.new_database()
    user = new_user(owner)
    as_owner(owner, f"REVOKE {revoked} ON SCHEMA public FROM PUBLIC")
    as_owner(owner, refusal(user).partition("run: ")[2])
    with Board.open(store_url=user) as board:
        check_writable(board)


def test_a_user_without_rights_on_the_tables_is_given_the_grants(project, postgres, work):
    owner = postgres.new_database()
    with Board.open(store_url=owner) as board:
        board.runs()
    user = new_user(owner)
    on_tables, on_sequences = refusal(user).partition("run: ")[2].split("; ")
    as_owner(owner, on_tables)
    assert "lacks USAGE on" in refusal(user, check_writable)
    as_owner(owner, on_sequences)
    with inline_board(project.folder / "old") as old:
        work.finish(old, {"role": "quick"})
        old.backup("old.backup")
    with inline_board(project.home, store_url=user) as board:
        check_writable(board)
        board.restore("old.backup")
        assert work.finish(board, {"role": "quick"}).poll().status == "completed"


def test_a_standby_can_be_read_and_a_list_of_hosts_finds_the_primary(project, request):
    # A server of its own, since the shared one has many databases to copy.
    postgres = Postgres().start()
    request.addfinalizer(postgres.remove)
    primary = postgres.new_database()
    with Board.open(store_url=primary) as board:
        board.pause("before")
    with postgres.standby() as standby:
        url = primary.replace(str(postgres.port), str(standby.port), 1)
        with Board.open(store_url=url) as board:
            assert board.queue("before").paused
        for action in (check_writable, lambda board: board.pause("after")):
            assert re.search("read-only.*Name the primary", refusal(url, action))
        both = primary.replace("@", f":hunter2@127.0.0.1:{standby.port},")
        with Board.open(store_url=f"{both}?target_session_attrs=read-write") as board:
            board.pause("after")
            assert board.queue("after").paused


def test_each_host_that_failed_is_named(project):
    first, second = free_port(), free_port()
    line = refusal(f"postgresql://me:hunter2@127.0.0.1:{first},127.0.0.1:{second}/db")
    assert line.startswith(f"the store at postgresql://me@127.0.0.1:{first},127.0.0.1:{second}/db cannot")
    assert f"port {first} failed" in line and f"port {second} failed" in line


@pytest.mark.parametrize(
    ("hosts", "names", "ports"),
    [
        ("a:1,b:2", "a,b", "1,2"),
        ("a,b:2", "a,b", ",2"),
        ("[::1]:1,[::2]", "::1,::2", "1,"),
        ("a,b", "a,b", ","),
    ],
)
def test_a_list_of_hosts_reaches_the_driver_as_libpq_reads_it(hosts, names, ports):
    with closing(Database(f"postgresql://me:p%40s/s@{hosts}/db?sslmode=require")) as database:
        _, given = database._engine.dialect.create_connect_args(database.url)
    assert (given["host"], given["port"], given["password"]) == (names, ports, "p@s/s")
    assert urls.name_of(database.url) == f"postgresql://me@{hosts}/db"


@pytest.mark.parametrize(
    ("url", "said"),
    [
        (
            "postgresql://me:hunter2@host/db?sslmod=require",
            'unknown option "sslmod". Did you mean "sslmode"?',
        ),
        ("postgresql://host/db?password=hunter2&zzz=1", 'unknown option "zzz". Remove it'),
        ("postgresql://host/db?password=a&hunter2", "should be NAME=VALUE"),
        ("postgresql://host/db?sslmode=require&sslmode=disable", '"sslmode" twice'),
        ("postgresql://host/db?host=a,b&port=hunter2", "one port, a number, for each host"),
        ("postgresql://me:a@hunter2@host/db", "write @ as %40"),
        ("postgresql://me:a@b/hunter2@host/db", "write @ as %40"),
        ("postgresql://me:hunter2/db", "bad host or port"),
        ("postgresql://a:1,b:hunter2/db", "bad host or port"),
        ("sqlite:///store.sqlite?mode=ro", 'takes no options. Remove "mode"'),
        ("mysql://me:hunter2@host/db", "should start with sqlite:/// or postgresql://"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, said):
    with pytest.raises(BadInput, match=re.escape(said)) as raised:
        Database(url)
    assert "hunter2" not in str(raised.value)


def test_a_bad_value_of_an_option_is_named(project, postgres):
    assert "connect_timeout" in refusal(f"{postgres.new_database()}?connect_timeout=soon")
