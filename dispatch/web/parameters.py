"""What routes are handed: the board, a run, and values that are safe to give a database."""

from typing import Annotated

from fastapi import Depends, Path, Query, Request

from dispatch.board.board import Board
from dispatch.board.run import Run

LARGEST_ID = 2**63 - 1


async def _board(request: Request) -> Board:
    board: Board = request.app.state.board
    return board


TheBoard = Annotated[Board, Depends(_board)]


RunName = Annotated[str, Path(description="An id, a unique prefix, or `last`.")]


def _run(board: TheBoard, run_id: RunName) -> Run:
    return board.run(run_id)


TheRun = Annotated[Run, Depends(_run)]
Cursor = Annotated[
    int, Query(ge=0, le=LARGEST_ID, description="The last `cursor` or `id` of the page before.")
]
RunCursor = Annotated[str | None, Query(description="The last run's id on the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
OptionalLimit = Annotated[int | None, Query(ge=1, le=1000)]
# PostgreSQL's text cannot hold NUL.
Words = Annotated[str, Query(max_length=1000, pattern=r"^[^\x00]*$")]
When = Annotated[
    str | None, Query(max_length=100, description="A date, a time or an age, in the server's time zone.")
]
Moment = Annotated[
    float | None, Query(allow_inf_nan=False, description="The last `created_at` of the page before.")
]
