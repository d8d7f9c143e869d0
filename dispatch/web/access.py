"""Who may ask: the token, the cookie that stands for it in a browser, and the refusal of other sites."""

import base64
import hashlib
import hmac
from collections.abc import Callable
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, urlencode

from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dispatch.model.callers import BOARD_TOKEN, Caller, Right
from dispatch.web.responses import error_response
from dispatch.web.templating import render

_READ_METHODS = ("GET", "HEAD")
_HEALTH_PATH = "/healthz"
_NEEDS_TOKEN = (
    "This needs the board's token. Open the link that the board printed, or send it as a Bearer token."
)
_WRONG_TOKEN = (
    "That is not this board's token. Unless DISPATCH_BOARD_TOKEN is set, each start makes a new one."
)
_FOREIGN = "The request did not come from one of the board's own pages."

_Endpoint = TypeVar("_Endpoint", bound=Callable[..., Any])
_RIGHTS_NEEDED: dict[Callable[..., Any], Right] = {}


def caller_of(request: Request) -> Caller:
    """Whose token came with the request. A page's template has it as `caller`."""
    caller: Caller = request.state.caller
    return caller


TheCaller = Annotated[Caller, Depends(caller_of)]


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

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token
        # The cookie opens this board, but does not give the token away.
        self._session = hmac.new(token.encode(), b"board session", "sha256").hexdigest()
        # Cookies do not tell ports apart, so each token has its own.
        self._cookie = f"dispatch_board_{hashlib.sha256(self._session.encode()).hexdigest()[:8]}"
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
        answer = None if is_open else self._intercept(Request(scope))
        await (answer or self._app)(scope, receive, send_protected)

    def _intercept(self, request: Request) -> Response | None:
        request.state.caller = BOARD_TOKEN
        if _is_foreign(request):
            return error_response(request, 403, [_FOREIGN])
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return None if _same(bearer.strip(), self._token) else _unauthorized(request, _WRONG_TOKEN)
        if "token" in request.query_params and request.method in _READ_METHODS:
            is_right = _same(request.query_params["token"].strip(), self._token)
            return self._sign_in(request) if is_right else _unauthorized(request, _WRONG_TOKEN)
        if not _same(request.cookies.get(self._cookie, ""), self._session):
            return _unauthorized(request, _NEEDS_TOKEN)
        # A browser adds the cookie whoever asks, so a move must also say where it comes from.
        if request.method not in _READ_METHODS and not {"origin", "sec-fetch-site"} & set(request.headers):
            return error_response(request, 403, [_FOREIGN])
        return None

    def _sign_in(self, request: Request) -> Response:
        """Trade the link's token for a cookie, and take it out of the address bar."""
        rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        # One slash: two would name another host.
        path = "/" + quote(request.scope["path"].lstrip("/"))
        response = RedirectResponse(f"{path}?{rest}" if rest else path, 303)
        is_https = request.scope["scheme"] == "https"
        response.set_cookie(self._cookie, self._session, httponly=True, samesite="lax", secure=is_https)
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


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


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
