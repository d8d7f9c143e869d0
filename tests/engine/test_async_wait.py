import asyncio
import threading

import pytest

GATE = {"stages": [{"id": "review", "type": "human_gate"}]}


@pytest.fixture
def held(board):
    """A run that is running until its queue is resumed."""
    board.pause("default")
    return board.submit(GATE)


def test_a_timeout_gives_the_run_as_it_is_and_a_cancel_leaves_it_alone(board, held):
    async def main():
        assert (await held.wait_async(0.05)).status == "running"
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(held.wait_async(), 0.05)
        board.resume("default")
        assert (await held.wait_async()).needs_person == ["review"]
        held.approve("review")
        assert await held.wait_async() == held.wait()

    asyncio.run(main())
    assert held.summary().status == "completed"


def test_a_thousand_waits_share_a_few_threads(board, held):
    async def main():
        before = set(threading.enumerate())
        waits = [asyncio.create_task(held.wait_async()) for _ in range(1000)]
        # This one's reads queue behind the first look of all the others.
        await asyncio.create_task(held.wait_async(0))
        # The node may still be starting its own threads, which are daemons.
        assert len([each for each in set(threading.enumerate()) - before if not each.daemon]) <= 4
        assert not any(wait.done() for wait in waits)
        for wait in waits[50:]:
            wait.cancel()
        held.cancel()
        return await asyncio.gather(*waits[:50])

    assert {view.status for view in asyncio.run(main())} == {"cancelled"}
