"""Puts the routes together, and turns errors into answers."""

from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from dispatch.board.board import Board
from dispatch.model import bounds
from dispatch.model.errors import (
    BadInput,
    DispatchError,
    Forbidden,
    NotFound,
    Problem,
    Refused,
    StoreUnavailable,
)
from dispatch.web.access import Guard, authorize
from dispatch.web.api import metrics, moves, reads, starting, stream
from dispatch.web.api.news import NewsReader
from dispatch.web.pages import cards, overviews, runs, session, workflows
from dispatch.web.responses import AsciiJson, error_response
from dispatch.web.sessions import Sessions
from dispatch.web.wording import problems_for

# The most particular class comes first.
_ANSWERS = {
    NotFound: (404, "NOT_FOUND"),
    Forbidden: (403, "FORBIDDEN"),
    Refused: (409, "REFUSED"),
    StoreUnavailable: (503, "STORE_UNAVAILABLE"),
    DispatchError: (400, "BAD_INPUT"),
}


def create_app(board: Board, token: str, is_stopping: Callable[[], bool] = lambda: False) -> FastAPI:
    """`is_stopping` ends the event streams, which would otherwise keep the server from shutting down."""
    app = FastAPI(
        title="Dispatch",
        version=version("dispatch-fleet"),
        openapi_url="/api/openapi.json",
        # FastAPI's own pages load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(authorize)],
        default_response_class=AsciiJson,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.board = board
    app.state.sessions = Sessions(board, token)
    app.state.news = NewsReader(board)
    app.state.is_stopping = is_stopping
    for module in (reads, starting, moves, stream):
        checks = [reads.BEARER, Depends(_refuse_unknown_query)]
        app.include_router(module.router, prefix="/api", dependencies=checks, responses=reads.ERRORS)
    app.include_router(metrics.router)
    for module in (overviews, runs, cards, workflows, session):
        app.include_router(module.router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("dispatch.web", "static"), ("dispatch.rendering", "static")]))
    for kind in (DispatchError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _answer_error)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=bounds.DOCUMENT_BYTES)
    app.add_middleware(Guard, sessions=app.state.sessions)
    return app


def _refuse_unknown_query(request: Request) -> None:
    """If it were ignored, `?key=` would let a run start twice, and `?stage=` would cancel a whole run."""
    if request.method != "POST":
        return
    known = {field.alias for field in request.scope["route"].dependant.query_params}
    if unknown := sorted(request.query_params.keys() - known):
        raise BadInput(
            *(
                Problem("is not read from the query. A move's fields go in its JSON body", place=name)
                for name in unknown
            )
        )


def _answer_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(request, error.status_code, [error.detail], headers=error.headers)
    if isinstance(error, RequestValidationError):
        error = BadInput(*map(_request_problem, error.errors()))
    status, code = next(answer for kind, answer in _ANSWERS.items() if isinstance(error, kind))
    return error_response(request, status, problems_for(request, error), code)


def _request_problem(fault: Mapping[str, Any]) -> Problem:
    if fault["type"] == "json_invalid":
        return Problem(f"the body is not JSON: {fault['ctx']['error']}, at character {fault['loc'][1]}")
    if isinstance(fault.get("input"), bytes):
        # As from `curl -d`, which calls it a form.
        return Problem('send the body as JSON, with the header "Content-Type: application/json"')
    # The first part of a location only says whether the value was in the body, the query or the path.
    location = fault["loc"][1:] or fault["loc"]
    return Problem(fault["msg"], place=".".join(map(str, location)))
