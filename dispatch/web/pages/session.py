"""Whose token a browser has signed in with, and signing out."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from dispatch.model.security.callers import RIGHTS
from dispatch.web.access import TheCaller, needs
from dispatch.web.templating import render

router = APIRouter()


@router.get("/session")
def session(caller: TheCaller) -> Response:
    return HTMLResponse(render("session.html", caller=caller, rights=list(filter(caller.can, RIGHTS))))


@router.post("/session/end")
@needs("view")
def sign_out(request: Request) -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(request.app.state.sessions.cookie_name)
    return response
