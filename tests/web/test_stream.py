"""Event streams share their reads of the store, and each still gets all that is its own."""

import asyncio

import pytest
from sqlalchemy import event

from dispatch import Board
from dispatch.store.moves import leases
from dispatch.web.api.news import NewsReader, Position
from tests.engine.stores import HandDriven, commit, completed, stages


class Logging:
    """A run of two running cards, whose logs the test writes."""

    def __init__(self, driven):
        self._store = driven.store
        self.id = driven.submit(stages("a", "b"))
        self.node = driven.node()
        self.leases = {lease.path: lease for lease in commit(self.node, slots=2)}

    def log(self, stage, *texts):
        with self._store.write(self.id) as transaction:
            leases.append_logs(transaction, [(self.leases[stage], text) for text in texts])


@pytest.fixture(params=["sqlite", "postgres"])
def opened(request, tmp_path):
    is_postgres = request.param == "postgres"
    url = request.getfixturevalue("postgres").new_database() if is_postgres else f"sqlite:///{tmp_path}/store"
    driven = HandDriven(url)
    with Board.open(home=tmp_path, store_url=url) as board:
        yield board, driven
    driven.store.database.close()


def one_round(reader, positions):
    async def together():
        return await asyncio.gather(*map(reader.read_in_next_round, positions))

    return asyncio.run(together())


def texts(news):
    return [chunk.text for chunk in news.chunks]


def test_streams_at_different_places_each_get_every_chunk_once(opened):
    board, driven = opened
    reader = NewsReader(board)
    run, other = Logging(driven), Logging(driven)
    many = [str(number) for number in range(130)]
    run.log("a", *many)
    other.log("a", "another run's")
    run.log("b", "first of b")
    start = Position(run.id, None, None, 0)
    whole, of_b, of_store, of_none = one_round(
        reader,
        [
            start,
            Position(run.id, "b", None, 0),
            Position(None, None, None, None),
            Position("gone", None, 1, 0),
        ],
    )
    assert (texts(whole), whole.has_more, texts(of_b), of_none.is_gone) == (
        many[:100],
        True,
        ["first of b"],
        True,
    )

    run.log("b", "second of b")
    commit(other.node, completed(other.leases["a"]))
    rest, more_of_b, slow, changed = one_round(
        reader, [whole.position, of_b.position, start, of_store.position]
    )
    assert texts(rest) == [*many[100:], "first of b", "second of b"]
    assert (texts(more_of_b), texts(slow)) == (["second of b"], many[:100])
    assert rest.position.revision == whole.position.revision == board.run(run.id).statistics.revision()
    assert changed.position.revision > of_store.position.revision


def test_fifty_idle_streams_make_one_query(opened):
    board, driven = opened
    reader = NewsReader(board)
    runs = [Logging(driven) for _ in range(5)]
    for run in runs:
        run.log("a", "text")
    caught_up = one_round(reader, [Position(run.id, stage, None, 0) for run in runs for stage in "ab"])
    queries = []
    event.listen(board._store.database._engine, "before_cursor_execute", lambda *query: queries.append(query))
    assert not any(news.chunks for news in one_round(reader, [news.position for news in caught_up] * 5))
    assert len(queries) == 1


def test_a_stream_that_leaves_does_not_end_the_round_for_the_others(opened):
    reader = NewsReader(opened[0])

    async def one_leaves():
        position = Position(None, None, None, None)
        leaving, staying = (asyncio.create_task(reader.read_in_next_round(position)) for _ in range(2))
        await asyncio.sleep(0)
        leaving.cancel()
        return await staying

    assert asyncio.run(one_leaves()).position.revision == 0
