"""Who may ask: a token or its cookie, the right that each route needs, and the refusal of other sites."""

import base64
import hashlib
from collections.abc import Callable
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, urlencode

from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dispatch.board.registry.tokens import hash_of
from dispatch.model.errors import StoreUnavailable
from dispatch.model.security.callers import Caller, Right
from dispatch.web.responses import error_response
from dispatch.web.sessions import Sessions
from dispatch.web.templating import render

_READ_METHODS = ("GET", "HEAD")
_HEALTH_PATH = "/healthz"
_NEEDS_TOKEN = "This needs a token. Open the link that the board printed, or send yours as a Bearer token."
_WRONG_TOKEN = (
    "That is not a token of this board, or it has been revoked."
    " Unless DISPATCH_BOARD_TOKEN is set, each start gives the board a new token of its own."
)
_REVOKED = "The token that this browser signed in with has been revoked."
_CANNOT_CHECK = "The token cannot be checked, because the store cannot be reached."
_FOREIGN = "The request did not come from one of the board's own pages."

_Endpoint = TypeVar("_Endpoint", bound=Callable[..., Any])
_RIGHTS_NEEDED: dict[Callable[..., Any], Right] = {}


def caller_of(request: Request) -> Caller:
    """Whose token came with the request. A page's template has it as `caller`."""
    caller: Caller = request.state.caller
    return caller


TheCaller = Annotated[Caller, Depends(caller_of)]


async def is_still_allowed(request: Request) -> bool:
    """For an answer that goes on for long, during which its token may be revoked."""
    sessions: Sessions = request.app.state.sessions
    return await sessions.holder_of(request.state.token_hash) is not None


def needs(right: Right) -> Callable[[_Endpoint], _Endpoint]:
    """Every route that is not a GET must say which right it needs, or nobody may call it."""

    def declare(endpoint: _Endpoint) -> _Endpoint:
        _RIGHTS_NEEDED[endpoint] = right
        return endpoint

    return declare


async def authorize(request: Request) -> None:
    """Runs before every route."""
    if request.scope["path"] == _HEALTH_PATH:
        return
    default: Right | None = "view" if request.method in _READ_METHODS else None
    right = _RIGHTS_NEEDED.get(request.scope["endpoint"], default)
    if right is None:
        raise HTTPException(403, "This route does not say which right it needs, so nobody may call it.")
    caller = caller_of(request)
    if not caller.can(right):
        raise HTTPException(403, f'This needs a token that can {right}, and "{caller.name}" cannot.')


class Guard:
    """In front of every route, so that a new one cannot be left open."""

    def __init__(self, app: ASGIApp, sessions: Sessions) -> None:
        self._app = app
        self._sessions = sessions
        self._headers = _protective_headers()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                # Static files have an ETag, and may be kept as long as they are checked.
                headers.setdefault("Cache-Control", "private, no-cache" if "etag" in headers else "no-store")
                for name, value in self._headers.items():
                    headers.setdefault(name, value)
            await send(message)

        is_open = scope["type"] == "lifespan" or scope["path"] == _HEALTH_PATH
        answer = None if is_open else await self._intercept(Request(scope))
        await (answer or self._app)(scope, receive, send_protected)

    async def _intercept(self, request: Request) -> Response | None:
        if _is_foreign(request):
            return error_response(request, 403, [_FOREIGN])
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return await self._identify(request, hash_of(bearer.strip()), _WRONG_TOKEN)
        if "token" in request.query_params and request.method in _READ_METHODS:
            refusal = await self._identify(
                request, hash_of(request.query_params["token"].strip()), _WRONG_TOKEN
            )
            return refusal or self._sign_in(request)
        token_hash = self._sessions.token_hash_in(request.cookies.get(self._sessions.cookie_name, ""))
        if token_hash is None:
            return _unauthorized(request, _NEEDS_TOKEN)
        # A browser adds the cookie whoever asks, so a move must also say where it comes from.
        if request.method not in _READ_METHODS and not {"origin", "sec-fetch-site"} & set(request.headers):
            return error_response(request, 403, [_FOREIGN])
        return await self._identify(request, token_hash, _REVOKED)

    async def _identify(self, request: Request, token_hash: str, if_unknown: str) -> Response | None:
        """Note on the request who makes it, or return the refusal."""
        try:
            caller = await self._sessions.holder_of(token_hash)
        except StoreUnavailable:
            # The cause names the database, which is not for someone who may have no token.
            return error_response(request, 503, [_CANNOT_CHECK], "STORE_UNAVAILABLE")
        if caller is None:
            return _unauthorized(request, if_unknown)
        request.state.caller = caller
        request.state.token_hash = token_hash
        return None

    def _sign_in(self, request: Request) -> Response:
        """Trade the link's token for a cookie, and take it out of the address bar."""
        rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        # One slash: two would name another host.
        path = "/" + quote(request.scope["path"].lstrip("/"))
        response = RedirectResponse(f"{path}?{rest}" if rest else path, 303)
        is_https = request.scope["scheme"] == "https"
        cookie = self._sessions.cookie_for(request.state.token_hash)
        response.set_cookie(
            self._sessions.cookie_name, cookie, httponly=True, samesite="lax", secure=is_https
        )
        return response


def _is_foreign(request: Request) -> bool:
    headers = request.headers
    # Pages cannot set Sec-Fetch-Site, and it stays true behind a proxy that rewrites Host.
    if site := headers.get("sec-fetch-site"):
        follows_a_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not follows_a_link
    # Browsers send it only to HTTPS and loopback addresses.
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def _unauthorized(request: Request, problem: str) -> Response:
    return error_response(request, 401, [problem], headers={"WWW-Authenticate": "Bearer"})


def _protective_headers() -> dict[str, str]:
    # The page that asks for the token cannot fetch a style sheet, so its style is allowed by hash.
    locked_style = base64.b64encode(hashlib.sha256(render("locked.css")).digest()).decode()
    return {
        "Content-Security-Policy": f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{locked_style}';"
        " img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
